"""The most that a count taken from data can be, such as that of NonZero, so that an arena has room for the worst."""

from opsmith.ir import dims
from opsmith.ir.graph import Graph, Value
from opsmith.ir.measures import Measure
from opsmith.ir.types import BOOL
from opsmith.ops.arithmetic import Cast, Minimum
from opsmith.ops.reduce import Sum
from opsmith.ops.suppression import NonMaxSuppression

_DEEPEST = 16


def greatest_counts(graph: Graph) -> dict[str, int]:
    """By the name of each run-time size that has a constant bound."""
    bounds: dict[str, int] = {}

    def evaluated(size: dims.Dim) -> int | None:
        return dims.evaluate(size, bounds) if dims.symbols(size) <= bounds.keys() else None

    def most(value: Value, depth: int) -> int | None:
        node = value.node
        if value.dtype == BOOL:
            return 1
        if value.dtype.kind not in "iu" or depth == _DEEPEST:
            return None
        if value.data is not None:
            return int(value.data.max(initial=0))
        if node is None:
            return None
        if isinstance(node.op, NonMaxSuppression) and value is node.outputs[1]:
            return evaluated(node.op.limit)
        if isinstance(node.op, Minimum):
            return min((it for x in node.inputs if (it := most(x, depth + 1)) is not None), default=None)
        if isinstance(node.op, Sum):
            each, count = most(node.inputs[0], depth + 1), evaluated(node.inputs[0].type.size)
            return None if each is None or count is None else each * count
        return most(node.inputs[0], depth + 1) if isinstance(node.op, Cast) or node.op.view else None

    for node in (node for part in graph.nested() for node in part.nodes):
        if isinstance(node.op, Measure) and (bound := most(node.inputs[0], 0)) is not None:
            bounds[str(node.op.size)] = bound
    return bounds
