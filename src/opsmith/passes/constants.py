"""Computes, once, whatever depends on constants alone."""

from opsmith.ir.errors import located
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.types import unbroadcast
from opsmith.passes.rewriting import rewrite

# A result past both limits is cheaper to compute on each run than to store.
_FREE_BYTES = 16 << 20
_MOST_GROWTH = 8


def fold_constants(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, _: folded(node))


def folded(node: Node) -> list[Value] | None:
    """The node's outputs as constants, if they can be known now."""
    arrays = [value.data for value in node.inputs if value.data is not None]
    if len(arrays) < len(node.inputs) or node.op.is_symbolic:
        return None
    types = [value.type for value in node.outputs]
    size = sum(type.nbytes for type in types)
    limit = max(_FREE_BYTES, _MOST_GROWTH * sum(unbroadcast(array).nbytes for array in arrays))
    if not isinstance(size, int) or (size > limit and not node.op.view):
        return None
    with located(node.label):
        return [constant(array) for array in node.op.evaluate(arrays, types)]
