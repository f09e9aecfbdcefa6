"""Values, nodes and graphs. A rewrite builds new nodes and shares the rest, so no graph ever changes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from opsmith.ir import conditions, dims, registry
from opsmith.ir.arraylike import ArrayLike
from opsmith.ir.conditions import Rule
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.growth import growth_of
from opsmith.ir.names import Names
from opsmith.ir.printing import graph_text
from opsmith.ir.types import FLOAT32, INT64, Array, DType, TensorType, is_float

if TYPE_CHECKING:
    from opsmith.ir.operator import Operator


@dataclass(frozen=True)
class Origin:
    """A node of the source file, in the file's own words."""

    name: str
    kind: str
    tensors: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind


def listed(origins: Iterable[Origin]) -> str:
    return ", ".join(map(str, origins))


_origins: ContextVar[tuple[Origin, ...]] = ContextVar("origins", default=())


@contextmanager
def originating(*origins: Origin) -> Iterator[None]:
    """Nodes made inside stand for these source nodes."""
    token = _origins.set(tuple(dict.fromkeys(origins)))
    try:
        yield
    finally:
        _origins.reset(token)


def is_building() -> bool:
    """Whether a translation, a `compose` or a rewrite is under way, where even constants make nodes."""
    return bool(_origins.get())


_scope: ContextVar[str] = ContextVar("scope", default="")


@contextmanager
def scoped(path: str) -> Iterator[None]:
    """Nodes made inside, unless they stand for source nodes, are named after this part of a model."""
    token = _scope.set(path)
    try:
        yield
    finally:
        _scope.reset(token)


class Value(ArrayLike):
    """A tensor in a graph: an input, a constant (it has `data`) or the output of `node`.

    While a `GraphBuilder` is at work on it, that is its `builder`. Weights that are mapped from a file have a `check`,
    which raises if they are damaged, and which passes before anyone gets `data`.
    """

    __slots__ = ("_check", "_data", "builder", "name", "node", "type")

    def __init__(
        self,
        type: TensorType,
        name: str = "",
        node: Node | None = None,
        data: Array | None = None,
        builder: object = None,
        check: Callable[[], None] | None = None,
    ) -> None:
        self.type, self.name, self.node, self.builder = type, name, node, builder
        self._data, self._check = data, check

    @property
    def data(self) -> Array | None:
        if (check := self._check) is not None:
            check()
            self._check = None
        return self._data

    @property
    def is_constant(self) -> bool:
        """Unlike `data`, this reads no weights."""
        return self._data is not None

    def __getstate__(self) -> object:
        _ = self.data  # a copy does not lie in the file
        return super().__getstate__()

    def __repr__(self) -> str:
        return f"<{'constant' if self.is_constant else 'value'} {self.name!r}: {self.type}>"


Results: TypeAlias = Value | Sequence[Value]


def constant(data: Any, name: str = "") -> Value:
    array = np.asarray(data)
    type = TensorType.of(array)
    array = array.astype(type.dtype, copy=False).view()  # in this machine's byte order
    array.flags.writeable = False
    return Value(type, name, data=array)


def as_values(operands: Sequence[Any]) -> list[Value]:
    """Arrays and numbers become constants. A builder's are copies, since its user may change the arrays."""
    convert = np.array if any(isinstance(x, Value) and x.builder is not None for x in operands) else np.asarray
    if any(x is None for x in operands):
        raise Error("only an operator's last inputs can be left out, but None comes before another")
    tensors = [x if isinstance(x, Value | Expr) or type(x) in (int, float) else constant(convert(x)) for x in operands]
    dtypes = [x.dtype for x in tensors if isinstance(x, Value)]

    def number(x: float | Expr) -> Value:
        if not isinstance(x, Expr):
            return constant(number_beside(x, dtypes))
        size = registry.built_in["reshape"](shape=())(registry.built_in["sizes"](values=(x,))())
        return registry.built_in["cast"](dtype=number_beside(0, dtypes).dtype.name)(size)

    return [x if isinstance(x, Value) else number(x) for x in tensors]


def number_beside(number: float, dtypes: Sequence[DType]) -> Array:
    """A Python number takes the element type of the tensors beside it. Alone, it is float32 or int64."""
    dtype = next((d for d in dtypes if d.kind != "b"), FLOAT32 if isinstance(number, float) else INT64)
    with suppress(OverflowError), np.errstate(over="ignore"):
        if is_float(dtype) or isinstance(number, int) or number.is_integer():
            return np.array(number, dtype)
    raise Error(f"the number {number} cannot be combined with {dtype.name} tensors")


def as_results(results: Results) -> tuple[Value, ...]:
    return (results,) if isinstance(results, Value) else tuple(results)


_serials = itertools.count()


class Node:
    """An operator applied to values. Making one infers its outputs' types, so every node is well formed."""

    __slots__ = ("conditions", "inputs", "op", "origins", "outputs", "serial")

    def __init__(self, op: Operator, inputs: Iterable[Value]) -> None:
        self.op, self.serial = op, next(_serials)
        self.inputs = tuple(inputs)
        self.origins = _origins.get() or (Origin(_scope.get(), op.kind),)
        builder, *others = {value.builder for value in self.inputs} - {None} or {None}
        if others:
            raise Error(f"{op.kind}: its inputs belong to different GraphBuilders")
        with conditions.collecting() as deferred:
            types = op.output_types([value.type for value in self.inputs])
        self.conditions = tuple(deferred)
        self.outputs = tuple(Value(type, node=self, builder=builder) for type in types)

    def with_inputs(self, inputs: Iterable[Value]) -> Node:
        with originating(*self.origins):
            return Node(self.op, inputs)

    def repeated(self, inputs: Iterable[Value], origins: tuple[Origin, ...]) -> Node:
        """Its operator on other inputs of the very same types, so that nothing needs inferring."""
        node = Node.__new__(Node)
        node.op, node.serial, node.inputs = self.op, next(_serials), tuple(inputs)
        node.origins, node.conditions = origins, self.conditions
        node.outputs = tuple(Value(y.type, node=node) for y in self.outputs)
        return node

    @property
    def name(self) -> str:
        """That of the source node that it stands for; after a merge, of the first."""
        return self.origins[0].name

    @property
    def label(self) -> str:
        """How errors and reports speak of this node."""
        return listed(self.origins)

    @property
    def flops(self) -> Dim:
        return self.op.flops([value.type for value in self.inputs], [value.type for value in self.outputs])

    @property
    def symbols(self) -> frozenset[str]:
        """The free and run-time sizes that it needs or measures."""
        shapes = [size for value in (*self.inputs, *self.outputs) for size in value.shape]
        return self.op.symbols.union(*map(dims.symbols, shapes), *(condition.symbols for condition in self.conditions))

    def __repr__(self) -> str:
        return f"<node {self.label}>"


class Earlier:
    """Contains every value but the outputs of nodes that are made after it."""

    def __init__(self) -> None:
        self._serial = next(_serials)

    def __contains__(self, value: Any) -> bool:
        return value.node is None or value.node.serial < self._serial


class State(NamedTuple):
    """A tensor that a session keeps between runs. One with a `capacity` starts empty and grows (see `growth.py`)."""

    before: Value  # read like an input
    after: Value
    initial: Array
    capacity: int = 0  # in entries
    block: int = 1  # the entries in each row


class Graph:
    """Named inputs, named outputs, and the nodes between them in an order that can run."""

    # A reader sets this if the file's own bytes were all that it needed, and it had nothing to warn of.
    is_self_contained = False
    _read_again: Callable[[], Graph] | None = None  # what `load` did, so that a model need not keep the weights

    def __init__(
        self,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        name: str = "",
        sizes: Mapping[str, Value] | None = None,
        state: Mapping[str, State] | None = None,
        rules: Iterable[Rule] = (),
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.inputs = dict(inputs)
        self.outputs = dict(outputs)
        self.name = name
        self.sizes = dict(sizes or {})  # for each run-time size, the value in whose shape it is measured
        self.state = dict(sorted((state or {}).items(), key=lambda item: item[1].capacity != 0))  # what grows is last
        self.metadata = dict(metadata or {})  # text about the model, such as its author or its labels
        self._rules = list(rules)  # those that its reader has listed, in the file's order
        self.growth = growth_of(self.state, self.sizes)
        for key, (before, after, initial, capacity, _) in self.state.items():
            is_steady = before.type == after.type and (before.dtype, before.shape) == (initial.dtype, initial.shape)
            if not capacity and not is_steady:
                raise Error(
                    f"the state {key!r} is {before.type}, starts as {TensorType.of(initial)}, and becomes {after.type}"
                )
        given = {*self.inputs.values(), *(it.before for it in self.state.values())}
        wanted = [*self.outputs.values(), *(it.after for it in self.state.values()), *self.sizes.values()]
        self.nodes = ancestors(wanted, given, self.sizes)

    def stateless(self) -> Graph:
        """With the state as further inputs and outputs, which is all that passes and backends see of it."""
        if not self.state:
            return self
        names = Names([*self.inputs, *self.outputs])
        inputs = self.inputs | {names.unique(name): it.before for name, it in self.state.items()}
        outputs = self.outputs | {names.unique(f"{name}'"): it.after for name, it in self.state.items()}
        return Graph(inputs, outputs, self.name, self.sizes, rules=self._rules, metadata=self.metadata)

    def rebuilt(self, replacements: Mapping[Value, Value]) -> Graph:
        """The graph that a pass has made of this one. It keeps the rules of nodes that are gone."""
        inputs, outputs, sizes = (
            {name: replacements.get(value, value) for name, value in values.items()}
            for values in (self.inputs, self.outputs, self.sizes)
        )
        state = {
            name: it._replace(before=replacements.get(it.before, it.before), after=replacements.get(it.after, it.after))
            for name, it in self.state.items()
        }
        graph = Graph(inputs, outputs, self.name, sizes, state, self.rules, self.metadata)
        graph.rules = self.rules
        return graph

    @cached_property
    def rules(self) -> list[Rule]:
        """What its nodes require of the sizes, each thing once. Subgraphs have their own, for when they run."""
        rules: dict[object, Rule] = {}
        for rule in (*self._rules, *(Rule(node.label, it) for node in self.nodes for it in node.conditions)):
            rules.setdefault((rule.condition.left, rule.condition.right, rule.condition.exact), rule)
        return list(rules.values())

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The sizes that it takes from outside."""
        shapes = [size for value in (*self.inputs.values(), *self.outputs.values()) for size in value.shape]
        own = (*(node.symbols for node in self.nodes), *(rule.condition.symbols for rule in self.rules))
        return frozenset().union(*map(dims.symbols, shapes), *own).difference(self.sizes)

    @cached_property
    def readers(self) -> Counter[Value]:
        """How often each value is used: by nodes, as an output, and for a size."""
        read = [value for node in self.nodes for value in node.inputs]
        return Counter([*read, *self.outputs.values(), *self.sizes.values()])

    def sources(self, node: Node) -> set[Node]:
        """The nodes that make its inputs or measure its sizes."""
        return {value.node for value in _needs(node, self.sizes) if value.node}

    def nested(self) -> Iterator[Graph]:
        """This graph, and its subgraphs at every depth."""
        yield self
        for node in self.nodes:
            for graph in node.op.graphs.values():
                yield from graph.nested()

    def constants(self) -> list[Value]:
        return [value for value in self.readers if value.is_constant]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return registry.reduced(self, protocol)

    def __str__(self) -> str:
        return graph_text(self.stateless())

    def __repr__(self) -> str:
        def typed(values: Mapping[str, Value]) -> str:
            return ", ".join(f"{name}: {value.type}" for name, value in values.items())

        return f"<Graph ({typed(self.inputs)}) -> ({typed(self.outputs)}), {len(self.nodes)} nodes>"


def ancestors(outputs: Iterable[Value], given: Container[Value], sizes: Mapping[str, Value]) -> tuple[Node, ...]:
    """The nodes that compute `outputs` from the `given` values, depth first so that values die young.

    Each comes after the nodes that measure its `sizes`. It does not recurse.
    """
    order: dict[Node, None] = {}
    stack: list[Value | Node] = [*reversed(list(outputs))]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            order[item] = None
        elif item in given or item.is_constant:
            continue
        elif (node := item.node) is None:
            raise Error(f"the graph needs {item.name!r} ({item.type}), which is not one of its inputs")
        elif node not in order:
            stack += [node, *_needs(node, sizes)[::-1]]
    return tuple(order)


def _needs(node: Node, sizes: Mapping[str, Value]) -> tuple[Value, ...]:
    names = sorted(node.symbols.difference(node.op.measures)) if sizes else ()
    return (*node.inputs, *(sizes[name] for name in names if name in sizes))


def detached(nodes: Iterable[Node], inputs: Iterable[Value]) -> dict[Value, Value]:
    """A copy of each value, made from new inputs, so that no pass can look past those."""
    copies = {value: Value(value.type, value.name) for value in inputs}
    for node in nodes:
        results = node.with_inputs(copies.get(value, value) for value in node.inputs).outputs
        for value, result in zip(node.outputs, results, strict=True):
            copies[value], result.name = result, value.name
    return copies


def numbered(values: Iterable[Value]) -> dict[str, Value]:
    """Inputs or outputs that need no names."""
    return {str(number): value for number, value in enumerate(values)}
