"""From the tables of a file to a graph. Every node is made anew, so its operator checks it and infers its types."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from opsmith.formats import limits
from opsmith.formats.osm import checks, operators
from opsmith.formats.osm.expressions import Expressions
from opsmith.formats.osm.members import Member
from opsmith.formats.osm.schema import ABSENT, at
from opsmith.formats.osm.weights import Buffer
from opsmith.formats.tables import Record
from opsmith.ir import dims
from opsmith.ir.conditions import Condition, Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, locate, located
from opsmith.ir.graph import Graph, Node, Origin, State, Value, listed
from opsmith.ir.measures import measuring_outputs
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import STORABLE, TensorType

T = TypeVar("T")


def decoded(model: Record, buffers: Sequence[Buffer]) -> Graph:
    """A node whose operator is not at hand gets an `Absent` one."""
    limits.check_nodes(sum(len(graph.nodes) for graph in model.graphs))
    graph = _Decoder(model, buffers).graph(0, depth=0)
    if not graph.outputs:
        raise Error("the model has no outputs")
    graph.metadata = _by_name(((entry.key, entry.text) for entry in model.metadata), "metadata entries")
    if model.expressions:
        checks.check_sizes(graph)
    return graph


class _Decoder:
    def __init__(self, model: Record, buffers: Sequence[Buffer]) -> None:
        self._model, self.buffers = model, buffers
        self.expressions = Expressions(model.expressions)
        self.origins = [Origin(it.name, it.kind, tuple(it.tensors)) for it in model.origins]
        self._quantizations: list[Quantization] = []
        self.types: list[TensorType] = []
        for what, records, decode, results in (
            ("quantization", model.quantizations, _quantization, self._quantizations),
            ("type", model.types, self._type, self.types),
        ):
            try:
                results.extend(map(decode, records))  # type: ignore[arg-type]
            except Error as error:
                raise locate(error, f"{what} {len(results)}") from None
        self._operators: dict[int, Operator] = {}
        self._graphs_read: set[int] = set()

    def graph(self, position: int, depth: int) -> Graph:
        limits.check_nesting(depth)
        record = at(self._model.graphs, position, "graph")
        if position in self._graphs_read:  # or a few graphs, each running the next twice, could be any number
            raise Error(f"graph {position} is used twice")
        if depth and record.state:
            raise Error("a subgraph cannot have state")
        self._graphs_read.add(position)
        return _Scope(self, record, depth).graph()

    def operator(self, position: int, depth: int) -> Operator:
        if (op := self._operators.get(position)) is None:
            record = at(self._model.operators, position, "operator")
            cls = operators.class_of(record.name, record.version)
            attributes = _by_name(((it.name, self._attribute(it, depth)) for it in record.attributes), "attributes")
            op = operators.made(cls, record.version, attributes)
            if not op.graphs:
                self._operators[position] = op
        return op

    def _attribute(self, record: Record, depth: int) -> Any:
        match record.kind:
            case "none":
                return None
            case "integer" | "real" | "text":
                return getattr(record, record.kind)
            case "boolean" if record.integer in (0, 1):
                return bool(record.integer)
            case "member":
                return Member(record.text)
            case "integers":
                return tuple(record.integers.tolist())
            case "tuple":
                return tuple(self._attribute(item, depth) for item in record.items)
            case "size":
                return self.expressions.dim(record.integer)
            case "type":
                return at(self.types, record.integer, "type")
            case "quantization":
                return at(self._quantizations, record.integer, "quantization")
            case "graph":
                return self.graph(record.integer, depth + 1)
            case "operator":
                return self._wrapped(record.integer, depth)
            case "big_integer" if re.fullmatch(r"-?[0-9]{1,1000}", record.text):
                return int(record.text)
            case "bytes" if re.fullmatch(r"([0-9a-f]{2})*+", record.text):
                return bytes.fromhex(record.text)
        raise Error(f"the attribute {record.name!r} is not a valid one of kind {record.kind}")

    def _wrapped(self, position: int, depth: int) -> Operator:
        """One that another applies, out of sight of the checks that a node gets."""
        record = at(self._model.operators, position, "operator")
        if any(it.kind in ("operator", "graph") for it in record.attributes):
            raise Error(f"{record.name!r} cannot be the attribute of an operator")
        op = self.operator(position, depth)
        if op.measures or "object" in op.dtypes:
            raise Error(f"{record.name!r} cannot be the attribute of an operator")
        return op

    def _type(self, record: Record) -> TensorType:
        if record.dtype not in STORABLE:
            raise Error(f"the element type {record.dtype!r:.40} is unknown")
        label = None if record.quantization == ABSENT else at(self._quantizations, record.quantization, "quantization")
        type = limits.plausible(TensorType(record.dtype, map(self.expressions.dim, record.shape.tolist()), label))
        if (it := record.container) is None:
            return type
        varying = set(it.varying_axes.tolist())
        sizes = tuple(None if axis in varying else size for axis, size in enumerate(type.shape))
        return ContainerType(type.dtype, sizes if it.has_rank else None, it.is_list, it.is_optional, it.is_empty)


class _Scope:
    """Reads one graph."""

    def __init__(self, decoder: _Decoder, record: Record, depth: int) -> None:
        self._decoder, self._record, self._depth = decoder, record, depth
        self._values: dict[int, Value] = {}
        self._sizes: dict[str, Value] = {}
        self._firsts: dict[object, Node] = {}
        self._mentioned: set[str] = set()  # the sizes so far
        self._rules = list(map(self._rule, record.rules))

    def graph(self) -> Graph:
        record = self._record
        inputs = _by_name(((it.name, self._given(it.value)) for it in record.inputs), "inputs")
        before = [self._given(it.before) for it in record.state]
        for number, node in enumerate(record.nodes):
            origins = tuple(at(self._decoder.origins, position, "origin") for position in node.origins.tolist())
            try:
                self._node(node, origins)
            except Error as error:
                raise locate(error, listed(origins) or f"node {number}") from None
        outputs = _by_name(((it.name, self._value(it.value)) for it in record.outputs), "outputs")
        state = _by_name(((it.name, self._state(it, x)) for it, x in zip(record.state, before, strict=True)), "states")
        measured = [str(self._decoder.expressions.dim(size)) for size in record.measured.tolist()]
        if sorted(measured) != sorted(self._sizes):
            raise Error(f"a graph lists the measured sizes {measured}, but its nodes measure {list(self._sizes)}")
        return Graph(inputs, outputs, "", {name: self._sizes[name] for name in measured}, state, self._rules)

    def _node(self, record: Record, origins: tuple[Origin, ...]) -> None:
        inputs, positions = list(map(self._value, record.inputs.tolist())), record.outputs.tolist()
        stated = [self._declared(position) for position in positions]
        # Layers repeat, and inferring types is most of the time that a file takes to open.
        key = (record.operator, tuple(id(x.type) for x in inputs), tuple(id(type) for _, type in stated))
        if (first := self._firsts.get(key)) and origins:
            node = first.repeated(inputs, origins)
        else:
            node = self._inferred(record.operator, inputs, [type for _, type in stated], origins)
            if not node.op.graphs and not node.op.measures:
                self._firsts[key] = node
        for position, (name, _), value in zip(positions, stated, node.outputs, strict=True):
            value.name = name
            self._define(position, value)
        if self._record.measured.size or node.op.measures:
            if early := self._mentioned.intersection(node.op.measures):
                raise Error(f"it measures the size {min(early)!r}, which is in use already")
            self._mentioned |= node.symbols
            self._sizes |= measuring_outputs(node)

    def _inferred(self, operator: int, inputs: list[Value], types: list[TensorType], origins: Sequence[Origin]) -> Node:
        try:
            op = self._decoder.operator(operator, self._depth)
        except operators.AbsentError as error:
            op = operators.Absent(reason=str(error), types=tuple(types), unknown=self._new_sizes(types))
        node, rules = checks.checked_node(op, inputs, origins)
        self._rules += rules
        if len(types) != len(node.outputs) or not all(map(_agree, types, (y.type for y in node.outputs))):
            gives, states = (", ".join(map(str, it)) for it in ([y.type for y in node.outputs], types))
            raise Error(f"it gives {gives}, but the file says {states or 'nothing'}")
        for y, type in zip(node.outputs, types, strict=True):
            y.type = type if type == y.type else y.type  # one object for each type
        return node

    def _new_sizes(self, types: Iterable[TensorType]) -> tuple[Expr, ...]:
        """Those that an operator with such results must be measuring."""
        measured = set(map(self._decoder.expressions.dim, self._record.measured.tolist()))
        sizes = (size for type in types for size in type.shape if size in measured and str(size) not in self._sizes)
        return tuple(dict.fromkeys(size for size in sizes if isinstance(size, Expr)))

    def _declared(self, position: int) -> tuple[str, TensorType]:
        record = at(self._record.values, position, "value")
        return record.name, at(self._decoder.types, record.type, "type")

    def _define(self, position: int, value: Value) -> Value:
        if position in self._values or self._record.values[position].buffer != ABSENT:
            raise Error(f"value {position} is defined twice")
        self._values[position] = value
        return value

    def _given(self, position: int) -> Value:
        name, type = self._declared(position)
        self._mentioned.update(*map(dims.symbols, type.shape))
        return self._define(position, Value(type, name))

    def _value(self, position: int) -> Value:
        if position not in self._values:
            (name, type), record = self._declared(position), self._record.values[position]
            if record.buffer == ABSENT:
                raise Error(f"value {position} ({name!r}) is used before anything defines it")
            with located(f"constant {name!r}"):
                buffer = at(self._decoder.buffers, record.buffer, "buffer")
                self._values[position] = buffer.constant(type, record.strides.tolist(), name)
        return self._values[position]

    def _state(self, record: Record, before: Value) -> State:
        if (initial := self._value(record.initial).data) is None:
            raise Error(f"the state {record.name!r} starts with a value that is not a constant")
        return State(before, self._value(record.after), initial, record.capacity, record.block)

    def _rule(self, record: Record) -> Rule:
        left, right = map(self._decoder.expressions.dim, (record.left, record.right))
        return Rule(record.label, Condition(left, right, record.is_exact, record.complaint, record.shows_sizes))


def _quantization(record: Record) -> Quantization:
    return Quantization(record.scales, record.zero_points, None if record.axis == ABSENT else record.axis)


def _agree(stated: TensorType, inferred: TensorType) -> bool:
    """A later release may spell an expression in another way, and only what is inferred is used."""
    if stated == inferred:
        return True
    limits.plausible(inferred)
    kinds = [(type(it), it.dtype, it.rank, it.quantization) for it in (stated, inferred)]
    pairs = zip(stated.shape, inferred.shape, strict=False)
    return kinds[0] == kinds[1] and all(a == b or isinstance(a - b, Expr) for a, b in pairs)


def _by_name(pairs: Iterable[tuple[str, T]], what: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, item in pairs:
        if name in found:
            raise Error(f"two {what} are called {name!r}")
        found[name] = item
    return found
