"""TFLite's operators as nodes of a graph, so that a spelling can mix them with opsmith's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.tflite.writing import kernels
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.types import INT32, STORABLE, Array, TensorType
from opsmith.ops.quantized.conversion import Unfolded

Option = str | int | float | Graph


class Builtin(Unfolded, register=False):
    """It is never run here. The options have the names that the schema's descriptions give them."""

    name: str
    types: tuple[TensorType, ...]  # of the outputs
    options: tuple[tuple[str, Option], ...] = ()

    dtypes = STORABLE
    takes_quantized = True

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def reference(self, *inputs: Array) -> Array:
        raise NotImplementedError

    @property
    def kind(self) -> str:
        return self.name


def builtins(kind: str, inputs: Sequence[Value], types: Sequence[TensorType], **options: Option) -> tuple[Value, ...]:
    """Raises `UnsupportedError` if LiteRT has no kernel for these types."""
    kernels.check(kind, inputs, types)
    return Node(Builtin(name=kind, types=tuple(types), options=tuple(options.items())), inputs).outputs


def builtin(kind: str, inputs: Sequence[Value], type: TensorType, **options: Option) -> Value:
    return builtins(kind, inputs, [type], **options)[0]


def made_by(x: Value, *kinds: str) -> Node | None:
    return x.node if x.node and isinstance(x.node.op, Builtin) and x.node.op.name in kinds else None


def options_of(node: Node) -> dict[str, Any]:
    assert isinstance(node.op, Builtin)
    return dict(node.op.options)


def stored_weights(x: Value) -> Value | None:
    """The constant that `x` is, or is dequantized from."""
    source = node.inputs[0] if (node := made_by(x, "DEQUANTIZE")) else x
    return None if source.data is None else source


def ints(numbers: Any) -> Value:
    return constant(np.array(numbers, INT32))


def int_type(*shape: Dim) -> TensorType:
    return TensorType(INT32, shape)
