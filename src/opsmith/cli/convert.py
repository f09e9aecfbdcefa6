"""`opsmith convert`."""

from pathlib import Path

import click

from opsmith.api import load, save
from opsmith.api.saving import check_target
from opsmith.cli import options
from opsmith.cli.loading import Reading, reading_options
from opsmith.cli.output import print_json, print_line, status


@click.command()
@click.argument("source", metavar="IN", type=click.Path(readable=False))
@click.argument("target", metavar="OUT", type=options.FILE)
@reading_options
@options.layout
@options.channels_last
@click.option(
    "--quantize",
    metavar="TYPE",
    callback=options.weight_type,
    help="For a .gguf file, the type of its matrices, such as q4_0 or q8_0.",
)
@options.json
def convert(
    source: str,
    target: Path,
    reading: Reading,
    layout: str | None,
    channels_last: bool | None,
    quantize: str | None,
    as_json: bool,
) -> None:
    """Write a model in another format.

    The suffix of OUT names it: .osm, .json, .onnx, .tflite or .armnn. For .gguf, IN is a language model: a folder, a
    GGUF file or a Hugging Face name.
    """
    if target.suffix.lower() == ".gguf":
        if any(reading.values()) or layout or channels_last is not None:
            raise click.UsageError("a .gguf file takes only --quantize; the other options are for graphs")
        _convert_language_model(source, target, quantize)
    elif quantize is not None:
        raise click.UsageError("--quantize is for language models, written as .gguf; see `opsmith quantize`")
    else:
        check_target(target, layout=layout, channels_last=channels_last)
        with status(f"Reading {Path(source).name}"):
            graph = load(source, **reading)
        with status(f"Writing {target.name}"):
            save(graph, target, layout=layout, channels_last=channels_last)
    size = target.stat().st_size
    if as_json:
        print_json({"path": str(target), "bytes": size})
    else:
        print_line(f"Wrote {target}: {size:,} bytes")


def _convert_language_model(source: str, target: Path, quantize: str | None) -> None:
    from opsmith.llm import saving
    from opsmith.llm.checkpoints import open_checkpoint

    checkpoint = open_checkpoint(source)
    with status(f"Writing {target.name}"):
        saving.save(checkpoint, target, quantize)
