"""`opsmith backends`."""

import warnings
from typing import Any

import click

from opsmith.api import plugins
from opsmith.backends import named, names
from opsmith.backends.catalogue import Unavailable
from opsmith.backends.interface import ARM_NN_NAMES
from opsmith.cli import options
from opsmith.cli.output import print_json, print_line, print_table
from opsmith.ir.errors import Error


@click.command()
@options.json
def backends(as_json: bool) -> None:
    """List the backends with the hardware that each found, and the plug-ins that failed."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the plug-in .* failed to load")  # the report itself says so
        found = [_report(name) for name in names()]
    if as_json:
        failed = [{"name": name, "reason": reason} for name, reason in plugins.failures.items()]
        print_json({"backends": found, "failed_plugins": failed})
        return
    rows = [(it["name"], ", ".join(it["aliases"]), _state(it)) for it in found]
    print_table(rows, "<<<", ("backend", "also called", "hardware"))
    for name, reason in plugins.failures.items():
        print_line()
        print_line(f"The plug-in {name!r} failed to load:", bold=True)
        for line in reason.splitlines():
            print_line(f"  {line}")


def _report(name: str) -> dict[str, Any]:
    hardware = reason = None
    try:
        backend = named(name)
        if isinstance(backend, Unavailable):
            reason = backend.reason
        else:
            hardware = backend.hardware()
    except Error as error:
        reason = str(error)
    aliases = [alias for alias, meaning in ARM_NN_NAMES.items() if meaning == name]
    return {"name": name, "aliases": aliases, "available": reason is None, "hardware": hardware, "reason": reason}


def _state(report: dict[str, Any]) -> str:
    return report["hardware"] if report["available"] else f"unavailable: {' '.join(report['reason'].split())}"
