"""`opsmith trace`, and its `convert`."""

import functools
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from opsmith.cli import options
from opsmith.cli.output import print_json, print_line, status, warn
from opsmith.ir.errors import Error


def _ids(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    for text in texts:
        if not re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10}", text) or (text.isdigit() and int(text) >> 32):
            raise click.BadParameter(f"{text!r} is not a 32-bit number, such as 7 or 0x10008000")
    return [int(text, 16 if "x" in text.lower() else 10) for text in texts]


_RARELY = 200_000  # new objects between searches for cycles, which events lack and which take a quarter of the time
_FILES = {"metavar": "FILE", "type": options.FILE}
# By the argument of `Conversion` that each gives.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "models": ("--model", {**_FILES, "multiple": True, "help": "A model that was traced. Repeatable."}),
    "model_ids": (
        "--model-id",
        {"metavar": "ID", "multiple": True, "callback": _ids, "help": "The id of each --model, in the same order."},
    ),
    "elf": ("--elf", {**_FILES, "help": "The firmware, for model ids and the names of functions and memory."}),
    "metadata": (
        "--metadata",
        {**_FILES, "multiple": True, "help": "TSDL that defines the events. Repeatable.  [default: beside the trace]"},
    ),
    "instrumentation": ("--instrumentation", {**_FILES, "help": "A trace of function calls to merge in."}),
    "naming": (
        "--naming",
        {
            "type": click.Choice(["current", "2025"]),
            "help": "Which of Zephelin's converters to match.  [default: 2025 for the flat layout]",
        },
    ),
    "instants": ("--instants", {"is_flag": True, "help": "Keep events that have no duration, as spans of 1 us."}),
    "trim_metadata": ("--trim-metadata", {"is_flag": True, "help": "Drop samples that come after all other events."}),
}


def _protect_inputs(target: Path, source: Path, converting: dict[str, Any]) -> None:
    inputs = {source: "the trace itself", source / "metadata": "the trace's metadata"}
    for name, given in converting.items():
        paths = given if isinstance(given, tuple) else [given]
        inputs |= {path: f"the {_OPTIONS[name][0]} file" for path in paths if isinstance(path, Path)}
    for path, what in inputs.items():
        if target.exists() and path.exists() and target.samefile(path):
            raise Error(f"cannot write {target}: it is {what}")


def conversion_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command with a `source` and a `target`. It gets them all as one argument, `converting`."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> None:
        converting = {name: arguments.pop(f"convert_{name}") for name in _OPTIONS}
        _protect_inputs(arguments["target"], arguments["source"], converting)
        thresholds = gc.get_threshold()
        gc.set_threshold(_RARELY)
        try:
            command(converting=converting, **arguments)
        finally:
            gc.set_threshold(*thresholds)

    for name, (flag, settings) in reversed(_OPTIONS.items()):
        click.option(flag, f"convert_{name}", **settings)(gathering)
    return gathering


@click.group()
def trace() -> None:
    """Capture, convert and view traces of inference."""


@trace.command()
@click.argument("source", metavar="TRACE", type=options.FILE)
@click.option("--output", "-o", "target", metavar="OUT.json", type=options.FILE, required=True, help="Where to write.")
@conversion_options
@options.json
def convert(source: Path, target: Path, converting: dict[str, Any], as_json: bool) -> None:
    """Convert a trace to Trace Event Format.

    TRACE is a file or a CTF folder, from opsmith or Zephelin: binary events, text or function calls.
    """
    from opsmith.tools.tracing.conversion import Conversion

    with status(f"Reading {source.name}"):
        conversion = Conversion(source, **converting)
    with status(f"Writing {target.name}"):
        count = conversion.write(target)
    losses = conversion.losses
    if as_json:
        report = {"path": str(target), "events": count, "formats": conversion.formats, "naming": conversion.naming}
        print_json(report | {"losses": [loss._asdict() for loss in losses.kept], "loss_counts": losses.counts})
        return
    for line in losses.lines():
        warn(line)
    print_line(f"Wrote {target}: {count:,} events")
