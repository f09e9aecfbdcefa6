"""From a graph to the bytes of an .armnn file."""

import contextlib
import functools

from opsmith.formats.armnn import NAME, schema
from opsmith.formats.armnn.writing import elementwise, movement, products, rows, windows  # noqa: F401 (they register)
from opsmith.formats.armnn.writing.assembly import assembled
from opsmith.formats.armnn.writing.layers import check_type, spelling
from opsmith.formats.armnn.writing.preparing import prepared
from opsmith.formats.spelling import spelt
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ir.types import INT64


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
        for key, x in values.items():
            try:
                check_type(x.type)
                is_whole = not x.type.quantization or x.type.quantization.axis is None
                if x.rank > schema.MOST_AXES or (is_old and x.dtype == INT64) or not is_whole:
                    raise UnsupportedError
            except UnsupportedError:
                raise Error(f"{name} cannot express the {role} {key!r}, which is {x.type}") from None
    return assembled(targets, graph.inputs, graph.outputs, is_old=is_old)


def _require_fixed_sizes(graph: Graph) -> None:
    for name, x in graph.inputs.items():
        if not all(isinstance(size, int) for size in x.shape):
            example = tuple(dims.at_one(size) for size in x.shape)
            raise Error(
                f"{NAME} needs fixed sizes, but the input {name!r} is {x.type}. Give it the sizes that you need when"
                f" loading, as in --shape {name}={','.join(map(str, example))} or inputs={{{name!r}: {example}}}"
            )
