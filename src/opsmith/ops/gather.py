"""Reading a tensor at positions that another tensor gives."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.layout import replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, INT32, INT64, Array, TensorType, is_float, normalize_axes, widened

OUT_OF_RANGE = "an index is out of range"
T = TypeVar("T")


class Gather(Operator):
    """Replace one axis by the entries that `indices` name. Negative indices count from the end."""

    axis: int = 0

    dtypes = ALL_DTYPES
    takes_epilogue = True
    examples = [
        Example(("m", "n"), np.array([[0, -1], [2, 1]])),
        Example(("m", "n"), np.array([1, -2, 0], np.int32), axis=1),
    ]

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        axis = x.axis(self.axis)
        if indices.dtype not in (INT32, INT64):
            raise Error(f"indices must be int32 or int64, not {indices}")
        return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def reference(self, x: Array, indices: Array) -> Array:
        size = x.shape[self.axis]
        if (wrong := indices[(indices < -size) | (indices >= size)]).size:
            raise Error(f"{OUT_OF_RANGE}: {wrong[0]}, for an axis of size {size}")
        return np.take(x, indices, self.axis)

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer) -> None:
        axis = self.axis % x.rank
        end, size = axis + indices.rank, x.shape[axis]

        def element(place: lang.Place) -> lang.Traced:
            given = lang.index(indices[place[axis:end]])
            position = lang.index(lang.where(given < 0, (given + size).value(), given.value()))
            lang.check(
                position.within(size), f"{OUT_OF_RANGE} for axis {axis}" + f", of size {size}" * isinstance(size, int)
            )
            return x[(*place[:axis], position, *place[end:])]

        for place in lang.elements(y.shape, lang.vector_axis(y)):
            y[place] = lang.lanewise(place, range(axis, end), element)


class Resample(Operator):
    """Weighted sums of entries, along each of `axes`.

    After `x` comes a table of int64 positions for each axis, shaped (taps, new size); positions past an end read that
    end. Tables of weights, of the same shapes, may follow; without them there is one tap, which is copied.
    """

    axes: tuple[int, ...]

    dtypes = ALL_DTYPES
    takes_epilogue = True
    examples = [
        Example(("m", "n"), np.array([[0, 2, -1, 99]]), axes=(0,)),
        Example(("m", "n"), TensorType(INT64, (2, "k")), (2, "k"), axes=(1,)),
    ]

    def infer(self, x: TensorType, *tables: TensorType) -> TensorType:
        axes, shape = normalize_axes(self.axes, x.rank), x.shape
        positions, weights = self._split(tables)
        well_formed = len(positions) == len(axes) and all(
            table.dtype == INT64 and table.rank == 2 and table.shape[0] in (range(1, 9) if weights else (1,))
            for table in positions
        )
        if not well_formed or (weights and list(weights) != [x.with_shape(table.shape) for table in positions]):
            raise Error(f"{x} cannot be resampled along {list(axes)} by tables {', '.join(map(str, tables))}")
        if weights and not is_float(x.dtype):
            raise Error(f"resampling with weights takes floats, not {x}")
        for axis, table in zip(axes, positions, strict=True):
            conditions.require_at_least(x.shape[axis], dims.minimum(table.shape[1], 1), f"axis {axis} of {x} is empty")
            shape = replaced(shape, axis, table.shape[1])
        return x.with_shape(shape)

    def reference(self, x: Array, *tables: Array) -> Array:
        for axis, positions, weights in itertools.zip_longest(self.axes, *self._split(tables)):
            taps = [np.take(x, row, axis, mode="clip") for row in positions]
            if weights is not None:
                shape = replaced((1,) * x.ndim, axis % x.ndim, -1)
                taps = [widened(tap) * row.reshape(shape) for tap, row in zip(taps, weights, strict=True)]
            x = functools.reduce(operator.add, taps)
        return x

    def kernel(self, y: lang.Buffer, x: lang.Buffer, *tables: lang.Buffer) -> None:
        axes = [axis % x.rank for axis in self.axes]
        positions, weights = self._split(tables)

        def element(place: lang.Place, level: int = len(axes) - 1) -> lang.Traced:
            if level < 0:
                return x[place]
            axis, total = axes[level], None
            for tap in range(dims.typical(positions[level].shape[0])):
                source = lang.index(positions[level][tap, place[axis]]).max(0).min(x.shape[axis] - 1)
                value = element((*place[:axis], source, *place[axis + 1 :]), level - 1)
                if not weights:
                    return value
                weight = weights[level][tap, place[axis]]
                total = value * weight if total is None else lang.fma(value, weight, total)
            assert total is not None
            return total

        for place in lang.elements(y.shape, lang.vector_axis(y)):
            y[place] = lang.lanewise(place, axes, element)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axes=[order[axis] for axis in self.axes])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        weights = self._split(inputs[1:])[1]
        return 2 * outputs[0].size * dims.product(table.shape[0] for table in weights) if weights else 0

    def _split(self, tables: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        return tables[: len(self.axes)], tables[len(self.axes) :]
