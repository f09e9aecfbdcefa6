"""Traces of inference: their events, and the formats that hold them."""
