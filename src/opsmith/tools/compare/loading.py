"""Reading two files with one set of options."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from opsmith import formats
from opsmith.api import load
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.tools.compare.layouts import channel_moves
from opsmith.tools.compare.pairing import pair_ends

_OF_EVERY_FORMAT = ("outputs", "limits")


def load_both(first: Path, second: Path | None, options: Mapping[str, Any]) -> tuple[Graph, Graph]:
    """`options` are for `load`. One that only some formats have goes to whichever file takes it, and weights to A."""
    if second is None:
        return (graph := load(first, **options)), graph
    takes_a, takes_b = (_options_of(path, options.get("rounding")) for path in (first, second))
    takes_b -= {"weights"} & takes_a
    a = load(first, **{name: it for name, it in options.items() if name in takes_a or name not in takes_b})
    for_b = {name: it for name, it in options.items() if name in takes_b}
    if not (shapes := options.get("inputs")):
        return a, load(second, **for_b)
    # The shapes are in A's terms. B may have other names and layouts, or have been made with them fixed.
    with suppress(Error):
        b = load(second, **for_b)
        if len(a.inputs) == len(b.inputs) and (shapes.keys() <= b.inputs.keys() or not _has(b, shapes)):
            names = pair_ends("inputs", a.inputs, b.inputs)
            shapes = {names[name]: _laid_out(shape, b.inputs[names[name]].shape) for name, shape in shapes.items()}
    return a, load(second, inputs=shapes, **for_b)


def _options_of(path: Path, rounding: str | None) -> set[str]:
    with suppress(Error, OSError):  # `load` will explain
        format = formats.identify(path)
        lacking = () if rounding in getattr(format, "ROUNDINGS", ()) else ("rounding",)
        return {*_OF_EVERY_FORMAT, *format.OPTIONS}.difference(lacking)
    return set(_OF_EVERY_FORMAT)


def _has(graph: Graph, names: Mapping[str, Any]) -> bool:
    """Whether one of these is a tensor inside it, where it is to be cut."""
    return any(value.name in names for node in graph.nodes for value in node.outputs)


def _laid_out(shape: tuple[Any, ...], declared: tuple[Any, ...]) -> tuple[Any, ...]:
    """`shape`, with its channels where they agree best with what B declares."""
    if len(shape) != len(declared):
        return shape
    moved = [tuple(shape[axis] for axis in order) for order in channel_moves(len(shape))]
    return max(moved, key=lambda sizes: sum(x == y for x, y in zip(sizes, declared, strict=True)))
