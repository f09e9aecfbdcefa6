"""ONNX's own nodes: as an operator while a graph is rewritten, and as what an operator is spelt with."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.spelling import TargetNode, spells
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, STORABLE, Array, TensorType
from opsmith.ops.sizes import Sizes

UNKNOWN = dims.symbol("\0unknown")  # a size that only the runtime learns, and that no node asks for


@dataclasses.dataclass
class OnnxNode(TargetNode):
    since: int = 0  # the first opset that has this meaning, where the schema does not show it


@dataclasses.dataclass
class Body:
    """A graph as the file will have it. One that is an attribute reads the values around it as they are."""

    inputs: list[Value]
    nodes: list[TargetNode]
    outputs: list[Value]
    constants: Sequence[Value] = ()  # those that it holds itself; the rest are the model's


class Written(Operator, register=False):
    """An operator that is only ever written: nothing runs it, or folds it into a constant."""

    dtypes = STORABLE

    def reference(self, *inputs: Array) -> Array:
        raise Error(f"{self.kind} is only for writing")

    @property
    def is_symbolic(self) -> bool:
        return True


class Standard(Written, register=False):
    """An operator of ONNX, with its results' types."""

    name: str
    settings: tuple[tuple[str, object], ...]
    types: tuple[TensorType, ...]
    absent: tuple[int, ...] = ()  # the places of the inputs that are left out
    since: int = 0

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.types

    @property
    def kind(self) -> str:
        return self.name


def standard(
    kind: str, inputs: Sequence[Value | None], types: TensorType | Sequence[TensorType], since: int = 0, **settings: Any
) -> Any:
    """Add an ONNX node to a graph. Attributes that are None are left out."""
    op = Standard(
        name=kind,
        settings=tuple((name, value) for name, value in settings.items() if value is not None),
        types=(types,) if isinstance(types, TensorType) else tuple(types),
        absent=tuple(place for place, x in enumerate(inputs) if x is None),
        since=since,
    )
    outputs = Node(op, [x for x in inputs if x is not None]).outputs
    return outputs[0] if isinstance(types, TensorType) else outputs


def spelt_as(node: Node, kind: str, *inputs: Value | None, since: int = 0, **settings: Any) -> list[TargetNode]:
    """The spelling of a node as one ONNX node. Attributes that are None are left out."""
    attributes = {name: value for name, value in settings.items() if value is not None}
    return [OnnxNode(kind, inputs, node.outputs, attributes, since=since)]


@spells("onnx", Standard)
def _standard(node: Node) -> list[TargetNode]:
    op, given = node.op, iter(node.inputs)
    assert isinstance(op, Standard)
    inputs = [None if place in op.absent else next(given) for place in range(len(node.inputs) + len(op.absent))]
    return spelt_as(node, op.name, *inputs, since=op.since, **dict(op.settings))


def vector(sizes: Iterable[Dim]) -> Value:
    """Dimensions as an operand. Free ones are worked out where a node reads them."""
    values = tuple(sizes)
    is_known = all(isinstance(size, int) for size in values)
    return constant(np.array(values, INT64)) if is_known else Node(Sizes(values=values), ()).outputs[0]


def number(value: float, like: Value) -> Value:
    with np.errstate(over="ignore"):
        return constant(np.array(value).astype(like.dtype))


def result(op: Operator, *inputs: Value | None) -> TensorType:
    """The type of an operator's first output."""
    return op.output_types([x.type for x in inputs if x is not None])[0]
