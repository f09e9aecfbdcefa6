"""Chooses layouts by moving transposes towards the outputs, until they meet their inverses and cancel.

Importers wrap each convolution and pooling in transposes to channels-last and back. After this, a network
stays channels-last from its first such layer to its last.
"""

from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.layout import inverse
from opsmith.ops.arithmetic import Add
from opsmith.ops.matmul import MatMul
from opsmith.ops.views import Reshape, Transpose
from opsmith.passes.matching import inputs_of
from opsmith.passes.rewriting import rewrite


def cancel_transposes(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, _: _sunk(node))


def _sunk(node: Node) -> Value | None:
    if isinstance(node.op, Transpose):
        return _transposed(node.inputs[0], node.op.order)
    if len(node.outputs) != 1:
        return None
    output = node.outputs[0]
    moved = node.inputs if node.op.aligned_inputs else node.inputs[:1]
    # Follow an input as large as the output if there is one: it is the costliest to read in another order.
    for value in sorted(moved, key=lambda value: value.shape != output.shape):
        if value.node and isinstance(value.node.op, Transpose) and value.rank == output.rank:
            order = value.node.op.order
            turns_rows = order[-1] != output.rank - 1 and any(x.shape == output.shape and _is_linear(x) for x in moved)
            if turns_rows or (op := node.op.permuted(order)) is None:
                return None
            inputs = [_transposed(_with_rank(value, output.rank), inverse(order)) for value in moved]
            return _transposed(op(*inputs, *node.inputs[len(moved) :]), order)
    return None


def _is_linear(value: Value) -> bool:
    """A product writes rows and wants to read them, so a transformer keeps its layout even after a convolution."""
    return any(inputs_of(term, MatMul) for term in (value, *inputs_of(value, Add)))


def _transposed(value: Value, order: tuple[int, ...]) -> Value:
    if value.data is not None:
        return constant(value.data.transpose(order))
    if value.node and isinstance(value.node.op, Transpose):
        order, value = tuple(value.node.op.order[axis] for axis in order), value.node.inputs[0]
    return value if order == tuple(range(len(order))) else Transpose(order=order)(value)


def _with_rank(value: Value, rank: int) -> Value:
    missing = (1,) * (rank - value.rank)
    if value.data is not None:
        return constant(value.data.reshape(missing + value.data.shape))
    return Reshape(shape=missing + value.shape)(value) if missing else value
