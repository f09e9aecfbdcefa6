"""`opsmith trace capture`."""

import math
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from opsmith.cli import options
from opsmith.cli.output import print_json, print_line
from opsmith.files import writing
from opsmith.ir.errors import Error
from opsmith.trace.capture import board
from opsmith.trace.capture.link import Link
from opsmith.trace.capture.saving import split_traces

_RUN_SECONDS = 2  # between a reboot and a dump


@click.command()
@click.argument("port")
@click.argument("baud", type=click.IntRange(1, 2**31 - 1))
@click.argument("path", metavar="OUT", type=options.FILE)
@click.option(
    "--seconds",
    metavar="NUMBER",
    type=options.positive,
    help=f"How long to listen.  [default: until Ctrl-C; {_RUN_SECONDS} between a reboot and a dump]",
)
@click.option("--trigger", metavar="FUNCTION", help="Record from this function's entry: 0xADDRESS, or a name in --elf.")
@click.option("--stopper", metavar="FUNCTION", help="Record until this function returns.")
@click.option("--elf", metavar="FILE", type=options.FILE, help="The firmware, to find functions by name.")
@click.option("--reboot", is_flag=True, help="Restart an instrumented board first. --trigger and --stopper imply it.")
@click.option("--dump", is_flag=True, help="Ask an instrumented board for its buffer, with dump_trace.")
@click.option(
    "--timeout", metavar="NUMBER", type=options.positive, default="5", show_default=True, help="Seconds for an answer."
)
@options.json
def capture(
    port: str,
    baud: int,
    path: Path,
    seconds: float | None,
    trigger: str | None,
    stopper: str | None,
    elf: Path | None,
    reboot: bool,
    dump: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Record a trace from a board.

    PORT is a serial port such as /dev/ttyACM0, or socket://HOST:PORT, which ignores BAUD.
    """
    functions = _addresses({"trigger": trigger, "stopper": stopper}, elf)
    restarts = reboot or bool(functions)
    # The file first: a capture that cannot be saved should not begin.
    with writing(path) as file, _counter() as progress, Link(port, baud, timeout, progress) as link, _stopping(link):
        if functions:
            board.set_functions(link, functions)
        if restarts:
            link.send("reboot")
        if dump:
            link.listen(seconds or _RUN_SECONDS * restarts)
            traces = {path: board.dump_trace(link)}
        else:
            link.listen(seconds or math.inf)
            traces = split_traces(bytes(link.received), path)
        if not traces:
            raise Error(f"{port}: no trace came; check the port and the baud rate, or add --dump for instrumentation")
        file.write(traces[path])
    for other in traces.keys() - {path}:
        with writing(other) as file:
            file.write(traces[other])

    if as_json:
        print_json({"files": [{"path": str(name), "bytes": len(trace)} for name, trace in traces.items()]})
    else:
        for name, trace in traces.items():
            print_line(f"{name}: {len(trace):,} bytes")


def _addresses(functions: dict[str, str | None], elf: Path | None) -> dict[str, int]:
    from opsmith.trace.elf import Firmware

    firmware, addresses = elf and Firmware(elf), {}
    for role, function in functions.items():
        if function is None:
            continue
        if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", function):
            addresses[role] = int(function, 16)
        elif firmware:
            addresses[role] = firmware.address_of(function)
        else:
            raise click.UsageError(f"--{role} {function!r} is not an address such as 0x1a2d, and a name needs --elf")
    return addresses


@contextmanager
def _stopping(link: Link) -> Iterator[None]:
    """Ctrl-C and `kill` end the capture, and what came is saved."""
    before = {number: signal.signal(number, lambda *_: link.stop()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _counter() -> Iterator[Callable[[int], None]]:
    """Shows how much has come, if someone is watching."""
    is_watched, shown = sys.stderr.isatty(), -math.inf

    def show(count: int) -> None:
        nonlocal shown
        if is_watched and time.monotonic() - shown > 0.1:
            shown = time.monotonic()
            click.echo(f"\rReceived {count:,} bytes. Ctrl-C stops and saves.", err=True, nl=False)

    show(0)
    try:
        yield show
    finally:
        if is_watched:
            click.echo(err=True)
