"""`opsmith quantize`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from opsmith.api import load, save
from opsmith.api.saving import check_target
from opsmith.cli import options
from opsmith.cli.loading import Reading, reading_options
from opsmith.cli.output import print_json, print_line, status
from opsmith.cli.sampling import Sampling, samples
from opsmith.ir.errors import located
from opsmith.quantization import Report, quantizing
from opsmith.quantization.preparing import refuse_quantized
from opsmith.quantization.ranges import METHODS
from opsmith.quantization.schemes import INTEGER_SCHEMES, SCHEMES


def _overrides(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    overrides = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        if not name or ends.count(",") != 1:
            raise click.BadParameter(f"{text!r} is not a name and a range, such as image=-1,1")
        if name in overrides:
            raise click.BadParameter(f"{name!r} is given twice")
        overrides[name] = tuple(map(options.number, ends.split(",")))
    return overrides


@click.command()
@click.argument("source", metavar="IN", type=options.FILE)
@click.argument("target", metavar="OUT", type=options.FILE)
@click.option("--scheme", type=click.Choice(SCHEMES), default=SCHEMES[0], show_default=True, help="What to store.")
@samples
@click.option("--calibration", type=click.Choice(METHODS), help=f"How to choose ranges.  [default: {METHODS[0]}]")
@click.option(
    "--percentile",
    metavar="P",
    type=options.number,
    help="Implies --calibration percentile.  [default: 99.99]",
)
@click.option(
    "--override",
    "overrides",
    metavar="NAME=LOW,HIGH",
    multiple=True,
    callback=_overrides,
    help="Set a tensor's range. Repeatable.",
)
@click.option(
    "--budget",
    metavar="DB",
    type=options.positive,
    help="Keep the fewest tensors wider that give every output this signal to noise.",
)
@click.option("--per-channel/--per-tensor", default=True, show_default=True, help="The scales of weights.")
@click.option("--equalize/--no-equalize", default=True, show_default=True, help="Even out channels across layers.")
@click.option("--correct-bias/--no-correct-bias", default=True, show_default=True, help="Cancel mean errors.")
@click.option(
    "--full-integer/--mixed",
    default=None,
    help="Also round what is better left in floats.  [default: full-integer for .tflite and .armnn]",
)
@click.option("--integer-io", is_flag=True, help="Make the inputs and outputs integers. Implies --full-integer.")
@reading_options
@options.layout
@options.channels_last
@options.backends
@options.threads
@options.json
def quantize(
    source: Path,
    target: Path,
    sampling: Sampling,
    reading: Reading,
    calibration: str | None,
    percentile: float | None,
    full_integer: bool | None,
    layout: str | None,
    channels_last: bool | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Shrink a float model, and report what that costs.

    The suffix of OUT names its format: .osm, .json, .onnx, .tflite or .armnn.
    """
    check_target(target, layout=layout, channels_last=channels_last)
    if full_integer is None:  # these formats are for processors that have only integers
        full_integer = target.suffix.lower() in (".tflite", ".armnn") and choices["scheme"] in INTEGER_SCHEMES
    if percentile is not None:
        if calibration not in (None, "percentile"):
            raise click.UsageError(f"--percentile cannot go with --calibration {calibration}")
        calibration, choices["percentile"] = "percentile", percentile
    choices["calibration"] = calibration or METHODS[0]
    with status(f"Reading {source.name}"):
        graph = load(source, **reading)
    with located(str(source)):
        refuse_quantized(graph)  # before its samples are refused for not being integers
    given = sampling.open({name: value.type for name, value in graph.inputs.items()})
    reports: list[Report] = []
    small = quantizing.quantize(graph, given, full_integer=full_integer, report=reports.append, **choices)
    with status(f"Writing {target.name}"):
        save(small, target, layout=layout, channels_last=channels_last)
    (report,), size = reports, target.stat().st_size
    if as_json:
        print_json({"path": str(target), "bytes": size, "snr": report.snr, **asdict(report)})
        return
    for line in (*report.lines(), f"Wrote {target}: {size:,} bytes"):
        print_line(line)
