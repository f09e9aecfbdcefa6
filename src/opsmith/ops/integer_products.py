"""Products of 8- and 16-bit integers, each taken from its zero point. Sums are exact, or wrap as their type does."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opsmith.ir import conditions
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, common_dtype
from opsmith.ops.arithmetic import Cast
from opsmith.ops.conv import Conv, Convolution
from opsmith.ops.matmul import MatMul

OPERANDS = ("int8", "uint8", "int16")


def _example(dtypes: tuple[str, str], *shapes: tuple[int | str, ...], **attributes: Any) -> Example:
    """The shapes are those of the two operands, of their zero points, and perhaps of a bias."""
    return Example(*map(TensorType, (*dtypes, *dtypes, "int32"), shapes), **attributes)


def _depthwise_example(weight_zero: int) -> Example:
    x, weight, x_zero = (TensorType("int8", shape) for shape in (("b", 4, 11, 6), (6, 2, 3, 1), ()))
    return Example(x, weight, x_zero, np.array(weight_zero, np.int8), groups=6)


class IntegerConv(Convolution):
    """`conv` of x - x_zero by weight - weight_zero, summed in `dtype`, which is also the type of the bias.

    `x_zero` is a scalar, and is what the padding holds. `weight_zero` is a scalar, or has one value for each output.
    """

    dtype: Literal["int32", "int64"] = "int32"

    dtypes = OPERANDS
    examples = [
        _example(("int8", "int8"), ("b", "h", "w", 13), (19, 3, 2, 13), (), (), (19,), strides=(1, 2)),
        _example(("uint8", "uint8"), ("b", "w", 19), (19, 3, 1), (), (19,), groups=19, pads=((2, 2),)),
        _example(("int16", "int8"), (1, "h", 9, 6), (4, 3, 3, 3), (), (), groups=2, dtype="int64"),
        _example(("int8", "uint8"), ("b", 8, 7, 32), (33, 3, 3, 32), (), (33,), (33,), pads=((1, 1), (1, 0))),
        *map(_depthwise_example, (0, 127)),  # less the first, every weight still fits int8
    ]

    def infer(
        self,
        x: TensorType,
        weight: TensorType,
        x_zero: TensorType,
        weight_zero: TensorType,
        bias: TensorType | None = None,
    ) -> TensorType:
        _require_operand(x, x_zero, ())
        _require_operand(weight, weight_zero, weight.shape[:1])
        return self.plain.infer(TensorType(self.dtype, x.shape), TensorType(self.dtype, weight.shape), bias)

    def reference(self, x: Array, weight: Array, x_zero: Array, weight_zero: Array, bias: Array | None = None) -> Array:
        weight_zero = weight_zero.reshape(-1, *[1] * (weight.ndim - 1))
        return _summed(self.plain.reference(_centred(x, x_zero), _centred(weight, weight_zero)), bias)

    def compose(self, x: Value, weight: Value, x_zero: Value, weight_zero: Value, bias: Value | None = None) -> Value:
        wide, weight_zero = Cast(dtype="float64"), weight_zero.reshape(-1, *[1] * (weight.rank - 1))
        total = self.plain(wide(x) - wide(x_zero), wide(weight) - wide(weight_zero))
        y: Value = Cast(dtype=self.dtype)(Cast(dtype="int64")(total))
        return y if bias is None else y + bias

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.plain.flops(inputs, outputs)

    @property
    def plain(self) -> Conv:
        return Conv(groups=self.groups, strides=self.strides, dilations=self.dilations, pads=self.pads)


class IntegerMatMul(Operator, name="integer_matmul"):
    """(a - a_zero) @ (b - b_zero), summed in `dtype`, plus a bias of that type for each column.

    The zero points broadcast to their operands. They may differ between the rows of `a` and the columns of `b`.
    """

    dtype: Literal["int32", "int64"] = "int32"

    dtypes = OPERANDS
    examples = [
        _example(("int8", "int8"), ("m", "k"), ("k", "n"), (), (), ("n",)),
        _example(("uint8", "uint8"), ("b", 1, "m", "k"), (2, "k", 5), ("m", 1), (5,)),
        _example(("int16", "int8"), ("k",), ("k", "n"), (), ("n",), dtype="int64"),
    ]

    def infer(
        self, a: TensorType, b: TensorType, a_zero: TensorType, b_zero: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        y = MatMul().infer(TensorType(self.dtype, a.shape), TensorType(self.dtype, b.shape))
        _require_operand(a, a_zero, (*a.shape[:-1], 1))
        _require_operand(b, b_zero, (*b.shape[:-2], 1, b.shape[-1]) if b.rank > 1 else (1,))
        if bias is not None:
            complaint = f"the bias must be {self.dtype}, with one value for each column of {b}, but is {bias}"
            if bias.dtype != y.dtype or bias.rank != 1 or b.rank < 2:
                raise Error(complaint)
            conditions.require_equal(bias.shape[0], b.shape[-1], complaint)
        return y

    def reference(self, a: Array, b: Array, a_zero: Array, b_zero: Array, bias: Array | None = None) -> Array:
        return _summed(_centred(a, a_zero) @ _centred(b, b_zero), bias)

    def compose(self, a: Value, b: Value, a_zero: Value, b_zero: Value, bias: Value | None = None) -> Value:
        wide = Cast(dtype=self.dtype)
        y: Value = (wide(a) - wide(a_zero)) @ (wide(b) - wide(b_zero))
        return y if bias is None else y + bias

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return MatMul().flops(inputs, outputs)


def _require_operand(x: TensorType, zero: TensorType, fullest: Shape) -> None:
    if common_dtype(x, zero).name not in OPERANDS:
        raise Error(f"the operands must be {', '.join(OPERANDS)}, but one is {x}")
    complaint = f"{zero} cannot be the zero point of {x}"
    if zero.rank > len(fullest):
        raise Error(complaint)
    for own, size in zip(zero.shape[::-1], fullest[::-1], strict=False):
        if own != 1:
            conditions.require_equal(own, size, complaint)


def _centred(x: Array, zero: Array) -> Array:
    """As doubles, which NumPy multiplies far faster than integers. They hold the sum of 2^21 products exactly."""
    return x.astype(np.float64) - zero


def _summed(total: Array, bias: Array | None) -> Array:
    total = np.asarray(total).astype(np.int64)
    return total if bias is None else total + bias
