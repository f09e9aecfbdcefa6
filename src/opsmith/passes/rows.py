"""Merges reductions with the element-wise operators around them, so that a composed norm is one kernel.

The kernel takes one row at a time, with a pass over it for each reduction and one for the result. Element-wise values
are computed again in each pass that needs them: the row is still in the cache, and nothing is stored between.
"""

import functools
import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.types import TensorType
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.reduce import Reduction
from opsmith.passes.merging import MOST_STEPS, Merged, merge_groups, wired


class FusedRows(Merged, register=False):
    """Element-wise steps and reductions, all of which reduce the same axes of one shape."""

    takes_epilogue = True

    @property
    def in_place(self) -> bool:  # type: ignore[override]
        """Once axes are dropped, an operand of the result's shape may run along the rows, which all read it whole."""
        last = self.steps[-1][0]
        return not isinstance(last, Reduction) or last.keepdims

    def kernel(self, y: lang.Buffer, *inputs: lang.Buffer) -> None:
        types = self.all_types([TensorType(x.dtype, x.shape) for x in inputs])
        rows = next(_Rows.of(op, types[operands[0]]) for op, operands in self.steps if isinstance(op, Reduction))
        last = self.steps[-1][0]
        if isinstance(last, Reduction) and not last.keepdims:
            y = y.grouped(*(int(axis not in rows.axes) for axis in range(len(rows.shape))))
        widest = max(inputs, key=lambda x: dims.typical(dims.product(x.shape)))
        for row in lang.rows(widest.broadcast(rows.shape), rows.axes, together=True):
            per_row: dict[int, lang.Traced] = {}

            def element(number: int, shape: Shape, place: lang.Place, known: dict[int, lang.Traced]) -> lang.Traced:
                if number not in known:
                    if number < len(inputs):
                        return inputs[number].broadcast(shape)[place]
                    op, operands = self.steps[number - len(inputs)]
                    assert isinstance(op, Elementwise)
                    known[number] = op.formula(*(element(operand, shape, place, known) for operand in operands))
                return known[number]

            def whole(number: int, place: lang.Place, per_row: dict[int, lang.Traced] = per_row) -> lang.Traced:
                return element(number, rows.shape, place, dict(per_row))

            for number, (op, operands) in enumerate(self.steps, len(inputs)):
                if isinstance(op, Reduction):
                    per_row[number] = op.reduce(row, functools.partial(whole, operands[0]), types[operands[0]].dtype)
                elif types[number].shape != rows.shape:
                    per_row[number] = element(number, rows.kept, row.first, dict(per_row))
            if isinstance(last, Reduction):
                with row.once():
                    y[row.first] = per_row[len(types) - 1]
            else:
                for place in row.share():
                    y[place] = whole(len(types) - 1, place)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        types = self.all_types(inputs)
        steps = enumerate(self.steps, len(inputs))
        return sum(op.flops([types[n] for n in operands], [types[number]]) for number, (op, operands) in steps)


class _Rows(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]

    @classmethod
    def of(cls, op: Reduction, x: TensorType) -> "_Rows":
        return cls(x.shape, tuple(sorted(op.reduced_axes(x.rank))))

    @property
    def kept(self) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))


def fuse_rows(graph: Graph, is_portable: Callable[[Node], bool]) -> Graph:
    """`is_portable` tells which element-wise and reduction nodes the backend runs by their own definition."""
    finder = _Finder(graph, is_portable)
    groups: dict[Node, list[Node]] = {}
    for root in reversed(graph.nodes):
        if root not in groups and len(members := finder.group(root)) > 1:
            groups |= dict.fromkeys(members, members)

    def merged(members: Sequence[Node]) -> tuple[FusedRows, list[Value]]:
        steps, operands = wired(members)
        return FusedRows(steps=steps), operands

    return merge_groups(graph, groups, merged)


class _Finder:
    def __init__(self, graph: Graph, is_portable: Callable[[Node], bool]) -> None:
        self.nodes = graph.nodes
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.readers: defaultdict[Value, set[Node | None]] = defaultdict(
            set, {v: {None} for v in graph.outputs.values()}
        )
        for node in graph.nodes:
            for value in node.inputs:
                self.readers[value].add(node)

        self.eligible = set(filter(is_portable, graph.nodes))
        self.latest: dict[Node | None, Node] = {}  # the last reduction that leads to a node through eligible ones
        self.epilogues: set[Node | None] = set()  # those that can ride on another kernel for nothing
        for node in graph.nodes:
            if node in self.eligible and isinstance(node.op, Reduction):
                self.latest[node] = node
            elif node in self.eligible:
                if earlier := [self.latest[value.node] for value in node.inputs if value.node in self.latest]:
                    self.latest[node] = max(earlier, key=self.positions.__getitem__)
                elif any(self._could_lead(value, node) for value in node.inputs):
                    self.epilogues.add(node)

    def group(self, root: Node) -> list[Node]:
        """`root` and all that can merge into it, in order; nothing unless a reduction is among them."""
        if root not in self.latest:
            return []
        reduction = self.latest[root]
        rows = _rows_of(reduction)
        if root is not reduction and root.outputs[0].shape != rows.shape:
            return []
        members: dict[Node | None, None] = {}
        waiting = [-self.positions[root]]
        while waiting and len(members) < MOST_STEPS:
            node = self.nodes[-heapq.heappop(waiting)]
            if node not in members and (node is root or self._joins(node, rows, members)):
                members[node] = None
                for value in node.inputs:
                    if value.node in self.eligible:
                        heapq.heappush(waiting, -self.positions[value.node])
        return [node for node in reversed(members) if node] if reduction in members else []

    def _joins(self, node: Node, rows: _Rows, members: dict[Node | None, None]) -> bool:
        result = node.outputs[0]
        if node in self.epilogues or not self.readers[result] <= members.keys():
            return False
        if isinstance(node.op, Reduction):
            return node.op.keepdims and _rows_of(node) == rows
        return result.shape in (rows.shape, rows.kept)

    def _could_lead(self, value: Value, node: Node) -> bool:
        leads = value.node in self.epilogues or bool(value.node and value.node.op.takes_epilogue)
        return leads and self.readers[value] == {node} and value.type == node.outputs[0].type


def _rows_of(node: Node) -> _Rows:
    assert isinstance(node.op, Reduction)
    return _Rows.of(node.op, node.inputs[0].type)
