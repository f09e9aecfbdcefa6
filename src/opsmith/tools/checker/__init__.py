"""`opsmith op check`: tests that are derived from an operator's definition."""
