"""From a graph to the tables of a file. Equal operators, types and origins are listed once, in the order of use."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from opsmith.formats.osm import checks, operators
from opsmith.formats.osm.expressions import INT64_RANGE, ExpressionTable
from opsmith.formats.osm.members import Member
from opsmith.formats.osm.weights import Weights
from opsmith.ir import dims
from opsmith.ir.conditions import Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Graph, Node, Origin, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import STORABLE, TensorType

Row = dict[str, Any]


def encoded(graph: Graph) -> tuple[Row, Weights]:
    """The fields of a `Model`, apart from its buffers."""
    if not graph.outputs:
        raise Error("the graph has no outputs")
    checks.check_sizes(graph)  # so that what is written also opens
    if not isinstance(graph.metadata, Mapping) or not all(
        isinstance(it, str) for p in graph.metadata.items() for it in p
    ):
        raise Error(f"a graph's metadata must map strings to strings, but is {graph.metadata!r:.100}")
    encoder = _Encoder()
    encoder.graph(graph)
    if encoder.refusals:
        lines = [f"  {label}: {reason}" for label, reason in encoder.refusals]
        raise UnsupportedError("\n".join(["these nodes cannot be saved:", *lines]))
    metadata = [{"key": key, "text": text} for key, text in sorted(graph.metadata.items())]
    return {"metadata": metadata, "expressions": encoder.expressions.rows, **encoder.tables}, encoder.weights


class _Encoder:
    def __init__(self) -> None:
        self.tables: dict[str, list[Row]] = {
            name: [] for name in ["graphs", "operators", "types", "quantizations", "origins"]
        }
        self.expressions, self.weights = ExpressionTable(), Weights()
        self.refusals: dict[tuple[str, str], None] = {}
        self._positions: dict[tuple[str, Hashable], int] = {}

    def graph(self, graph: Graph) -> int:
        position, row, values = len(self.tables["graphs"]), dict[str, Any](), dict[Value, int]()
        self.tables["graphs"].append(row)

        def number(value: Value) -> int:
            return values.setdefault(value, len(values))

        row["inputs"] = [{"name": name, "value": number(value)} for name, value in graph.inputs.items()]
        row["nodes"] = [self._node(node, number) for node in graph.nodes]
        row["outputs"] = [{"name": name, "value": number(value)} for name, value in graph.outputs.items()]
        row["state"] = [
            {"name": name, "before": number(before), "after": number(after), "initial": number(constant(initial))}
            | ({"capacity": capacity, "block": block} if capacity else {})
            for name, (before, after, initial, capacity, block) in graph.state.items()
        ]
        row["values"] = list(map(self._value, values))
        row["measured"] = [self.expressions.size(dims.symbol(name)) for name in graph.sizes]
        row["rules"] = list(map(self._rule, graph.rules))
        return position

    def _listed(self, table: str, key: Hashable, row: Callable[[], Row]) -> int:
        if (table, key) not in self._positions:
            self.tables[table].append(row())
            self._positions[table, key] = len(self.tables[table]) - 1
        return self._positions[table, key]

    def _node(self, node: Node, number: Callable[[Value], int]) -> Row:
        row: Row = {"inputs": list(map(number, node.inputs)), "outputs": list(map(number, node.outputs))}
        try:
            with located(node.label):
                row["operator"] = self._operator(node.op)
        except UnsupportedError as error:
            self.refusals[node.label, str(error).removeprefix(f"{node.label}: ")] = None
        return row | {"origins": list(map(self._origin, node.origins))}

    def _origin(self, origin: Origin) -> int:
        return self._listed("origins", origin, lambda: {**vars(origin), "tensors": list(origin.tensors)})

    def _value(self, value: Value) -> Row:
        with located(f"tensor {value.name!r}"):
            row: Row = {"name": value.name, "type": self._type(value.type)}
        if value.data is not None:
            row["buffer"], row["strides"] = self.weights.add(value.data)
        return row

    def _rule(self, rule: Rule) -> Row:
        it = rule.condition
        sides = {"left": self.expressions.size(it.left), "right": self.expressions.size(it.right)}
        return {
            "label": rule.label,
            "complaint": it.complaint,
            "is_exact": it.exact,
            "shows_sizes": it.is_shown,
        } | sides

    def _operator(self, op: Operator) -> int:
        name, attributes = operators.name_of(type(op)), operators.attributes_of(op).items()
        row = {"name": name, "version": op.version, "attributes": [self._attribute(v, n) for n, v in attributes]}
        # By what is written: an operator's own `repr` may leave attributes out, and `==` takes -0.0 for 0.0.
        return self._listed("operators", repr(row), lambda: row)

    def _attribute(self, value: Any, name: str = "") -> Row:
        kind, fields = self._attribute_fields(value)
        return {"name": name, "kind": kind, **fields}

    def _attribute_fields(self, value: Any) -> tuple[str, Row]:
        # By exact type, since a subclass, such as a named tuple, would come back as something else.
        if value is None:
            return "none", {}
        if type(value) is bool:
            return "boolean", {"integer": int(value)}
        if type(value) is int:
            return ("integer", {"integer": value}) if value in INT64_RANGE else ("big_integer", {"text": str(value)})
        if type(value) is float:
            return "real", {"real": value}
        if type(value) in (str, bytes):
            return ("text", {"text": value}) if isinstance(value, str) else ("bytes", {"text": value.hex()})
        if type(value) is Member:
            return "member", {"text": str(value)}
        if type(value) is tuple:
            if all(type(item) is int and item in INT64_RANGE for item in value):
                return "integers", {"integers": list(value)}
            return "tuple", {"items": list(map(self._attribute, value))}
        references: list[tuple[type, str, Callable[[Any], int]]] = [
            (Expr, "size", self.expressions.size),
            (TensorType, "type", self._type),
            (Quantization, "quantization", self._quantization),
            (Graph, "graph", self.graph),
            (Operator, "operator", self._operator),
        ]
        for cls, kind, reference in references:
            if isinstance(value, cls):
                return kind, {"integer": reference(value)}
        raise UnsupportedError(
            f"an attribute is a {type(value).__name__}; use bool, int, float, str, bytes, None, "
            "a named member of an Enum in its annotation, or tuples of these"
        )

    def _type(self, type: TensorType) -> int:
        def row() -> Row:
            dtype, shape, fields = type.dtype, type.shape, dict[str, Any]()
            if isinstance(type, ContainerType):
                sizes = type.sizes or ()
                dtype, shape = type.element, tuple(0 if size is None else size for size in sizes)
                fields["container"] = {name: getattr(type, name) for name in ("is_list", "is_optional", "is_empty")} | {
                    "has_rank": type.sizes is not None,
                    "varying_axes": [axis for axis, size in enumerate(sizes) if size is None],
                }
            if dtype.name not in STORABLE:
                raise UnsupportedError(f"the element type {dtype.name} cannot be saved")
            if type.quantization:
                fields["quantization"] = self._quantization(type.quantization)
            return {"dtype": dtype.name, "shape": list(map(self.expressions.size, shape)), **fields}

        return self._listed("types", type, row)

    def _quantization(self, it: Quantization) -> int:
        zeros = it.zero_points if len(set(it.zero_points)) > 1 else it.zero_points[:1]
        row = {"scales": list(it.scales), "zero_points": list(zeros), "axis": it.axis}
        return self._listed("quantizations", it, lambda: row)
