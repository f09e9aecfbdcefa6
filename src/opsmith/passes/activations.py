"""Moves an activation above the shuffle that ends a transposed convolution, so that it fuses with the convolution."""

from collections import Counter

from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ops.conv import Conv
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.views import Reshape, Slice, Transpose
from opsmith.passes.rewriting import rewrite

_MOST_VIEWS = 8


def hoist_activations(graph: Graph) -> Graph:
    return rewrite(graph, _hoisted)


def _hoisted(node: Node, readers: Counter[Value]) -> Value | None:
    if not isinstance(node.op, Elementwise) or len(node.inputs) != 1 or node.inputs[0].type != node.outputs[0].type:
        return None
    source, views = node.inputs[0], list[Node]()
    while source.node and isinstance(source.node.op, Reshape | Slice | Transpose) and len(views) < _MOST_VIEWS:
        if readers[source] != 1:
            return None
        views.append(source.node)
        source = source.node.inputs[0]
    if not (source.node and isinstance(source.node.op, Conv) and readers[source] == 1):
        return None
    is_mostly_kept = dims.typical(source.type.size) <= 2 * dims.typical(node.outputs[0].type.size)
    if not (is_mostly_kept and any(isinstance(view.op, Transpose) for view in views)):
        return None
    result: Value = node.op(source)
    for view in reversed(views):
        [result] = view.with_inputs([result]).outputs
    return result
