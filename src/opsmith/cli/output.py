"""Printing. Names and labels come from files, so nothing printed is taken for markup or a terminal's escapes."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from opsmith.ir.types import Array, TensorType

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, line separators, direction overrides, and the surrogates that stand for undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

INTERRUPTED = 130  # the exit status after Ctrl-C, as shells have it


def printable(text: str) -> str:
    """`text` with what would steer the terminal, or is missing from its encoding, written as Python would."""
    text = UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_line(text: str = "", *, bold: bool = False) -> None:
    click.secho(printable(text), bold=bold or None)


def print_table(rows: Iterable[Sequence[object]], align: str, headings: Sequence[str] = ()) -> None:
    """`align` has `<` or `>` for each column."""
    from rich.table import Table

    table = Table(box=None, show_header=bool(headings), header_style="dim", padding=(0, 0, 0, 2))
    for side, heading in zip(align, headings or [""] * len(align), strict=True):
        table.add_column(printable(heading), justify="right" if side == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    _console().print(table)


def print_json(report: object) -> None:
    click.echo(json.dumps(_finite(report), allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that Python and JavaScript both parse."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def describe(array: Array) -> dict[str, Any]:
    """A tensor's type, as JSON reports give it."""
    return {"dtype": array.dtype.name, "shape": array.shape}


def describe_quantization(type: TensorType) -> dict[str, Any]:
    return {"quantization": asdict(type.quantization)} if type.quantization else {}


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{nbytes} B"


def warn(message: str) -> None:
    # In one write with its newline: a spinner intercepts the stream, and reads markup in an unfinished line.
    sys.stderr.write(f"Warning: {printable(' '.join(message.split()))}\n")


@contextmanager
def status(message: str, *, animated: bool = True) -> Iterator[None]:
    """A spinner while the block runs, if someone is watching. A still one takes no time from a measurement."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    from opsmith.data.progress import spinners

    console = _console(stderr=True)
    text = Text(printable(message))
    spinner = Spinner("line" if console.options.ascii_only else "dots", text)
    with Live(spinner if animated else text, console=console, transient=True, auto_refresh=animated) as live:
        spinners.append(live)
        try:
            yield
        finally:
            spinners.remove(live)


def _console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    # In a pipe or a file, a row is one line however long.
    width = None if stderr or sys.stdout.isatty() else 1_000_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
