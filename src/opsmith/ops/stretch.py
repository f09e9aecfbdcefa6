"""Broadcasting of a free size that may turn out to be 1. Readers put it where their format allows that."""

from typing import Self

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType


class Stretch(Operator, register=False):
    """The input at `shape`, where each of its sizes is that size already, or 1."""

    shape: tuple[Dim, ...]

    dtypes = STORABLE

    def infer(self, x: TensorType) -> TensorType:
        for own, size in zip(x.shape, self.shape, strict=True):
            if own != size:
                complaint = f"the shape {dims.show(x.shape)} does not broadcast to {dims.show(self.shape)}"
                conditions.require_equal(dims.unless_one(own, size), size, complaint)
                conditions.require_at_least(size, 0, complaint)
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # type: ignore[arg-type]

    def view(self, x: Layout) -> Layout:
        axes = zip(x.shape, self.shape, x.strides, strict=True)
        strides = [stride if own == size else stride * _is_not_one(own) for own, size, stride in axes]
        return Layout(self.shape, tuple(strides), x.offset)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(shape=[self.shape[order.index(axis)] for axis in range(len(order))])


def _is_not_one(size: Dim) -> Dim:
    return dims.minimum(dims.maximum(size - 1, 1 - size), 1)
