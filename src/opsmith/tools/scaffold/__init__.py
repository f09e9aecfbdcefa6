"""`opsmith op new`: the first version of an operator's file."""
