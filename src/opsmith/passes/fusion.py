"""Merges element-wise operators with each other, and with the kernel that feeds them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType
from opsmith.lang.buffer import Epilogue
from opsmith.ops.elementwise import Elementwise

_MOST_STEPS = 32  # bounds the size of a kernel
_MOST_CHEAP_STEPS = 4


class Fused(Operator, register=False):
    """An optional `head`, which takes the first `head_inputs` inputs, and element-wise steps after it.

    A step's operands are numbered: the head's result, the remaining inputs, then the results of earlier steps.
    """

    head: Operator | None
    head_inputs: int
    steps: tuple[tuple[Elementwise, tuple[int, ...]], ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        result: TensorType = self._through(inputs, lambda op, operands: op.output_types(operands)[0])
        return result

    def reference(self, *inputs: Array) -> Array:
        def step(op: Operator, arrays: Sequence[Array]) -> Array:
            return op.evaluate(arrays, op.output_types([TensorType.of(array) for array in arrays]))[0]

        result: Array = self._through(inputs, step)
        return result

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        head = self.head.flops(inputs[: self.head_inputs], outputs) if self.head else 0
        return head + len(self.steps) * outputs[0].size

    def formula(self, *elements: lang.Traced) -> lang.Traced:
        result: lang.Traced = self._steps(elements, lambda op, operands: op.formula(*operands))
        return result

    def attach(self, y: lang.Buffer, operands: Sequence[lang.Buffer]) -> lang.Buffer:
        """The buffer for the head's kernel to fill: `y`, with the steps applied to whatever is stored in it."""
        cheap = len(self.steps) <= _MOST_CHEAP_STEPS and all(op.cheap for op, _ in self.steps)
        epilogue = Epilogue(self.formula, tuple(operand.broadcast(y.shape) for operand in operands), cheap)
        return dataclasses.replace(y, epilogue=epilogue)

    def _through(self, inputs: Sequence[Any], apply: Callable[[Any, Sequence[Any]], Any]) -> Any:
        first = [apply(self.head, inputs[: self.head_inputs])] if self.head else []
        return self._steps([*first, *inputs[self.head_inputs :]], apply)

    def _steps(self, given: Sequence[Any], apply: Callable[[Any, Sequence[Any]], Any]) -> Any:
        known = list(given)
        for op, operands in self.steps:
            known.append(apply(op, [known[number] for number in operands]))
        return known[-1]


@dataclasses.dataclass(eq=False)
class _Group:
    result: Value
    steps: list[Node]  # the last one first
    head: Node | None = None
    leaders: set[Value] = dataclasses.field(default_factory=set)  # operands whose kernel could become the head


def fuse(graph: Graph, is_formula: Callable[[Node], bool]) -> Graph:
    """`is_formula` tells which element-wise nodes the backend computes by their formula."""
    groups = _groups(graph, is_formula)
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        group = groups.get(node)
        if group is None or (group.steps == [node] and not group.head):
            inputs = [replacements.get(value, value) for value in node.inputs]
            replacements |= zip(node.outputs, node.with_inputs(inputs).outputs, strict=True)
        elif node.outputs[0] is group.result:
            replacements[group.result] = _merged(group, replacements)
    outputs = {name: replacements.get(value, value) for name, value in graph.outputs.items()}
    return Graph(graph.inputs, outputs, graph.name)


def _groups(graph: Graph, is_formula: Callable[[Node], bool]) -> dict[Node, _Group]:
    """Working backwards, a node joins a group when that group's steps are its only readers."""
    formulas = set(filter(is_formula, graph.nodes))
    pinned = {
        *graph.outputs.values(),
        *(value for node in graph.nodes if node not in formulas for value in node.inputs),
    }
    groups: dict[Node, _Group] = {}
    read_by: defaultdict[Value, set[_Group]] = defaultdict(set)

    def may_lead(value: Value, result: Value) -> bool:
        return bool(value.node and value.node.op.takes_epilogue) and value not in pinned and value.type == result.type

    for node in reversed(graph.nodes):
        result = node.outputs[0]
        group = next(iter(read_by[result])) if len(read_by[result]) == 1 and result not in pinned else None
        if node not in formulas:
            if group and not group.head and may_lead(result, group.result):
                group.head, groups[node] = node, group
            continue
        leaders = {value for value in node.inputs if may_lead(value, result)}
        if (
            group is None
            or len(group.steps) == _MOST_STEPS
            or result.shape != group.result.shape  # it would be computed again for each copy that broadcasting makes
            or (leaders and group.leaders and leaders.isdisjoint(group.leaders))  # a group has room for one head
        ):
            group = _Group(result, [])
        group.steps.append(node)
        group.leaders |= leaders
        groups[node] = group
        for value in node.inputs:
            read_by[value].add(group)
    return groups


def _merged(group: _Group, replacements: dict[Value, Value]) -> Value:
    heads, steps = [group.head] if group.head else [], group.steps[::-1]
    first, inner = [node.outputs[0] for node in heads], [node.outputs[0] for node in steps]
    operands = list(dict.fromkeys(v for node in steps for v in node.inputs if v not in first and v not in inner))
    numbers = {value: number for number, value in enumerate([*first, *operands, *inner])}
    head_inputs = group.head.inputs if group.head else ()
    op = Fused(
        head=group.head.op if group.head else None,
        head_inputs=len(head_inputs),
        steps=tuple((node.op, tuple(numbers[value] for value in node.inputs)) for node in steps),  # type: ignore[misc]
    )
    with originating(*(origin for node in (*heads, *steps) for origin in node.origins)):
        return Node(op, [replacements.get(value, value) for value in (*head_inputs, *operands)]).outputs[0]
