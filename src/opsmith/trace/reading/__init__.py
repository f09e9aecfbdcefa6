"""Reading traces in every format and layout, whole or damaged."""
