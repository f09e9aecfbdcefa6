"""Gives every value a place in memory, and so turns a graph into a list of kernel calls.

Views and concatenations become addressing: a view reads its input's memory, and the parts of a concatenation or an
output are written where they belong. A copy is added only where that cannot be done.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Literal

from opsmith.ir.dims import Dim, symbols
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.ir.layout import Layout
from opsmith.ir.measures import Measure
from opsmith.ir.types import Array, DType, unbroadcast
from opsmith.passes.fusion import Fused


@dataclass(frozen=True, eq=False)
class Storage:
    kind: Literal["input", "output", "constant", "arena"]
    nbytes: Dim
    position: int = 0  # among the inputs or outputs
    data: Array | None = None


@dataclass(frozen=True)
class Placed:
    storage: Storage
    dtype: DType
    layout: Layout
    data: Array | None = field(default=None, compare=False)  # the tensor itself, if it is a constant

    def seen_as(self, layout: Layout) -> "Placed":
        return Placed(self.storage, self.dtype, layout)


@dataclass(frozen=True)
class Call:
    node: Node | None  # None copies the one input
    inputs: tuple[Placed, ...]
    outputs: tuple[Placed, ...]
    origins: tuple[Origin, ...]

    @property
    def carries_over(self) -> bool:
        """Whether it copies a whole input to the start of a longer output, as for state that grows."""
        if self.node is not None:
            return False
        (x,), (y,) = self.inputs, self.outputs
        is_flat = x.layout == y.layout == Layout.dense(x.layout.shape) and x.storage.nbytes != y.storage.nbytes
        return is_flat and (x.storage.kind, y.storage.kind) == ("input", "output") and type(x.storage.nbytes) is not int


def schedule(
    graph: Graph, wants_rows: Callable[[Node], Container[int]], is_in_place: Callable[[Node], bool]
) -> list[Call]:
    """The two functions describe a node's kernel: the inputs that it needs contiguous along their last axis, and
    whether its output may overwrite them."""
    return _reuse_in_place(_Scheduler(graph, wants_rows).calls, is_in_place)


def _dense(value: Value, kind: Literal["input", "output", "arena"] = "arena", position: int = 0) -> Placed:
    return Placed(Storage(kind, value.type.nbytes, position), value.dtype, Layout.dense(value.shape))


class _Scheduler:
    def __init__(self, graph: Graph, wants_rows: Callable[[Node], Container[int]]) -> None:
        self.calls: list[Call] = []
        self.places = {value: _dense(value, "input", n) for n, value in enumerate(graph.inputs.values())}
        self.homes: dict[Value, Placed] = {}  # where a value had best be written
        self.row_copies: dict[Value, Placed] = {}

        results = [(value, _dense(value, "output", n)) for n, value in enumerate(graph.outputs.values())]
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.measured = {name: self.positions[value.node] for name, value in graph.sizes.items() if value.node}
        for value, home in results:
            self._offer(value, home)
        for node in reversed(graph.nodes):
            for value, home in self._input_homes(node):
                if home.layout.has_contiguous_rows:
                    self._offer(value, home)

        for node in graph.nodes:
            if node.op.view:
                self._view(node)
            elif node.op.parts:
                for value, part in self._input_homes(node):
                    self._copy(value, part, node.origins)
                self.places[node.outputs[0]] = self.homes[node.outputs[0]]
            elif node.op.graphs or isinstance(node.op, Measure):
                self._direct(node)
            else:
                self._compute(node, wants_rows(node))
        for value, home in results:
            self._copy(value, home, value.node.origins if value.node else ())

    def _offer(self, value: Value, home: Placed) -> None:
        """A value cannot be written into a place whose size is measured only later."""
        if self.measured and value.node in self.positions:
            layout = home.layout
            names = {name for size in (home.storage.nbytes, layout.offset, *layout.strides) for name in symbols(size)}
            if any(self.measured.get(name, -1) >= self.positions[value.node] for name in names):
                return
        self.homes.setdefault(value, home)

    def _input_homes(self, node: Node) -> list[tuple[Value, Placed]]:
        output, types = node.outputs[0], [value.type for value in node.inputs]
        if node.op.parts:
            home = self.homes.setdefault(output, _dense(output))
            return list(zip(node.inputs, map(home.seen_as, node.op.parts(home.layout, *types)), strict=True))
        if node.op.inverse_view and output in self.homes:
            layout = node.op.inverse_view(self.homes[output].layout, *types)
            return [] if layout is None else [(node.inputs[0], self.homes[output].seen_as(layout))]
        return []

    def _view(self, node: Node) -> None:
        assert node.op.view
        value, output = node.inputs[0], node.outputs[0]
        source = self._place(value)
        if (layout := node.op.view(source.layout)) is not None:
            self.places[output] = source.seen_as(layout)
        elif homes := self._input_homes(node):
            self._copy(value, homes[0][1], node.origins)
            self.places[output] = self.homes[output]
        else:
            dense = self._copy(value, _dense(value), node.origins)
            if (layout := node.op.view(dense.layout)) is None:
                raise Error(f"{node.label}: {node.op.kind}.view must return a layout for a dense input")
            self.places[output] = dense.seen_as(layout)

    def _compute(self, node: Node, wants_rows: Container[int]) -> None:
        inputs = [self._place(value) for value in node.inputs]
        for position, value in enumerate(node.inputs):
            if position in wants_rows and not inputs[position].layout.has_contiguous_rows:
                if value not in self.row_copies:
                    self.row_copies[value] = self._copy(value, _dense(value), node.origins)
                inputs[position] = self.row_copies[value]
        outputs = tuple(self.homes.get(value) or _dense(value) for value in node.outputs)
        self.places |= zip(node.outputs, outputs, strict=True)
        if node.op.extends:
            start = outputs[0].layout.sliced(0, 0, node.inputs[0].shape[0])
            self._copy(node.inputs[0], outputs[0].seen_as(start), node.origins)
        if any(value.type.size != 0 for value in node.outputs):
            self.calls.append(Call(node, tuple(inputs), outputs, node.origins))

    def _direct(self, node: Node) -> None:
        """A node that has no kernel, but steers the run. Its operands are dense."""

        def dense(value: Value) -> Placed:
            placed = self._place(value)
            is_dense = placed.layout.strides == Layout.dense(value.shape).strides
            return placed if is_dense else self._copy(value, _dense(value), node.origins)

        inputs, outputs = tuple(map(dense, node.inputs)), tuple(map(_dense, node.outputs))
        self.places |= zip(node.outputs, outputs, strict=True)
        self.calls.append(Call(node, inputs, outputs, node.origins))

    def _copy(self, value: Value, destination: Placed, origins: tuple[Origin, ...]) -> Placed:
        if self._place(value) != destination and value.type.size != 0:
            self.calls.append(Call(None, (self._place(value),), (destination,), origins))
        return destination

    def _place(self, value: Value) -> Placed:
        if value not in self.places:
            assert value.data is not None
            data = unbroadcast(value.data)
            layout = Layout.dense(data.shape).broadcast(value.shape)
            self.places[value] = Placed(Storage("constant", data.nbytes, data=data), value.dtype, layout, value.data)
        return self.places[value]


def _reuse_in_place(calls: list[Call], is_in_place: Callable[[Node], bool]) -> list[Call]:
    """Let a result take over the memory of an operand that is read element for element, and never again."""
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    for number, call in enumerate(calls):
        for placed in (*call.inputs, *call.outputs):
            first.setdefault(placed.storage, number)
            last[placed.storage] = number

    taken_over: dict[Storage, Storage] = {}
    for number, call in enumerate(calls):
        result = call.outputs[0].storage
        for operand in _overwritable(call, is_in_place) if first[result] == number else ():
            if last[operand] == number:
                taken_over[result] = taken_over.get(operand, operand)
                break

    def moved(places: tuple[Placed, ...]) -> tuple[Placed, ...]:
        return tuple(replace(placed, storage=taken_over.get(placed.storage, placed.storage)) for placed in places)

    return [replace(call, inputs=moved(call.inputs), outputs=moved(call.outputs)) for call in calls]


def _overwritable(call: Call, is_in_place: Callable[[Node], bool]) -> list[Storage]:
    """The arena blocks that a call reads only at the very element that it is about to write."""
    if call.node is None or len(call.outputs) > 1 or call.node.op.graphs or call.node.op.measures:
        return []
    op, result = call.node.op, call.outputs[0]
    protected = op.head_inputs if isinstance(op, Fused) else 0 if is_in_place(call.node) else len(call.inputs)
    whole = ("arena", call.node.outputs[0].type.nbytes, result.layout, result.dtype.itemsize)

    def matches(placed: Placed) -> bool:
        return (placed.storage.kind, placed.storage.nbytes, placed.layout, placed.dtype.itemsize) == whole

    unsafe = {p.storage for position, p in enumerate(call.inputs) if position < protected or not matches(p)}
    return [placed.storage for placed in call.inputs if placed.storage not in unsafe] if matches(result) else []
