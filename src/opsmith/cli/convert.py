"""`opsmith convert`."""

from pathlib import Path

import click

from opsmith.api import load, save
from opsmith.api.saving import check_target
from opsmith.cli import options
from opsmith.cli.loading import Reading, reading_options
from opsmith.cli.output import print_json, print_line, status


@click.command()
@click.argument("source", metavar="IN", type=options.FILE)
@click.argument("target", metavar="OUT", type=options.FILE)
@reading_options
@options.layout
@options.channels_last
@options.json
def convert(
    source: Path, target: Path, reading: Reading, layout: str | None, channels_last: bool | None, as_json: bool
) -> None:
    """Write a model in another format.

    The suffix of OUT names it: .osm, .json, .onnx, .tflite or .armnn.
    """
    check_target(target, layout=layout, channels_last=channels_last)
    with status(f"Reading {source.name}"):
        graph = load(source, **reading)
    with status(f"Writing {target.name}"):
        save(graph, target, layout=layout, channels_last=channels_last)
    size = target.stat().st_size
    if as_json:
        print_json({"path": str(target), "bytes": size})
    else:
        print_line(f"Wrote {target}: {size:,} bytes")
