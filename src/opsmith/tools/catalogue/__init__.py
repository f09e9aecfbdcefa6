"""`opsmith op list`, and the files that are generated from the same facts."""
