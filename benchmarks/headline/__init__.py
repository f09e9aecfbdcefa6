"""The models that the project is judged by, each beside the fastest peer that gets it right."""
