"""`opsmith backends`."""

import warnings
from dataclasses import asdict
from typing import Any

import click

from opsmith.api import plugins
from opsmith.backends.catalogue import Unavailable, named, names
from opsmith.backends.interface import ARM_NN_NAMES
from opsmith.cli import options
from opsmith.cli.output import print_json, print_line, print_table, size
from opsmith.ir.errors import Error


@click.command()
@options.json
def backends(as_json: bool) -> None:
    """List the backends, their hardware, and plug-ins that failed."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the plug-in .* failed to load")  # the report itself says so
        found = [_report(name) for name in names()]
    devices = _devices()
    if as_json:
        failed = [{"name": name, "reason": reason} for name, reason in plugins.failures.items()]
        print_json({"backends": found, "opencl_devices": devices, "failed_plugins": failed})
        return
    rows = [(it["name"], ", ".join(it["aliases"]), _state(it)) for it in found]
    print_table(rows, "<<<", ("backend", "also called", "hardware"))
    if devices:
        print_line()
        headings = "device", "name", "kind", "driver", "memory", "largest buffer"
        print_table(map(_device_row, devices), "<<<<>>", headings)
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


def _devices() -> list[dict[str, Any]]:
    from opsmith.backends.opencl.devices import devices

    try:
        found = devices()
    except Error:  # the backend's row says why
        return []
    return [
        {"number": it.number, "name": it.name, "kind": it.kind, "platform": it.platform, "driver": it.driver}
        | {"reason": it.flaw, "float64": it.facts.doubles, "float16": it.facts.halves, **asdict(it.limits)}
        for it in found
    ]


def _device_row(device: dict[str, Any]) -> tuple[str, ...]:
    name = device["name"] + (f" (unusable: {device['reason']})" if device["reason"] else "")
    memory = size(device["memory_bytes"]) + (", shared" if device["shares_memory"] else "")
    driver = f"{device['platform']} {device['driver']}"
    return f"opencl:{device['number']}", name, device["kind"], driver, memory, size(device["buffer_bytes"])
