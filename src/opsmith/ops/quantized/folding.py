"""Finds the quantized node in float operators that stand between `Dequantize` and a rounded result.

Readers and users therefore write each operation once, in floats.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike

from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value, constant, originating
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, TensorType, is_float
from opsmith.ops.activations import Clip, Relu
from opsmith.ops.arithmetic import Add
from opsmith.ops.concat import Concat
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized.conversion import Dequantize, Quantize, Rounding, real, relabelled
from opsmith.ops.quantized.movement import kept, may_keep
from opsmith.ops.quantized.node import Quantized, evaluated, forms_of
from opsmith.ops.quantized.operations import Affine, Identity

_DEEPEST = 12  # moves to look through


def quantized(y: Value, dtype: DTypeLike, quantization: Quantization | None, rounding: Rounding = "litert") -> Value:
    """`y` as a quantized tensor.

    If one operator made it from quantized tensors, with at most a `relu` or a `clip` after it, that becomes a
    quantized node, which computes in integers. Anything else is rounded as by `ops.quantize`.
    With no `quantization`, `y` is positions or truths, and only how it is computed may change.
    """
    if not isinstance(y, Value):
        raise Error(f"quantized() takes a graph value, not {type(y).__name__}; ops.quantize takes arrays")
    name = TensorType(dtype, y.shape, quantization).dtype.name
    if quantization is None and (y.type.quantization or y.dtype != name):
        raise Error(f"{y.type} cannot become {name} without a quantization")
    y = real(y)
    plain = Quantize(dtype=name, quantization=quantization, rounding=rounding)(y) if quantization else y
    folded = _Folder(name, quantization, rounding).folded(y, [plain.node] if plain.node else [])
    return plain if folded is None else folded


def applied(op: Operator, inputs: Sequence[Any]) -> Any:
    """A plain operator on graph values of which some are quantized: it sees their real values."""
    y = op(*(real(x) if isinstance(x, Value) else x for x in inputs))
    if not isinstance(y, Value):
        return y
    if is_float(y.dtype):
        return y if (moved := _stored(y, _DEEPEST)) is None else moved
    return y if y.type.quantization else quantized(y, y.dtype, None)


@dataclass(frozen=True)
class _Folder:
    dtype: str
    output: Quantization | None
    rounding: Rounding
    low: float = -math.inf
    high: float = math.inf

    def folded(self, y: Value, after: list[Node]) -> Value | None:
        """`y`, clipped and rounded by a quantized node, which also stands for the nodes `after` it."""
        node, is_clipped = y.node, (self.low, self.high) != (-math.inf, math.inf)
        if node is None or len(node.outputs) > 1 or node.op.graphs or node.op.measures or len(after) > _DEEPEST:
            return None
        if (x := _stored(y, _DEEPEST)) is not None:
            if is_clipped or not self.output:
                return None
            is_same = (x.dtype.name, x.type.quantization) == (self.dtype, self.output)
            if is_same or type(node.op) is not Concat:  # which converts its parts in its own way
                return x if is_same else self._node(Identity(), [x], after[-1:])
        if self.output and self.output.axis is None:
            if node.op.view and may_keep(node.op):
                x = self.folded(node.inputs[0], [node, *after])
                return None if x is None else _moved(node, [x])
            if type(node.op) in (Relu, Clip) and not is_clipped:
                low, high = (node.op.low, node.op.high) if isinstance(node.op, Clip) else (0, math.inf)
                x = replace(self, low=low, high=high).folded(node.inputs[0], [node, *after]) if low <= high else None
                if x is not None:
                    return x
        if is_float(y.dtype) if self.output else forms_of(node.op):
            op, operands, parts = _operation(node)
            if (inputs := _all_stored(operands, _DEEPEST)) is not None:
                return self._node(op, inputs, [*parts, *(later for later in after if not later.op.view)])
        return None

    def _node(self, op: Operator, inputs: list[Value], parts: list[Node]) -> Value:
        with originating(*(origin for part in parts for origin in part.origins)):
            return Quantized(op=op, inputs=tuple(x.type.quantization for x in inputs), **vars(self))(*inputs)


def _operation(node: Node) -> tuple[Operator, Sequence[Value], list[Node]]:
    """The operator that ends in this node, its operands, and the nodes that it stands for."""
    product = node.inputs[0].node if type(node.op) is Add else None
    if product and type(product.op) is MatMul and node.outputs[0].shape == product.outputs[0].shape:
        return Affine(), (*product.inputs, node.inputs[1]), [product, node]
    return node.op, node.inputs, [node]


def _stored(x: Value, depth: int) -> Value | None:
    """The quantized tensor whose real values `x` is, if `x` is no more than that."""
    if x.node is None or x.dtype != FLOAT32 or not depth:
        return None
    if isinstance(x.node.op, Dequantize):
        return relabelled(x.node.inputs[0], x.node.op.quantization)
    if not may_keep(x.node.op) or (inputs := _all_stored(x.node.inputs, depth - 1)) is None:
        return None
    return _moved(x.node, inputs)


def _all_stored(operands: Sequence[Value], depth: int) -> list[Value] | None:
    """Each computed float as a quantized tensor. None unless all are such, and there is at least one."""
    inputs = []
    for operand in operands:
        x = _stored(operand, depth) if is_float(operand.dtype) and operand.data is None else operand
        if x is None:
            return None
        inputs.append(x)
    return inputs if any(x.type.quantization for x in inputs) else None


def _moved(node: Node, inputs: list[Value]) -> Value | None:
    """What `node` does to real values, done to the quantized tensors themselves."""
    if (output := kept(node.op, [x.type for x in inputs])) is None:
        return None
    op = Quantized(
        op=node.op, inputs=tuple(x.type.quantization for x in inputs), dtype=inputs[0].dtype.name, output=output
    )
    if node.op.view and not node.op.symbols and inputs[0].data is not None:
        return relabelled(constant(evaluated(op.compose, inputs[0].data)), output)
    with originating(*node.origins):
        return op(*inputs)
