"""`opsmith bench`."""

from dataclasses import asdict
from pathlib import Path
from time import perf_counter

import click

from opsmith.cli import options
from opsmith.cli.loading import Reading, compile_model, reading_options
from opsmith.cli.output import describe, duration, print_json, print_line, print_table, status
from opsmith.data.inputs import read_inputs
from opsmith.ir.types import TensorType
from opsmith.tools.benchmark import measure, sample_input


@click.command()
@options.model
@options.inputs
@click.option(
    "--seconds", metavar="NUMBER", type=options.positive, default="2", show_default=True, help="How long to measure."
)
@reading_options
@options.backends
@options.threads
@options.json
def bench(
    path: Path,
    sources: tuple[str, ...],
    seconds: float,
    reading: Reading,
    backends: tuple[str, ...],
    threads: int | None,
    as_json: bool,
) -> None:
    """Measure the time of one inference.

    Inputs that are not given are made up, with a batch of one.
    """
    start = perf_counter()
    model = compile_model(path, reading, backends, threads)
    compile_seconds = perf_counter() - start
    given = read_inputs(sources, model.inputs)
    inputs = {name: given[name] if name in given else sample_input(name, model.inputs[name]) for name in model.inputs}
    with status("Measuring", animated=False):
        latency = measure(lambda: model.run(inputs), seconds)

    if as_json:
        times = asdict(latency)
        print_json(
            {
                "inputs": {name: describe(array) for name, array in inputs.items()},
                "threads": model.threads,
                "compile_seconds": compile_seconds,
                "runs": times.pop("runs"),
                "run_seconds": times,
            }
        )
        return
    print_line(f"{path.name}: {duration(latency.median)}", bold=True)
    rows = [
        *(("input", f"{name}: {TensorType.of(array)}") for name, array in inputs.items()),
        ("threads", model.threads),
        ("load and compile", duration(compile_seconds)),
        ("runs", latency.runs),
        ("minimum", duration(latency.minimum)),
        ("median", duration(latency.median)),
        ("90th percentile", duration(latency.percentile_90)),
        ("maximum", duration(latency.maximum)),
    ]
    print_table(rows, "<<")
