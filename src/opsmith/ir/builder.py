"""Building a graph by hand."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opsmith.ir import dims, registry
from opsmith.ir.declarations import checked_type
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, Origin, State, Value, constant, number_beside, originating
from opsmith.ir.growth import checked_capacity
from opsmith.ir.names import Names
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, Array, TensorType

_LENGTH = dims.symbol("session.length")


class GraphBuilder:
    """Declare inputs and constants, call operators on them, name the outputs, and `build`.

    With a `capacity`, the graph may `append` to state, which holds at most so many entries.
    """

    def __init__(self, name: str = "", *, capacity: int | None = None) -> None:
        if not isinstance(name, str):
            raise Error(f"a graph's name must be a string, not {type(name).__name__}")
        self._name = name
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._values: dict[str, Value] = {}  # all that have a name, which inputs, constants, nodes and outputs share
        self._node_names: dict[Node, str] = {}
        self._capacity = 0 if capacity is None else checked_capacity(capacity)
        self._state: list[tuple[str, State]] = []
        self._shared: dict[Hashable, Any] = {}  # what layers compute once for the whole graph

    @property
    def length(self) -> Dim:
        """The entries that a session holds before a run, as a dimension."""
        return _LENGTH if self._capacity else 0

    def input(
        self, name: str, dtype: DTypeLike, shape: Sequence[Dim | str], quantization: Quantization | None = None
    ) -> Value:
        """A string in `shape` is a free dimension."""
        with located(f"input {name!r}"):
            value = Value(checked_type(dtype, shape, quantization), name, builder=self)
        self._claim(name, value)
        self._inputs[name] = value
        return value

    def constant(self, array: Any, name: str = "", quantization: Quantization | None = None) -> Value:
        """A copy of `array`. Python's floats, alone or in lists, become float32."""
        with located(f"constant {name!r}" if name else "constant"):
            value = constant(_copied(array), name)
            value.type = checked_type(value.dtype, value.shape, quantization)
        value.builder = self
        if name != "":
            self._claim(name, value)
        return value

    def append(self, name: str, entries: Value) -> Value:
        """Add the rows of `entries` to state that starts empty. Returns the `length` earlier rows, and these."""
        self._check(entries, place := f"state {name!r}")
        with located(place):
            if not self._capacity:
                raise Error("to keep state, the builder needs a capacity: GraphBuilder(capacity=...)")
            if not entries.shape or not all(isinstance(size, int) for size in entries.shape[1:]):
                raise Error(f"entries are the rows of a tensor whose other axes are fixed, but this is {entries.type}")
            row, concat = entries.type.with_shape(entries.shape[1:]), registry.built_in["concat"](axis=0)
            after = self._grow(name, row, 1, lambda before: concat(before, entries))
        self._claim(name, self._state[-1][1].before)
        return after

    def name(self, name: str, value: Value) -> Value:
        """Name the node that makes `value`, for errors, reports and callbacks. Returns `value`."""
        self._check(value, f"node {name!r}")
        if value.node is None:
            raise Error(f"node {name!r}: {value!r} is an input or a constant, which is named where it is declared")
        if self._node_names.get(value.node, name) != name:
            raise Error(f"node {name!r}: it already has the name {self._node_names[value.node]!r}")
        self._claim(name, value)
        self._node_names[value.node] = name
        return value

    def expect(
        self, value: Value, dtype: DTypeLike | None = None, shape: Sequence[Dim | str | None] | None = None
    ) -> Value:
        """Verify the type that was inferred; None, for a size too, means any. Returns `value`."""
        self._check(value, "expect")
        name = self._node_names.get(value.node, "") if value.node else value.name
        with located(repr(name) if name else f"the result of {value.node.label}" if value.node else "a constant"):
            _verify(value.type, dtype, shape)
        return value

    def output(
        self, name: str, value: Value, dtype: DTypeLike | None = None, shape: Sequence[Dim | str | None] | None = None
    ) -> None:
        """`dtype` and `shape`, if given, are verified as by `expect`."""
        self._check(value, f"output {name!r}")
        with located(f"output {name!r}"):
            _verify(value.type, dtype, shape)
        if isinstance(name, str) and name in self._outputs:
            raise Error(f"there is already an output {name!r}")
        self._claim(name, value)
        self._outputs[name] = value

    def build(self) -> Graph:
        """The nodes that the outputs need, each with a name of its own. The builder may go on, and build again."""
        if not self._outputs:
            raise Error("the graph has no outputs; call output(name, value) before build()")
        names = Names(self._values)
        state = {
            name if self._values.get(name) is it.before else names.unique(name or _state_name(it)): it
            for name, it in self._state
        }
        draft = Graph(self._inputs, self._outputs, state=state).stateless()
        given = {value: name for name, value in reversed(self._values.items())}

        # The graph gets values and nodes of its own, so that nothing done here later can reach it.
        copies = {value: Value(value.type, name) for name, value in draft.inputs.items()}
        for value in draft.constants():
            name = given.get(value) or (value.name and names.unique(value.name))
            # An array that met none of this builder's values, as in `ops.arange(n) + array`, is still its user's.
            copies[value] = constant(value.data if name or value.builder else np.array(value.data), name)
            copies[value].type = value.type
        for node in draft.nodes:
            stem = "/".join(filter(None, [node.name, node.op.function_name]))
            name = self._node_names.get(node) or names.unique(stem)
            tensors = tuple(
                given.get(value) or (name if len(node.outputs) == 1 else names.unique(f"{name}:{position}"))
                for position, value in enumerate(node.outputs)
            )
            with originating(Origin(name, node.op.kind, tensors)):
                copy = Node(node.op, [copies[value] for value in node.inputs])
            for value, result, tensor in zip(node.outputs, copy.outputs, tensors, strict=True):
                copies[value], result.name = result, tensor
        inputs, outputs = ({name: copies[v] for name, v in ends.items()} for ends in (self._inputs, self._outputs))
        state = {name: it._replace(before=copies[it.before], after=copies[it.after]) for name, it in state.items()}
        return Graph(inputs, outputs, self._name, state=state)

    def _grow(self, name: str, row: TensorType, block: int, extended: Callable[[Value], Value]) -> Value:
        """New state with a row for each `block` entries, and what `extended` makes of it."""
        before = Value(row.with_shape((dims.ceil_divide(_LENGTH, block), *row.shape)), name, builder=self)
        after, initial = extended(before), np.empty((0, *row.sized({})), row.dtype)
        self._state.append((name, State(before, after, initial, self._capacity, block)))
        return after

    def _positions(self, count: Dim) -> Value:
        """Those of a run's entries. They are kept too, so that the length is a dimension whatever else is."""
        if (key := ("positions", count)) not in self._shared:
            new = Node(registry.built_in["arange"](length=count), ()).outputs[0] + _LENGTH
            concat = registry.built_in["concat"](axis=0)
            self._grow("positions", new.type.with_shape(()), 1, lambda before: concat(before, new))
            self._shared[key], new.builder = new, self
        positions: Value = self._shared[key]
        return positions

    def _claim(self, name: str, value: Value) -> None:
        if not isinstance(name, str) or not name:
            raise Error(f"a name must be a string that is not empty, not {name!r}")
        if (holder := self._values.setdefault(name, value)) is not value:
            raise Error(f"the name {name!r} is already taken, by a value of type {holder.type}")

    def _check(self, value: Value, place: str) -> None:
        if not isinstance(value, Value):
            advice = "; an array becomes one through constant()" if isinstance(value, np.ndarray) else ""
            raise Error(f"{place}: expected a graph value, but got {type(value).__name__}{advice}")
        if value.builder not in (self, None):
            raise Error(f"{place}: the value belongs to another GraphBuilder")


def _state_name(state: State) -> str:
    return "/".join(filter(None, [state.after.node.name if state.after.node else "", "cache"]))


def _copied(given: Any) -> Array:
    if type(given) in (int, float):
        return number_beside(given, ())
    try:
        array = np.asarray(given.detach() if getattr(given, "requires_grad", False) else given).copy()
    except (RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{type(given).__name__} is not an array that NumPy can read: {error}") from None
    return array.astype(FLOAT32) if isinstance(given, list | tuple) and array.dtype.kind == "f" else array


def _verify(inferred: TensorType, dtype: DTypeLike | None, shape: Sequence[Any] | None) -> None:
    sizes = inferred.shape if shape is None else shape
    known = [0 if size is None else size for size in sizes] if isinstance(sizes, tuple | list) else sizes
    stated = checked_type(inferred.dtype if dtype is None else dtype, known)
    agree = (size is None or a == b for size, a, b in zip(sizes, stated.shape, inferred.shape, strict=True))
    if (stated.dtype, stated.rank) != (inferred.dtype, inferred.rank) or not all(agree):
        shown = dims.show("?" if size is None else size for size in sizes)  # type: ignore[misc]
        raise Error(f"its type is stated as {stated.dtype.name}{shown}, but is {inferred}")
