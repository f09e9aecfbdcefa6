"""Reading a tensor at positions that another tensor gives."""

import functools
import itertools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Self, TypeVar

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.layout import replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT32, INT64, STORABLE, Array, TensorType, is_float, normalize_axes, widened
from opsmith.ops.indices import (
    element_key,
    in_range,
    position,
    require_aligned,
    require_indices,
    row_key,
    row_length,
    row_position,
)

T = TypeVar("T")


class _Lookup(Operator, register=False):
    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return {0: outputs[0].size}


class Gather(_Lookup):
    """Replace one axis by the entries that `indices` name. Negative indices count from the end."""

    axis: int = 0

    dtypes = STORABLE
    takes_epilogue = True
    examples = [
        Example(("m", "n"), np.array([[0, -1], [2, 1]])),
        Example(("m", "n"), np.array([1, -2, 0], np.int32), axis=1),
    ]
    quantizes = "keep"
    weight_axes = {0: 0}

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        axis = x.axis(self.axis)
        require_indices(indices)
        return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def reference(self, x: Array, indices: Array) -> Array:
        return np.take(x, in_range(indices, x.shape[self.axis]), self.axis)

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer) -> None:
        axis = self.axis % x.rank
        end = axis + indices.rank
        _look_up(y, x, range(axis, end), range(axis, end), lambda at: [position(indices[at[axis:end]], x, axis)])


class GatherElements(_Lookup):
    """For each index, the element at the index's own position, but with the index along `axis`."""

    axis: int = 0

    dtypes = STORABLE
    source_names = {"onnx": "GatherElements"}
    takes_epilogue = True
    examples = [
        Example((300, "n"), TensorType(INT64, ("m", "n"))),
        Example(("m", "n"), np.array([[1, -2, 0], [0, 0, -1]], np.int32), axis=-1),
    ]
    quantizes = "keep"

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_aligned(x, indices, self.axis)
        return x.with_shape(indices.shape)

    def reference(self, x: Array, indices: Array) -> Array:
        return x[element_key(x, indices, self.axis)]

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer) -> None:
        axis = self.axis % x.rank
        varying = [other for other in range(x.rank) if other == axis or indices.stride(other) != 0]
        _look_up(y, x, range(axis, axis + 1), varying, lambda at: [position(indices[at], x, axis)])


class GatherND(_Lookup, name="gather_nd"):
    """What lies at each row of `indices`: a position on the axes of `x` after the batch axes, which both share."""

    batch_dims: int = 0

    dtypes = STORABLE
    source_names = {"onnx": "GatherND"}
    takes_epilogue = True
    examples = [
        Example(("m", 3, "n"), np.array([[0, -1], [1, 2], [-2, 0]])),
        Example(("m", 300), TensorType(INT32, ("m", "n", 1)), batch_dims=1),
    ]
    quantizes = "keep"

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        batch = self.batch_dims
        if not 0 <= batch < min(x.rank, indices.rank):
            raise Error(f"{x} and {indices} must have more axes than batch_dims, which is {batch}")
        for sizes in zip(x.shape[:batch], indices.shape, strict=False):
            conditions.require_equal(*sizes, f"{x} and {indices} must agree on the batch axes")
        return x.with_shape((*indices.shape[:-1], *x.shape[batch + row_length(indices, x.rank - batch) :]))

    def reference(self, x: Array, indices: Array) -> Array:
        batches = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        found = x[(*batches, *row_key(x.shape[self.batch_dims :], indices))]
        return np.broadcast_to(found, indices.shape[:-1] + x.shape[self.batch_dims + indices.shape[-1] :])

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer) -> None:
        batch, end = self.batch_dims, indices.rank - 1
        _look_up(y, x, range(batch, end), range(end), lambda at: row_position(indices.at(*at[:end]), x, batch))


def _look_up(
    y: lang.Buffer,
    x: lang.Buffer,
    axes: range,
    varying: Container[int],
    find: Callable[[lang.Place], Sequence[lang.Index]],
) -> None:
    """Fill each place of `y` from the same place of `x`, but with `find(place)`, which depends only on the `varying`
    axes, in place of `axes`."""

    def element(place: lang.Place, found: Sequence[lang.Index]) -> lang.Traced:
        return x[(*place[: axes.start], *found, *place[axes.stop :])]

    along = lang.vector_axis(y)
    if along in varying or not y.rank:
        for place in lang.elements(y.shape, along):
            y[place] = lang.lanewise(place, varying, lambda lane: element(lane, find(lane)))
        return
    length = 256 * lang.target().lanes
    for *outer, piece in lang.grid(*y.shape[:along], *y.shape[along + 1 :], dims.ceil_divide(y.shape[along], length)):
        found = find((*outer[:along], 0, *outer[along:]))
        for span in lang.spans(y.shape[along], part=(piece, length)):
            place = (*outer[:along], span, *outer[along:])
            y[place] = element(place, found)


class Resample(Operator):
    """Weighted sums of entries, along each of `axes`.

    After `x` comes a table of int64 positions for each axis, shaped (taps, new size); positions past an end read that
    end. Tables of weights, of the same shapes, may follow; without them there is one tap, which is copied.
    """

    axes: tuple[int, ...]

    dtypes = STORABLE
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
