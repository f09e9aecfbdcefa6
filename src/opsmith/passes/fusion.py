"""Merges element-wise operators with each other, and with the kernel that feeds them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType, element_type
from opsmith.lang.buffer import Epilogue
from opsmith.ops.elementwise import Elementwise
from opsmith.passes.merging import MOST_STEPS, Merged, merge_groups, through, wired

_MOST_CHEAP_STEPS = 4


class Fused(Operator, register=False):
    """An optional `head`, which takes the first `head_inputs` inputs, and element-wise steps after it.

    The steps' own inputs are the head's result, then the remaining inputs.
    """

    head: Operator | None
    head_inputs: int
    head_dtype: str  # of the head's result
    tail: Merged

    dtypes = STORABLE

    def infer(self, *inputs: TensorType) -> TensorType:
        first = self.head.output_types(inputs[: self.head_inputs]) if self.head else ()
        return self.tail.infer(*first, *inputs[self.head_inputs :])

    def reference(self, *inputs: Array) -> Array:
        own = inputs[: self.head_inputs]
        first = self.head.evaluate(own, self.head.output_types(list(map(TensorType.of, own)))) if self.head else ()
        return self.tail.reference(*first, *inputs[self.head_inputs :])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        head = self.head.flops(inputs[: self.head_inputs], outputs) if self.head else 0
        return head + len(self.tail.steps) * outputs[0].size

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        touched = self.head._touched(inputs[: self.head_inputs], outputs) if self.head else {}
        return {position: most for position, most in touched.items() if position < self.head_inputs}

    def formula(self, *elements: lang.Traced) -> lang.Traced:
        return through(self.tail.steps, elements, lambda op, operands: op.formula(*operands))[-1]

    def attach(self, y: lang.Buffer, operands: Sequence[lang.Buffer]) -> lang.Buffer:
        """The buffer for the head's kernel to fill: `y`, with the steps applied to whatever is stored in it."""
        steps = [op for op, _ in self.tail.steps]
        cheap = len(steps) <= _MOST_CHEAP_STEPS and all(isinstance(op, Elementwise) and op.cheap for op in steps)
        epilogue = Epilogue(self.formula, tuple(operand.broadcast(y.shape) for operand in operands), cheap, y.dtype)
        return dataclasses.replace(y, dtype=element_type(self.head_dtype), epilogue=epilogue)


@dataclasses.dataclass(eq=False)
class _Group:
    result: Value
    steps: list[Node]  # the last one first
    head: Node | None = None
    leaders: set[Value] = dataclasses.field(default_factory=set)  # operands whose kernel could become the head


def fuse(graph: Graph, is_formula: Callable[[Node], bool], takes_epilogue: Callable[[Node], bool]) -> Graph:
    """The two functions tell which nodes the backend computes by their formula, and whose kernels can be a head."""
    groups = _groups(graph, is_formula, set(filter(takes_epilogue, graph.nodes)))
    members = {group: [*([group.head] if group.head else []), *group.steps[::-1]] for group in set(groups.values())}

    def merged(nodes: Sequence[Node]) -> tuple[Fused, list[Value]]:
        head = groups[nodes[0]].head
        steps, operands = wired(nodes[1:], head.outputs) if head else wired(nodes)
        own = head.inputs if head else ()
        op, dtype = (head.op, head.outputs[0].dtype.name) if head else (None, "")
        return Fused(head=op, head_inputs=len(own), head_dtype=dtype, tail=Merged(steps=steps)), [*own, *operands]

    return merge_groups(graph, {node: members[group] for node, group in groups.items()}, merged)


def _groups(graph: Graph, is_formula: Callable[[Node], bool], heads: set[Node]) -> dict[Node, _Group]:
    """Working backwards, a node joins a group when that group's steps are its only readers."""
    formulas = set(filter(is_formula, graph.nodes))
    pinned = {
        *graph.outputs.values(),
        *(value for node in graph.nodes if node not in formulas for value in node.inputs),
    }
    groups: dict[Node, _Group] = {}
    read_by: defaultdict[Value, set[_Group]] = defaultdict(set)

    def may_lead(value: Value, result: Value) -> bool:
        # A kernel for floats takes its default precision from its buffers, so floats may only become integers.
        may_change = value.dtype.kind in "iu" or (value.dtype == "float32" and result.dtype.kind in "iu")
        suits = value.type == result.type or (value.shape == result.shape and may_change)
        return value.node in heads and value not in pinned and suits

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
            or len(group.steps) == MOST_STEPS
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
