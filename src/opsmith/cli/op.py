"""`opsmith op`: start, check and list operators."""

import click


@click.group()
def op() -> None:
    """Start, check and list operators."""
