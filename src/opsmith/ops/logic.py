"""Comparisons, Boolean operators and selection."""

import numpy as np

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.example import Example
from opsmith.ir.types import ALL_DTYPES, BOOL, NUMBERS, Array, TensorType, common_dtype
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise


class Comparison(Elementwise, register=False):
    dtypes = NUMBERS
    cheap = True

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(BOOL, super().infer(a, b).shape)


class Equal(Comparison):
    """a == b."""

    source_names = {"onnx": "Equal"}
    dtypes = ALL_DTYPES

    def reference(self, a: Array, b: Array) -> Array:
        return np.equal(a, b)

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a == b


class Less(Comparison):
    """a < b."""

    source_names = {"onnx": "Less"}

    def reference(self, a: Array, b: Array) -> Array:
        return a < b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a < b


class LessOrEqual(Comparison):
    """a <= b."""

    source_names = {"onnx": "LessOrEqual"}

    def reference(self, a: Array, b: Array) -> Array:
        return a <= b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a <= b


class Greater(Comparison):
    """a > b."""

    source_names = {"onnx": "Greater"}

    def reference(self, a: Array, b: Array) -> Array:
        return a > b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a > b


class GreaterOrEqual(Comparison):
    """a >= b."""

    source_names = {"onnx": "GreaterOrEqual"}

    def reference(self, a: Array, b: Array) -> Array:
        return a >= b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a >= b


class Logical(Elementwise, register=False):
    dtypes = ("bool",)
    cheap = True


class LogicalAnd(Logical):
    """a and b."""

    source_names = {"onnx": "And"}

    def reference(self, a: Array, b: Array) -> Array:
        return a & b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a & b


class LogicalOr(Logical):
    """a or b."""

    source_names = {"onnx": "Or"}

    def reference(self, a: Array, b: Array) -> Array:
        return a | b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a | b


class LogicalXor(Logical):
    """a or b, but not both."""

    source_names = {"onnx": "Xor"}

    def reference(self, a: Array, b: Array) -> Array:
        return a ^ b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a ^ b


class LogicalNot(Logical):
    """not x."""

    source_names = {"onnx": "Not"}

    def reference(self, x: Array) -> Array:
        return ~x

    def formula(self, x: Traced) -> Traced:
        return ~x


class Where(Logical):
    """a where the condition holds, b elsewhere."""

    source_names = {"onnx": "Where"}
    examples = [
        Example(("m", "n"), TensorType("float32", ("n",)), TensorType("float32", ("m", 1))),
        Example(("n",), TensorType("int64", ()), TensorType("int64", ("m", "n"))),
    ]

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(common_dtype(a, b), conditions.broadcast(condition.shape, a.shape, b.shape))

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def formula(self, condition: Traced, a: Traced, b: Traced) -> Traced:
        return lang.where(condition, a, b)
