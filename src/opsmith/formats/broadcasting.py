"""Broadcasting where a free size may turn out to be 1.

An operator takes two sizes that are spelt differently to be equal, and only a constant 1 stretches. In a file, any 1
does. So a size that is given from outside, or measured, is made to stretch first. One that is derived, such as a
convolution's output, is not: it would cost the kernels their constant strides for a case that nobody means.
"""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.graph import Value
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
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # type: ignore[arg-type]

    def view(self, x: Layout) -> Layout:
        axes = zip(x.shape, self.shape, x.strides, strict=True)
        strides = [stride if own == size else stride * _is_not_one(own) for own, size, stride in axes]
        return Layout(self.shape, tuple(strides), x.offset)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(shape=[self.shape[order.index(axis)] for axis in range(len(order))])


def common_shape(*shapes: Shape) -> Shape:
    """What these broadcast to."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _common(result[axis], size)
    return tuple(result)


def stretched(x: Value, shape: Sequence[Dim]) -> Value:
    """`x`, ready to broadcast to `shape`."""
    pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    wanted = tuple(size if _may_stretch(own, size) else own for own, size in pairs)
    return x if wanted == x.shape else Stretch(shape=wanted)(x)


def aligned(values: Sequence[Value], own_axes: int = 0) -> list[Value]:
    """Values that are ready to broadcast against each other, apart from each one's last `own_axes`."""
    ends = [max(x.rank - own_axes, 0) for x in values]
    shape = common_shape(*(x.shape[:end] for x, end in zip(values, ends, strict=True)))
    return [stretched(x, (*shape, *x.shape[end:])) for x, end in zip(values, ends, strict=True)]


def _common(a: Dim, b: Dim) -> Dim:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    first, second = dims.broadcast_symbols(a), dims.broadcast_symbols(b)
    if first and second:
        return functools.reduce(dims.unless_one, map(dims.symbol, sorted(first | second)))  # type: ignore[arg-type]
    if dims.symbols(a) & dims.symbols(b):  # one is made from the other, so they are meant to be equal
        return b if second else a
    return b if first or isinstance(b, int) else a


def _may_stretch(own: Dim, size: Dim) -> bool:
    given = dims.broadcast_symbols(own)
    return (
        own != size and bool(given) and (given.isdisjoint(dims.symbols(size)) or given < dims.broadcast_symbols(size))
    )


def _is_not_one(size: Dim) -> Dim:
    return dims.minimum(dims.maximum(size - 1, 1 - size), 1)
