"""Converting traces: what joins their events to models and firmware."""
