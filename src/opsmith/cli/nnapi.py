"""`opsmith nnapi`."""

from pathlib import Path

import click

from opsmith.cli.output import print_line


@click.group()
def nnapi() -> None:
    """Serve clients of Android's Neural Networks API on Linux."""


@nnapi.command()
@click.option("--output", "-o", metavar="DIR", type=click.Path(path_type=Path), required=True, help="The folder.")
def build(output: Path) -> None:
    """Make libneuralnetworks.so and its header.

    The C compiler is the one in CC, or else the system's.
    """
    from opsmith.nnapi.ndk import building

    for path in building.build(output):
        print_line(f"wrote {path}")
