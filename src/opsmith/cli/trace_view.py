"""`opsmith trace view`."""

from pathlib import Path
from typing import Any

import click

from opsmith.cli import options
from opsmith.cli.output import print_json, print_line, status, warn
from opsmith.cli.trace import conversion_options


@click.command()
@click.argument("source", metavar="TRACE", type=options.FILE)
@click.option("--output", "-o", "target", metavar="OUT.html", type=options.FILE, required=True, help="Where to write.")
@conversion_options
@options.json
def view(source: Path, target: Path, converting: dict[str, Any], as_json: bool) -> None:
    """Show a trace as one offline page.

    TRACE is anything that `convert` takes, or a file in Trace Event Format.
    """
    from opsmith.tools.report.page import write_report
    from opsmith.tools.tracing.conversion import Conversion

    with status(f"Reading {source.name}"):
        conversion = Conversion(source, **converting)
        problems = write_report(target, source.resolve().name, conversion.events(), conversion.losses.lines)
    if as_json:
        print_json({"path": str(target), "problems": problems})
        return
    for line in problems:
        warn(line)
    print_line(f"Wrote {target}")
