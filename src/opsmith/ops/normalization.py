"""Normalisation by stored or measured statistics."""

import numpy as np

from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, common_dtype, normalize_axes, widened
from opsmith.ops.functions import Rsqrt
from opsmith.ops.reduce import Mean
from opsmith.ops.views import Reshape


class BatchNorm(Operator):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for every position along `axis`."""

    axis: int = -1
    epsilon: float = 1e-5

    examples = [Example(("m", "n"), *[("n",)] * 4), Example((2, "c", "n"), *[("c",)] * 4, axis=1, epsilon=1e-3)]

    def infer(self, x: TensorType, *statistics: TensorType) -> TensorType:
        common_dtype(x, *statistics)
        for vector in statistics:
            complaint = f"{x} needs one statistic for each position along axis {self.axis}, but got {vector}"
            if vector.rank != 1:
                raise Error(complaint)
            conditions.require_equal(x.shape[x.axis(self.axis)], vector.shape[0], complaint)
        return x

    def reference(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
        last = np.moveaxis(widened(x), self.axis, -1)
        return np.moveaxis((last - mean) / np.sqrt(widened(variance) + self.epsilon) * scale + bias, -1, self.axis)

    def compose(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
        along = Reshape(shape=replaced((1,) * x.rank, x.type.axis(self.axis), scale.shape[0]))
        factor = scale * Rsqrt()(variance + self.epsilon)
        return x * along(factor) + along(bias - mean * factor)


class Standardize(Operator):
    """Zero mean and unit variance over `axes`: the core of layer, instance and group normalisation."""

    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5

    examples = [Example(("m", "n")), Example(("m", 3, "n"), axes=(0, 1), epsilon=1e-3)]

    def infer(self, x: TensorType) -> TensorType:
        normalize_axes(self.axes, x.rank)
        return x

    def reference(self, x: Array) -> Array:
        mean = Mean(axes=self.axes, keepdims=True).reference
        centred = x - mean(x)
        return centred / np.sqrt(mean(centred * centred) + self.epsilon)

    def compose(self, x: Value) -> Value:
        mean = Mean(axes=self.axes, keepdims=True)
        centred = x - mean(x)
        return centred * Rsqrt()(mean(centred * centred) + self.epsilon)
