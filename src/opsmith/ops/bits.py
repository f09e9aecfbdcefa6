"""Work on the bits of elements."""

import numpy as np

from opsmith import lang
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.types import BOOL, INTEGERS, STORABLE, Array, TensorType, bit_width
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise


class Bitwise(Elementwise, register=False):
    dtypes = INTEGERS
    cheap = True


class BitwiseAnd(Bitwise):
    """The bits that are set in both."""

    source_names = {"onnx": "BitwiseAnd"}

    def reference(self, a: Array, b: Array) -> Array:
        return a & b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a & b


class BitwiseOr(Bitwise):
    """The bits that are set in either."""

    source_names = {"onnx": "BitwiseOr"}

    def reference(self, a: Array, b: Array) -> Array:
        return a | b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a | b


class BitwiseXor(Bitwise):
    """The bits that differ."""

    source_names = {"onnx": "BitwiseXor"}

    def reference(self, a: Array, b: Array) -> Array:
        return a ^ b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a ^ b


class BitwiseNot(Bitwise):
    """Every bit flipped."""

    source_names = {"onnx": "BitwiseNot"}

    def reference(self, x: Array) -> Array:
        return ~x

    def formula(self, x: Traced) -> Traced:
        return ~x


class LeftShift(Bitwise):
    """x << count. A negative count, or one past the width, leaves 0."""

    def reference(self, x: Array, count: Array) -> Array:
        return np.left_shift(x, count)

    def formula(self, x: Traced, count: Traced) -> Traced:
        return lang.where(_is_within_width(count), x << count, 0)


class RightShift(Bitwise):
    """x >> count, keeping the sign. A negative count, or one past the width, leaves only the sign."""

    def reference(self, x: Array, count: Array) -> Array:
        return np.right_shift(x, count)

    def formula(self, x: Traced, count: Traced) -> Traced:
        return lang.where(_is_within_width(count), x >> count, x >> bit_width(x.dtype) - 1 >> 1)


class BitCast(Bitwise):
    """The same bits as another element type of the same width."""

    dtype: str

    dtypes = STORABLE
    examples = [Example(("m", "n"), dtype=name) for name in ("int32", "uint64", "int16", "uint8")]
    examples += [Example(("n",), dtype=name) for name in ("float6_e2m3fn", "int4", "uint2")]
    quantizes = "exact"

    def infer(self, x: TensorType) -> TensorType:
        y = TensorType(self.dtype, x.shape)
        if y.dtype.name not in STORABLE or bit_width(x.dtype) != bit_width(y.dtype):
            raise Error(f"the bits of {x} cannot be taken for {self.dtype}")
        return y

    def reference(self, x: Array) -> Array:
        return x.view(np.uint8) != 0 if self.dtype == "bool" else x.view(self.dtype)

    def formula(self, x: Traced) -> Traced:
        x = x.astype(np.uint8) if x.dtype == BOOL else x
        return x.view(np.uint8) != 0 if self.dtype == "bool" else x.view(self.dtype)


def _is_within_width(count: Traced) -> Traced:
    return (count >= 0) & (count < bit_width(count.dtype))
