"""`opsmith run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from opsmith.cli import options
from opsmith.cli.loading import Reading, compile_model, reading_options
from opsmith.cli.output import describe, describe_quantization, print_json, print_line, print_table
from opsmith.data.arrays import widen, write_npz
from opsmith.data.fitting import real_values
from opsmith.data.images import ImageOptions
from opsmith.data.inputs import read_inputs
from opsmith.data.labels import read_labels
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType
from opsmith.tools.ranking import Ranked, rank

DEFAULT_TOP = 5
PREVIEW_VALUES = 10


@click.command()
@options.model
@options.inputs
@click.option("--output", "-o", metavar="FILE.npz", type=options.FILE, help="Save the outputs under their names.")
@click.option("--top", metavar="K", type=click.IntRange(min=1), help="Show the K best classes.")
@click.option(
    "--labels", metavar="FILE", type=options.FILE, help=f"Class names, one a line. Implies --top {DEFAULT_TOP}."
)
@options.image
@reading_options
@options.backends
@options.threads
@options.json
def run(
    path: Path,
    sources: tuple[str, ...],
    output: Path | None,
    top: int | None,
    labels: Path | None,
    reading: Reading,
    backends: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    **image: Any,
) -> None:
    """Run a model once, and show or save its outputs."""
    if output and output.suffix.lower() != ".npz":
        raise click.BadParameter("the file's name must end in .npz", param_hint="'--output'")
    class_names = read_labels(labels) if labels else None
    model = compile_model(path, reading, backends, threads)
    inputs = read_inputs(sources, model.inputs, ImageOptions(**image))
    if missing := [f"{name!r} ({wanted})" for name, wanted in model.inputs.items() if name not in inputs]:
        raise Error(f"nothing was given for the input {' or '.join(missing)}; use --input NAME=FILE")

    outputs = model.run(inputs)
    types = {name: TensorType.of(y).with_quantization(model.outputs[name].quantization) for name, y in outputs.items()}
    reals = {name: real_values(array, types[name]) for name, array in outputs.items()}
    ranked = rank(reals, top or DEFAULT_TOP, class_names) if top or labels else {}
    if output:
        write_npz(output, outputs)

    if as_json:
        reports = {
            name: describe(array) | describe_quantization(types[name]) | _report(reals[name], ranked.get(name), output)
            for name, array in outputs.items()
        }
        print_json({"outputs": reports})
        return
    for name, array in reals.items():
        print_line(f"{name}: {types[name]}", bold=True)
        if name in ranked:
            _print_ranking(ranked[name])
        elif not output:
            _print_preview(widen(array))
    if output:
        print_line(f"Saved to {output}")


def _report(array: Array, ranking: list[list[Ranked]] | None, saved: Path | None) -> dict[str, Any]:
    if ranking is not None:
        return {"top": [[asdict(entry) for entry in best] for best in ranking]}
    return {} if saved else {"values": widen(array).tolist()}


def _print_ranking(ranking: list[list[Ranked]]) -> None:
    for sample, best in enumerate(ranking):
        if len(ranking) > 1:
            print_line(f"sample {sample}")
        rows = [(entry.index, _number(entry.score), entry.label or "") for entry in best]
        print_table(rows, ">><", ("class", "score", "label" if any(entry.label for entry in best) else ""))


def _print_preview(array: Array) -> None:
    text = " ".join(map(_number, array.flat[:PREVIEW_VALUES].tolist()))
    if array.size > PREVIEW_VALUES:
        text += f" ... (from {_number(array.min().item())} to {_number(array.max().item())})"
    print_line(f"  {text}")


def _number(value: float) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
