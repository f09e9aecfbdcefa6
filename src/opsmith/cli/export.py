"""`opsmith export`."""

import re
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np

from opsmith.cli import options
from opsmith.cli.loading import Reading, reading_options, wants_language_model
from opsmith.cli.output import print_json, print_line, status
from opsmith.data.inputs import read_inputs
from opsmith.ir import dims
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array

_TEST_TOKENS = 8  # a single one would attend only to itself, at position 0


def _byte_count(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,15}) ?(?:([KMG])(?:i?B)?|B)?", text.strip(), re.IGNORECASE | re.ASCII)):
        raise click.BadParameter(f"{text!r} is not a number of bytes, such as 65536, 64K or 1M")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def _test_ids(graph: Graph, most: int) -> Array:
    """From all over the vocabulary but its ends, where the special tokens lie, whose logits are much alike."""
    assert graph.growth
    count, vocabulary = min(most, graph.growth.capacity), dims.evaluate(graph.outputs["logits"].type.size, {})
    return np.linspace(0, vocabulary, count + 2, dtype=np.int32)[1:-1]


@click.command()
@options.model
@click.option("--target", "-t", required=True, help="Such as host, x86-64-v3, cortex-a76+fp16 or cortex-m4.")
@click.option("--output", "-o", "directory", metavar="DIR", type=options.FILE, required=True, help="Where to write.")
@click.option("--name", help="What the files and the C names begin with.  [default: the model's]")
@click.option("--float-abi", type=click.Choice(["hard", "softfp", "soft"]), help="For Cortex-M.  [default: hard]")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), default=1, help="Add a pool of up to N threads.")
@click.option("--ram", metavar="BYTES", type=_byte_count, help="Refuse a model that needs more, such as 64K.")
@click.option("--flash", metavar="BYTES", type=_byte_count, help="Refuse a model that needs more, such as 1M.")
@click.option("--self-test", is_flag=True, help="Store an input, made up or from --input, and this machine's outputs.")
@options.inputs
@click.option(
    "--tolerance",
    metavar="SHARE",
    type=options.number,
    help="How far the self-test lets a float differ, as a share of the output's largest magnitude.  "
    "[default: 0.001, or more where the arithmetic is coarser than float32]",
)
@click.option("--trace", type=click.Choice(["ctf", "text"]), help="Build trace events in, in this format.")
@reading_options
@options.language_model
@options.json
def export(
    path: Path,
    target: str,
    directory: Path,
    name: str | None,
    float_abi: str | None,
    threads: int,
    ram: int | None,
    flash: int | None,
    self_test: bool,
    sources: tuple[str, ...],
    tolerance: float | None,
    trace: str | None,
    reading: Reading,
    quantize: str | None,
    context: int | None,
    cache: str | None,
    as_json: bool,
) -> None:
    """Compile a model to one object file and one C header.

    DIR also gets an example main.c, a CMake snippet, a report of flash and RAM, and for a microcontroller the files of
    a Zephyr module. No cross-compiler is needed. Of a language model, the step from tokens to logits is exported.
    """
    from opsmith.export import exporting, rounding, targets

    if not self_test and (sources or tolerance is not None):
        raise click.UsageError(f"{'--input' if sources else '--tolerance'} is for --self-test")
    chosen = targets.resolve(target, float_abi)  # before a long read
    given = {"quantize": quantize, "context": context, "cache": cache}
    made_up: bool | dict[str, Array] = self_test
    with status(f"Reading {path.name}"):
        if wants_language_model(path, (), reading, {key: it for key, it in given.items() if it is not None}):
            from opsmith.llm.checkpoints import open_checkpoint
            from opsmith.llm.decoder_graph import decoder_graph

            checkpoint, tokens = open_checkpoint(str(path)), 1 if chosen.microcontroller else None
            graph = decoder_graph(checkpoint, context=context, cache=cache or "f16", quantize=quantize, tokens=tokens)
            made_up = self_test and {"ids": _test_ids(graph, tokens or _TEST_TOKENS)}
        else:
            graph = rounding.load_for(chosen, path, **reading)
    inputs = read_inputs(sources, {key: x.type for key, x in graph.inputs.items()}) if sources else made_up
    with status(f"Compiling {path.name} for {target}"):
        report = exporting.export(
            graph,
            target,
            directory,
            name=name,
            threads=threads,
            float_abi=float_abi,
            ram=ram,
            flash=flash,
            self_test=inputs,
            tolerance=tolerance,
            trace=trace,
            keep_rounding=reading.get("rounding") is not None,
        )
    if as_json:
        print_json({**asdict(report), "flash_bytes": report.flash_bytes, "ram_bytes": report.ram_bytes})
        return
    for line in f"{report}\nWrote to {directory}: {', '.join(report.files)}".split("\n"):
        print_line(line)
    if report.kept:
        print_line(f"Left as they are, being yours: {', '.join(report.kept)}")
