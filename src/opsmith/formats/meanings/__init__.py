"""What the operators of several formats mean alike, in terms of opsmith's own."""
