"""Reductions."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import (
    ALL_DTYPES,
    BOOL,
    INT64,
    NUMBERS,
    Array,
    DType,
    TensorType,
    is_float,
    normalize_axes,
    widened,
)
from opsmith.lang import Traced
from opsmith.lang.loops import Row

Element = Callable[[lang.Place], Traced]


def extreme(dtype: DType, *, highest: bool) -> float:
    """The highest or lowest value of a type."""
    if dtype == BOOL:
        return highest
    if is_float(dtype):
        return math.inf if highest else -math.inf
    return int(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)


class Reduction(Operator, register=False):
    """Reduces `axes`, or all of them. A subclass gives `reference`, and `reduce` for one row."""

    axes: tuple[int, ...] | None = None
    keepdims: bool = False

    dtypes = NUMBERS
    takes_epilogue = True
    examples = [
        Example(("m", "n"), axes=(-1,), keepdims=True),
        Example(("m", 3, "n"), axes=(0, 1)),
        Example(("m", "n")),
    ]

    reduce: ClassVar[Callable[..., Traced]]

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axes is None else normalize_axes(self.axes, rank)

    def infer(self, x: TensorType) -> TensorType:
        axes = self.reduced_axes(x.rank)
        return x.with_shape(
            1 if a in axes else size for a, size in enumerate(x.shape) if self.keepdims or a not in axes
        )

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axes = self.reduced_axes(x.rank)
        if not self.keepdims:
            y = y.grouped(*(int(axis not in axes) for axis in range(x.rank)))
        for row in lang.rows(x, axes, together=True):
            result = self.reduce(row, x.__getitem__, x.dtype)
            with row.once():
                y[row.first] = result

    def permuted(self, order: tuple[int, ...]) -> Self | None:
        return self.replace(axes=[order[axis] for axis in self.reduced_axes(len(order))]) if self.keepdims else None

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size


class Sum(Reduction):
    """The sum; 0 for no elements."""

    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        return x.sum(self.axes, np.float64 if is_float(x.dtype) else x.dtype, keepdims=self.keepdims)

    def reduce(self, row: Row, element: Element, dtype: DType) -> Traced:
        return row.fold(operator.add, lang.constant(0, dtype), element)


class Mean(Reduction):
    """The mean. For integers it rounds towards zero."""

    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        count = math.prod(x.shape[axis] for axis in self.reduced_axes(x.ndim))
        if is_float(x.dtype):
            return np.divide(x.sum(self.axes, np.float64, keepdims=self.keepdims), count)
        total = np.sum(x, self.axes, INT64, keepdims=self.keepdims)
        return (total - np.fmod(total, count)) // np.int64(count)

    def reduce(self, row: Row, element: Element, dtype: DType) -> Traced:
        wide = dtype if is_float(dtype) else INT64
        total = row.fold(operator.add, lang.constant(0, wide), lambda place: element(place).astype(wide))
        count = lang.index(dims.product(row.shape[axis] for axis in row.axes))
        return lang.quotient(total, count.astype(wide)).astype(dtype)

    def keeps_gains(self, x: TensorType) -> bool:
        return x.rank - 1 not in self.reduced_axes(x.rank)


class Prod(Reduction):
    """The product; 1 for no elements."""

    folds_dims = True
    quantizes = "float"

    def reference(self, x: Array) -> Array:
        return np.prod(widened(x), self.axes, keepdims=self.keepdims)

    def reduce(self, row: Row, element: Element, dtype: DType) -> Traced:
        return row.fold(operator.mul, lang.constant(1, dtype), element)


class Max(Reduction):
    """The largest element; NaN if any is, and the type's lowest value for none."""

    dtypes = ALL_DTYPES
    quantizes = "keep"

    def reference(self, x: Array) -> Array:
        return np.max(x, self.axes, keepdims=self.keepdims, initial=extreme(x.dtype, highest=False))

    def reduce(self, row: Row, element: Element, dtype: DType) -> Traced:
        combine = operator.or_ if dtype == BOOL else lang.maximum
        return row.fold(combine, lang.constant(extreme(dtype, highest=False), dtype), element)


class Min(Reduction):
    """The smallest element; NaN if any is, and the type's highest value for none."""

    dtypes = ALL_DTYPES
    quantizes = "keep"

    def reference(self, x: Array) -> Array:
        return np.min(x, self.axes, keepdims=self.keepdims, initial=extreme(x.dtype, highest=True))

    def reduce(self, row: Row, element: Element, dtype: DType) -> Traced:
        combine = operator.and_ if dtype == BOOL else lang.minimum
        return row.fold(combine, lang.constant(extreme(dtype, highest=True), dtype), element)


class ArgExtreme(Operator, register=False):
    """Where along `axis` an extreme lies: its first position, or its last. NaN counts as the extreme."""

    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    dtypes = NUMBERS
    takes_epilogue = True
    examples = [Example(("m", "n")), Example(("m", "n"), axis=-1, keepdims=False, select_last_index=True)]

    find: ClassVar[Any]
    extreme: ClassVar[type[Reduction]]

    def infer(self, x: TensorType) -> TensorType:
        conditions.require_at_least(x.shape[x.axis(self.axis)], 1, f"axis {self.axis} of {x} is empty")
        return TensorType(INT64, self.extreme(axes=(self.axis,), keepdims=self.keepdims).infer(x).shape)

    def reference(self, x: Array) -> Array:
        if self.select_last_index:
            return x.shape[self.axis] - 1 - self.find(np.flip(x, self.axis), self.axis, keepdims=self.keepdims)
        return self.find(x, self.axis, keepdims=self.keepdims)

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axis = self.axis % x.rank
        if not self.keepdims:
            y = y.grouped(*(int(other != axis) for other in range(x.rank)))
        nowhere = lang.constant(extreme(INT64, highest=not self.select_last_index), INT64)
        for row in lang.rows(x, [axis], together=True):
            best = self.extreme().reduce(row, x.__getitem__, x.dtype)

            def position(place: lang.Place, best: Traced = best) -> Traced:
                value = x[place]
                return lang.where((value == best) | (value != value), place[axis].astype(INT64), nowhere)

            found = row.fold(lang.maximum if self.select_last_index else lang.minimum, nowhere, position)
            with row.once():
                y[row.first] = found

    def permuted(self, order: tuple[int, ...]) -> Self | None:
        return self.replace(axis=order[self.axis]) if self.keepdims else None


class ArgMax(ArgExtreme, name="argmax"):
    """The position of the largest element along one axis."""

    source_names = {"onnx": "ArgMax"}
    find = staticmethod(np.argmax)
    extreme = Max


class ArgMin(ArgExtreme, name="argmin"):
    """The position of the smallest element along one axis."""

    source_names = {"onnx": "ArgMin"}
    find = staticmethod(np.argmin)
    extreme = Min
