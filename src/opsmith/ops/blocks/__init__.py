"""Weights in block encodings, and the operators that use them as they are stored."""
