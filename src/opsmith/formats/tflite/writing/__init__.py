"""Writes TFLite files: a graph is prepared, laid out channels-last, lowered to builtin operators, and tidied."""
