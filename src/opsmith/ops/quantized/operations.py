"""Operations that are several operators in floats, but on quantized tensors are one, which rounds in its own way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import NUMBERS, Array, TensorType
from opsmith.ops.arithmetic import Add, Maximum
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.functions import Sqrt
from opsmith.ops.matmul import MatMul
from opsmith.ops.reduce import Sum
from opsmith.ops.softmax import Softmax


class Identity(Elementwise, register=False):
    """What is left of a change from one quantization to another."""

    cheap = True

    def reference(self, x: Any) -> Any:
        return x

    formula = reference


class SquaredDifference(Elementwise, register=False):
    """(a - b)^2."""

    dtypes = NUMBERS
    cheap = True

    def reference(self, a: Any, b: Any) -> Any:
        return (a - b) * (a - b)

    formula = reference


class Affine(Operator, register=False):
    """a @ b + bias."""

    quantizes = "product"
    weight_axes = {1: -1}

    def infer(self, a: TensorType, b: TensorType, bias: TensorType) -> TensorType:
        return Add().infer(MatMul().infer(a, b), bias)

    def reference(self, a: Any, b: Any, bias: Any) -> Any:
        return a @ b + bias

    compose = reference

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return MatMul().flops(inputs, outputs)


class FullyConnected(Operator, register=False):
    """x @ weight.T + bias."""

    quantizes = "product"
    weight_axes = {1: 0}

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        if weight.rank != 2 or (bias is not None and bias != weight.with_shape(weight.shape[:1])):
            raise Error(f"the weight must be a matrix, with one bias for each row, but they are {weight} and {bias}")
        return MatMul().infer(x, weight.with_shape(weight.shape[::-1]))

    def reference(self, x: Any, weight: Any, bias: Any = None) -> Any:
        return x @ weight.T if bias is None else x @ weight.T + bias

    compose = reference

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return MatMul().flops(inputs, outputs)


class L2Normalize(Operator, register=False):
    """x over its Euclidean length along one axis, or over `epsilon` if that is more."""

    axis: int = -1
    epsilon: float = 1e-6

    fixed_range = (-1, 1)

    def infer(self, x: TensorType) -> TensorType:
        x.axis(self.axis)
        return x

    def reference(self, x: Array) -> Array:
        return x / np.maximum(np.sqrt(np.sum(x * x, self.axis, keepdims=True)), self.epsilon)

    def compose(self, x: Value) -> Value:
        return x / Maximum()(Sqrt()(Sum(axes=(self.axis,), keepdims=True)(x * x)), self.epsilon)


class TemperedSoftmax(Operator, register=False):
    """softmax(beta * x)."""

    axis: int = -1
    beta: float = 1.0

    fixed_range = (0, 1)

    def infer(self, x: TensorType) -> TensorType:
        return Softmax(axis=self.axis).infer(x)

    def reference(self, x: Array) -> Array:
        return Softmax(axis=self.axis).reference(x * self.beta)

    def compose(self, x: Value) -> Value:
        return Softmax(axis=self.axis)(x if self.beta == 1 else x * self.beta)
