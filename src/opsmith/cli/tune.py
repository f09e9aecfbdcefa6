"""`opsmith tune`."""

from dataclasses import asdict
from pathlib import Path

import click

from opsmith.api.compiling import choose_backends, choose_threads
from opsmith.api.loading import load
from opsmith.cli import options
from opsmith.cli.loading import Reading, inputs_to_time, reading_options
from opsmith.cli.output import duration, print_json, print_line, print_table, status
from opsmith.ir.errors import Error, located


@click.command()
@options.model
@click.option(
    "--output", "-o", metavar="FILE", type=options.FILE, required=True, help="The tuning file to make or add to."
)
@options.inputs
@click.option("--device", metavar="DEVICE", help="An OpenCL device's number, its kind, or a part of its name.")
@click.option(
    "--runs", metavar="N", type=click.IntRange(min=1), default=5, show_default=True, help="Runs of each candidate."
)
@reading_options
@options.json
def tune(
    path: Path, output: Path, sources: tuple[str, ...], device: str | None, runs: int, reading: Reading, as_json: bool
) -> None:
    """Find the fastest tile and work-group sizes on an OpenCL device.

    Inputs that are not given are made up, with a batch of one. To use the result, set OPSMITH_OPENCL_TUNING=FILE.
    """
    from opsmith.backends.opencl import OpenCLBackend, tuning
    from opsmith.tools import tuner

    # Before the long work.
    devices = tuning.read_devices(output) if output.exists() else {}
    if not output.parent.is_dir():
        raise Error(f"cannot write {output}: there is no folder {output.parent}")
    backend, graph = OpenCLBackend(device, tuning=tuning.Tuning()), load(path, **reading)
    with status(f"Tuning {path.name}", animated=False), located(str(path)):
        others, threads = choose_backends(["cpu", "ref"]), choose_threads(None)
        findings = tuner.tune(graph, backend, others, lambda model: inputs_to_time(model, sources), threads, runs)
    devices.setdefault(backend.device.name, {}).update({key: it.settings for key, it in findings.items()})
    tuning.write_devices(output, devices)

    if as_json:
        kernels = [{"kernel": key, **asdict(finding)} for key, finding in findings.items()]
        print_json({"device": backend.device.name, "kernels": kernels})
        return
    before, after = sum(it.default_seconds for it in findings.values()), sum(it.seconds for it in findings.values())
    print_line(f"{path.name} on {backend.device}: kernels take {duration(after)}, from {duration(before)}", bold=True)
    rows = [
        (key, duration(it.default_seconds), duration(it.seconds), " ".join(f"{k}={v}" for k, v in it.settings.items()))
        for key, it in findings.items()
        if it.settings
    ]
    if rows:
        print_table(rows, "<>><", ("kernel", "default", "tuned", "choices"))
    print_line(f"Wrote {output}. {len(findings) - len(rows)} of {len(findings)} kernels keep their defaults.")
