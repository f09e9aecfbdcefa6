"""Finds the quantized node in float operators that stand between `Dequantize` and a rounded result.

Readers and users therefore write each operation once, in floats.
"""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value, constant, originating
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, TensorType, is_float
from opsmith.ops.activations import Clip, Relu
from opsmith.ops.arithmetic import Add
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
    if (folded := _Folder(name, quantization, rounding).folded(real(y), _DEEPEST)) is not None:
        return folded
    return Quantize(dtype=name, quantization=quantization, rounding=rounding)(real(y)) if quantization else y


def applied(op: Operator, inputs: Sequence[Any]) -> Any:
    """A plain operator on graph values of which some are quantized: it sees their real values."""
    y = op(*(real(x) if isinstance(x, Value) else x for x in inputs))
    if not isinstance(y, Value):
        return y
    if is_float(y.dtype):
        return y if (moved := _stored(y, _DEEPEST)) is None else moved
    return quantized(y, y.dtype, None)


class _Folder:
    def __init__(self, dtype: str, output: Quantization | None, rounding: Rounding) -> None:
        self.dtype, self.output, self.rounding = dtype, output, rounding

    def folded(self, y: Value, depth: int, low: float = -math.inf, high: float = math.inf) -> Value | None:
        """`y`, clipped and rounded by a quantized node."""
        node, is_clipped = y.node, (low, high) != (-math.inf, math.inf)
        if node is None or len(node.outputs) > 1 or node.op.graphs or node.op.measures or not depth:
            return None
        if (x := _stored(y, _DEEPEST)) is not None:
            if is_clipped or not self.output:
                return None
            is_same = (x.dtype, x.type.quantization) == (self.dtype, self.output)
            return x if is_same else self._node(Identity(), [x], [node], low, high)
        if self.output and self.output.axis is None:
            if node.op.view and may_keep(node.op):
                x = self.folded(node.inputs[0], depth - 1, low, high)
                return None if x is None else _moved(node, [x])
            if type(node.op) in (Relu, Clip) and not is_clipped:
                ends = (node.op.low, node.op.high) if isinstance(node.op, Clip) else (0, math.inf)
                if ends[0] <= ends[1] and (x := self.folded(node.inputs[0], depth - 1, *ends)) is not None:
                    return x
        if is_float(y.dtype) if self.output else forms_of(node.op):
            op, operands, parts = _operation(node)
            if (inputs := _all_stored(operands, _DEEPEST)) is not None:
                return self._node(op, inputs, parts, low, high)
        return None

    def _node(self, op: Operator, inputs: list[Value], parts: list[Node], low: float, high: float) -> Value:
        given = tuple(x.type.quantization for x in inputs)
        wrapper = Quantized(
            op=op, inputs=given, dtype=self.dtype, output=self.output, rounding=self.rounding, low=low, high=high
        )
        with originating(*(origin for part in parts for origin in part.origins)):
            return wrapper(*inputs)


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
    op = Quantized(op=node.op, inputs=tuple(x.type.quantization for x in inputs), dtype=inputs[0].dtype, output=output)
    if node.op.view and not node.op.symbols and inputs[0].data is not None:
        return relabelled(constant(evaluated(op.compose, inputs[0].data)), output)
    with originating(*node.origins):
        return op(*inputs)
