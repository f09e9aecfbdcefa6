"""What the fusion passes share: an operator made of other operators, and putting one in place of its nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType

MOST_STEPS = 32  # bounds the size of a kernel

Steps = tuple[tuple[Operator, tuple[int, ...]], ...]


class Merged(Operator, register=False):
    """Operators of one output each. A step's operands are numbered: the inputs, then the results of earlier steps."""

    steps: Steps

    dtypes = STORABLE

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.all_types(inputs)[-1]

    def reference(self, *inputs: Array) -> Array:
        def step(op: Operator, arrays: Sequence[Array]) -> Array:
            return op.evaluate(arrays, op.output_types([TensorType.of(array) for array in arrays]))[0]

        return through(self.steps, inputs, step)[-1]

    def all_types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return through(self.steps, inputs, lambda op, operands: op.output_types(operands)[0])


def through(steps: Steps, given: Sequence[Any], apply: Callable[[Any, Sequence[Any]], Any]) -> list[Any]:
    """`given`, then each step's result."""
    known = list(given)
    for op, operands in steps:
        known.append(apply(op, [known[number] for number in operands]))
    return known


def wired(nodes: Sequence[Node], first: Sequence[Value] = ()) -> tuple[Steps, list[Value]]:
    """These nodes as steps, and the values that they take from outside. Those in `first` are numbered before them."""
    results = [node.outputs[0] for node in nodes]
    operands = list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in first and v not in results))
    numbers = {value: number for number, value in enumerate([*first, *operands, *results])}
    return tuple((node.op, tuple(numbers[value] for value in node.inputs)) for node in nodes), operands


def merge_groups(
    graph: Graph,
    groups: Mapping[Node, Sequence[Node]],
    merged: Callable[[Sequence[Node]], tuple[Operator, Sequence[Value]]],
) -> Graph:
    """Replace each group, whose last node gives its only result, by the operator and inputs that `merged` gives."""
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        members = groups.get(node, [node])
        is_unchanged = len(members) == 1 and replacements.keys().isdisjoint(node.inputs)
        if node is members[-1] and not is_unchanged:
            op, inputs = merged(members) if len(members) > 1 else (node.op, node.inputs)
            with originating(*(origin for member in members for origin in member.origins)):
                outputs = Node(op, [replacements.get(value, value) for value in inputs]).outputs
            replacements |= zip(node.outputs, outputs, strict=True)
    return graph.rebuilt(replacements)
