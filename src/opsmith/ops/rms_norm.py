"""Normalisation by the root mean square."""

import numpy as np

from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, common_dtype, widened
from opsmith.ops.functions import Rsqrt
from opsmith.ops.reduce import Mean


class RMSNorm(Operator):
    """Scale each row of the last axis by the inverse of its root mean square, and then by `weight`."""

    epsilon: float = 1e-5

    examples = [Example((3, "n"), ("n",)), Example(("batch", 2, 17), (17,), epsilon=0.1)]

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        common_dtype(x, weight)
        complaint = f"{x} needs one weight for each position along its last axis, but got {weight}"
        if not x.rank or weight.rank != 1:
            raise Error(complaint)
        conditions.require_equal(x.shape[-1], weight.shape[0], complaint)
        return x

    def reference(self, x: Array, weight: Array) -> Array:
        x = widened(x)
        return x / np.sqrt(np.sum(x * x, -1, keepdims=True) / x.shape[-1] + self.epsilon) * weight

    def compose(self, x: Value, weight: Value) -> Value:
        return x * Rsqrt()(Mean(axes=(-1,), keepdims=True)(x * x) + self.epsilon) * weight
