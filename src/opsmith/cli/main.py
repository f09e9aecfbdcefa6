"""The entry point, and how every command reports errors and warnings."""

import warnings
from typing import Any

import click

from opsmith.cli.bench import bench
from opsmith.cli.demo import demo
from opsmith.cli.inspect import inspect
from opsmith.cli.output import printable, warn
from opsmith.cli.run import run
from opsmith.ir.errors import Error


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            try:
                return super().invoke(ctx)
            except Error as error:
                raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error
            except MemoryError as error:
                raise click.ClickException(f"out of memory. {error}".strip()) from error


@click.group(
    cls=Commands, commands=[bench, demo, inspect, run], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="opsmith", prog_name="opsmith")
def main() -> None:
    """Compile neural networks to native code, and run them."""
