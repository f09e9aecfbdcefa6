"""From a graph to the bytes of an .armnn file."""

import contextlib
import functools

from opsmith.formats.armnn import NAME, schema
from opsmith.formats.armnn.writing import detection, elementwise, movement, products, rows, windows  # noqa: F401
from opsmith.formats.armnn.writing.assembly import assembled
from opsmith.formats.armnn.writing.layers import check_type, is_number, spelling
from opsmith.formats.armnn.writing.preparing import prepared
from opsmith.formats.spelling import spelt
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ir.types import INT64, TensorType


def serialized(graph: Graph, layout: str | None) -> memoryview:
    if not (layout is None or (isinstance(layout, str) and layout in ("old", "new"))):
        raise Error(f"layout must be 'old' or 'new', not {layout!r}")
    graph = graph.stateless()
    _require_fixed_sizes(graph)
    if layout is None:
        with contextlib.suppress(Error):
            return _serialized(graph, is_old=True)
    return _serialized(graph, is_old=layout == "old")


def _serialized(graph: Graph, *, is_old: bool) -> memoryview:
    spell = functools.partial(spelling, is_old=is_old)
    graph, name = prepared(graph, spell), f"{NAME}'s old layout" if is_old else NAME
    targets = spelt(graph, spell, name)
    for role, values in ("input", graph.inputs), ("output", graph.outputs):
        for place, (key, x) in enumerate(values.items()):
            try:
                _check_end(x.type, is_old=is_old, is_split=role == "output" and place > 0)
            except UnsupportedError:
                raise Error(f"{name} cannot express the {role} {key!r}, which is {x.type}") from None
    return assembled(targets, graph.inputs, graph.outputs, is_old=is_old)


def _check_end(type: TensorType, *, is_old: bool, is_split: bool) -> None:
    """The type of an input or an output. In the old layout, every output but the first passes through a Splitter."""
    check_type(type)
    if type.rank > schema.MOST_AXES or (type.quantization and type.quantization.axis is not None):
        raise UnsupportedError
    if is_old and (type.dtype == INT64 or (is_split and not is_number(type))):
        raise UnsupportedError


def _require_fixed_sizes(graph: Graph) -> None:
    for name, x in graph.inputs.items():
        if not all(isinstance(size, int) for size in x.shape):
            example = tuple(dims.at_one(size) for size in x.shape)
            raise Error(
                f"{NAME} needs fixed sizes, but the input {name!r} is {x.type}. Give it the sizes that you need when"
                f" loading, as in --shape {name}={','.join(map(str, example))} or inputs={{{name!r}: {example}}}"
            )
