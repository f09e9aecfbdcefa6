"""Models: placing nodes on backends, checking arrays, and running."""
