"""One operator as a graph whose shapes are as free as it allows, so that one compilation serves many calls."""

from collections.abc import Iterator, Sequence
from typing import Any

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from opsmith.ops.views import Transpose

Order = tuple[int, ...] | None  # how an array's memory is transposed to give the array, if it is


def generic_graphs(op: Operator, types: Sequence[TensorType], orders: Sequence[Order]) -> Iterator[Graph]:
    """Graphs for inputs whose memory has these types: the freest first, and one of fixed shapes last.

    Between them, the axes of size 1 are fixed, since only those broadcast; and then all inputs but the first, since
    an operator may need to know its weights' shapes.
    """
    for fix_weights, fix_ones in (False, False), (False, True), (True, False), (True, True):
        shapes: list[list[Dim]] = [
            [
                size if (fix_weights and number) or (fix_ones and size == 1) else dims.symbol(f"x{number}_{axis}")
                for axis, size in enumerate(type.shape)
            ]
            for number, type in enumerate(types)
        ]
        try:
            graph = _graph(op, types, shapes, orders)
            yield _graph(op, types, _unified(shapes, graph), orders)
        except Error:
            continue
    yield _graph(op, types, [type.shape for type in types], orders)


def _graph(op: Operator, types: Sequence[TensorType], shapes: Sequence[Any], orders: Sequence[Order]) -> Graph:
    inputs = [Value(type.with_shape(shape)) for type, shape in zip(types, shapes, strict=True)]
    operands = [Transpose(order=order)(x) if order else x for x, order in zip(inputs, orders, strict=True)]
    outputs = Node(op, operands).outputs
    return Graph({f"x{n}": x for n, x in enumerate(inputs)}, {f"y{n}": y for n, y in enumerate(outputs)})


def _unified(shapes: list[list[Dim]], graph: Graph) -> list[list[Dim]]:
    """Sizes that the operator requires to be equal, spelt the same: kernels then know that their loops line up."""
    equal: dict[Dim, Dim] = {}

    def resolved(size: Dim) -> Dim:
        while size in equal:
            size = equal[size]
        return size

    for condition in (condition for node in graph.nodes for condition in node.conditions if condition.exact):
        pair = sorted(
            {resolved(condition.left), resolved(condition.right)}, key=lambda d: (isinstance(d, Expr), str(d))
        )
        if len(pair) == 2 and isinstance(pair[1], Expr) and all(isinstance(d, int) or d.name for d in pair):
            equal[pair[1]] = pair[0]
    return [list(map(resolved, shape)) for shape in shapes]
