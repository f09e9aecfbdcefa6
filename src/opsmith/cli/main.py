"""The entry point, and what every command shares: plug-ins, and how errors and warnings are reported."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from opsmith.cli import options
from opsmith.cli.backends import backends
from opsmith.cli.bench import bench
from opsmith.cli.chat import chat
from opsmith.cli.compare import compare
from opsmith.cli.convert import convert
from opsmith.cli.demo import demo
from opsmith.cli.export import export
from opsmith.cli.inspect import inspect
from opsmith.cli.nnapi import nnapi
from opsmith.cli.op import op
from opsmith.cli.output import INTERRUPTED, printable, warn
from opsmith.cli.profile import profile
from opsmith.cli.quantize import quantize
from opsmith.cli.run import run
from opsmith.cli.trace import trace
from opsmith.cli.trace_capture import capture
from opsmith.cli.trace_view import view
from opsmith.cli.tune import tune
from opsmith.ir import registry
from opsmith.ir.errors import Error

trace.add_command(capture)
trace.add_command(view)


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _offer_plugins(self)
        with _reporting():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting():
            return super().invoke(ctx)


@click.group(
    cls=Commands,
    commands=[
        backends,
        bench,
        chat,
        compare,
        convert,
        demo,
        export,
        inspect,
        nnapi,
        op,
        profile,
        quantize,
        run,
        trace,
        tune,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="opsmith", prog_name="opsmith")
@click.pass_context
def main(context: click.Context) -> None:
    """Compile neural networks to native code, and run them."""
    if context.invoked_subcommand != backends.name:  # which reports failed plug-ins in its own way
        registry.discover()


def _offer_plugins(command: click.Command) -> None:
    if options.plugin not in command.params:
        command.params.append(options.plugin)
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        _offer_plugins(subcommand)


@contextmanager
def _reporting() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            yield
        except Error as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}".strip()) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None
