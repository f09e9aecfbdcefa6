"""Pooling regions of interest to one size."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, Array, TensorType, common_dtype, widened
from opsmith.ops.indices import OUT_OF_RANGE, require_indices
from opsmith.ops.sample import clamped, with_dense_channels

_NO_IMAGE = f"{OUT_OF_RANGE} for the batch"
_TOO_LARGE = "a region is not finite, or is far larger than the image"
_MOST_SAMPLES = 1024


class RegionPool(Operator, register=False):
    """`x` is (batch, height, width, channels). Each of `regions` is (left, top, right, bottom), which `scale` turns
    into cells, and `images` says where in the batch it is. Each is cut into `shape` bins.

    A subclass pools one bin, in NumPy and in a kernel. What the two share takes `maths`, which is NumPy or `lang`.
    """

    shape: tuple[int, int]
    scale: float = 1.0

    takes_epilogue = True
    quantizes = "exact"

    def infer(self, x: TensorType, regions: TensorType, images: TensorType) -> TensorType:
        complaint = f"expected a batch of images, n rows of 4 and n indices, but got {x}, {regions} and {images}"
        if (x.rank, regions.rank, images.rank) != (4, 2, 1):
            raise Error(complaint)
        if min(self.shape) < 1:
            raise Error(f"a region cannot be cut into {dims.show(self.shape)} bins")
        require_indices(images)
        for sizes in zip(regions.shape, (images.shape[0], 4), strict=True):
            conditions.require_equal(*sizes, complaint)
        for size in x.shape[1:3]:
            conditions.require_at_least(size, 1, f"{x} has no cells to pool")
            conditions.require_at_least(2**24, size, f"{x} has more cells than coordinates can tell apart")
        return TensorType(common_dtype(x, regions), (regions.shape[0], *self.shape, x.shape[3]))

    def reference(self, x: Array, regions: Array, images: Array) -> Array:
        if ((images < 0) | (images >= len(x))).any():
            raise Error(_NO_IMAGE)
        x, regions = widened(x), widened(regions) * self.scale
        y = np.empty((len(regions), *self.shape, x.shape[3]), x.dtype)
        for number, row, column in np.ndindex(y.shape[:3]):
            left, top, right, bottom = regions[number]
            sides = [(top, bottom, row, self.shape[0]), (left, right, column, self.shape[1])]
            y[number, row, column] = self._bin_of_array(x[images[number]], sides)
        return y

    def kernel(self, y: lang.Buffer, x: lang.Buffer, regions: lang.Buffer, images: lang.Buffer) -> None:
        x = with_dense_channels(x)
        for number, row, column in lang.grid(*y.shape[:3]):
            image = lang.index(images[number])
            lang.check(image.within(x.shape[0]), _NO_IMAGE)
            left, top, right, bottom = (regions[number, side] * self.scale for side in range(4))
            sides = [
                (top, bottom, row.astype(x.dtype), self.shape[0]),
                (left, right, column.astype(x.dtype), self.shape[1]),
            ]
            for span in lang.spans(x.shape[3], 8 * lang.target().lanes):
                y[number, row, column, span] = self._bin_of_buffer(x.at(image), sides, span)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 32 * outputs[0].size  # it depends on the regions; this is for four samples

    def _bin_of_array(self, image: Array, sides: Sequence[Any]) -> Any:
        """`sides` has, for each axis: the region's start and end, the bin's number, and how many bins there are."""
        raise NotImplementedError

    def _bin_of_buffer(self, image: lang.Buffer, sides: Sequence[Any], span: lang.Span) -> lang.Traced:
        raise NotImplementedError


class RoiMaxPool(RegionPool):
    """The largest cell in each bin of each region, whose corners are rounded to cells; 0 for an empty bin.

    `x` is (batch, height, width, channels), `regions` has rows of (left, top, right, bottom), and `images` indexes the
    batch.
    """

    examples = [Example((2, "h", "w", "c"), (3, 4), np.array([1, 0, 1]), shape=(2, 3), scale=2.5)]

    def _bin_of_array(self, image: Array, sides: Sequence[Any]) -> Any:
        bounds = (self._cells(side, size, np) for side, size in zip(sides, image.shape, strict=False))
        cells = image[tuple(slice(int(first), int(end)) for first, end in bounds)]
        return cells.max((0, 1)) if cells.size else 0

    def _bin_of_buffer(self, image: lang.Buffer, sides: Sequence[Any], span: lang.Span) -> lang.Traced:
        (top, bottom), (left, right) = (
            [lang.index(edge.astype(INT64)) for edge in self._cells(side, lang.index(size).astype(image.dtype), lang)]
            for side, size in zip(sides, image.shape, strict=False)
        )
        largest = lang.var(lang.constant(-math.inf, image.dtype, span.lanes))
        for row, column in lang.nested((top, bottom), (left, right)):
            largest.value = lang.maximum(largest.value, image[row, column, span])
        return lang.where((top < bottom) & (left < right), largest.value, 0)

    def _cells(self, side: Any, size: Any, maths: Any) -> list[Any]:
        start, end = (maths.where(at < 0, maths.ceil(at - 0.5), maths.floor(at + 0.5)) for at in side[:2])
        number, length = side[2], maths.maximum(end - start + 1, 1) / side[3]
        edges = maths.floor(number * length), maths.ceil((number + 1) * length)
        return [clamped(start + edge, size, maths) for edge in edges]


class RoiAlign(RegionPool):
    """Bilinear samples in each bin of each region: their mean, or the largest weighted cell of any of them.

    `x` is (batch, height, width, channels), `regions` has rows of (left, top, right, bottom), and `images` indexes the
    batch. A bin has so many `samples` along each axis, or for 0 about one to a cell. If `aligned`, cell i lies at
    i + 0.5; otherwise it lies at i, and no region is smaller than a cell.
    """

    samples: int = 0
    mode: Literal["mean", "max"] = "mean"
    aligned: bool = True

    examples = [
        Example((2, "h", "w", "c"), (3, 4), np.array([1, 0, 1]), shape=(2, 3), samples=2, scale=1.5),
        Example((1, "h", "w", 3), (2, 4), np.array([0, 0], np.int32), shape=(2, 1), mode="max", aligned=False),
    ]

    def infer(self, x: TensorType, regions: TensorType, images: TensorType) -> TensorType:
        if not 0 <= self.samples <= _MOST_SAMPLES:
            raise Error(f"a bin has from 0 to {_MOST_SAMPLES} samples along an axis, not {self.samples}")
        return super().infer(x, regions, images)

    def _bin_of_array(self, image: Array, sides: Sequence[Any]) -> Any:
        paths = []
        for side, size in zip(sides, image.shape, strict=False):
            start, length, count, is_bounded = self._extent(side, size, np)
            if not is_bounded:
                raise Error(_TOO_LARGE)
            paths.append(_taps(start + (np.arange(count, dtype=image.dtype) + 0.5) * length / count, size, np))
        terms = np.array(
            [
                image[np.ix_(rows.astype(int), columns.astype(int))] * np.outer(down, across)[..., None]
                for (rows, down), (columns, across) in itertools.product(*paths)
            ]
        )
        if not terms.size:
            return 0
        return terms.max((0, 1, 2)) if self.mode == "max" else terms.sum(0).mean((0, 1))

    def _bin_of_buffer(self, image: lang.Buffer, sides: Sequence[Any], span: lang.Span) -> lang.Traced:
        dtype, counts = image.dtype, []
        sizes = [lang.index(size).astype(dtype) for size in image.shape[:2]]
        extents = [self._extent(side, size, lang) for side, size in zip(sides, sizes, strict=True)]
        for *_, count, is_bounded in extents:
            lang.check(is_bounded, _TOO_LARGE)
            counts.append(lang.index(self.samples or count.astype(INT64)))
        total = lang.var(lang.constant(-math.inf if self.mode == "max" else 0, dtype, span.lanes))
        for steps in lang.nested(*counts):
            paths = [
                _taps(start + (step.astype(dtype) + 0.5) * length / count, size, lang)
                for step, (start, length, count, _), size in zip(steps, extents, sizes, strict=True)
            ]
            terms = [
                image[lang.index(row.astype(INT64)), lang.index(column.astype(INT64)), span] * (down * across)
                for (row, down), (column, across) in itertools.product(*paths)
            ]
            total.value = functools.reduce(lang.maximum if self.mode == "max" else operator.add, [*terms, total.value])
        count = (counts[0] * counts[1]).astype(dtype)
        return lang.where(count > 0, total.value if self.mode == "max" else total.value * (1 / count), 0)

    def _extent(self, side: Any, size: Any, maths: Any) -> tuple[Any, Any, Any, Any]:
        """A bin's start, its length, its count of samples, and whether that is few enough to take."""
        start, end, number, bins = side
        start, end = (start - 0.5, end - 0.5) if self.aligned else (start, end)
        length = (end - start if self.aligned else maths.maximum(end - start, 1)) / bins
        count = self.samples or maths.maximum(maths.ceil(length), 0)
        return start + number * length, length, count, self.samples > 0 or count <= 4 * size + _MOST_SAMPLES


def _taps(at: Any, size: Any, maths: Any) -> list[tuple[Any, Any]]:
    """The two cells around a coordinate, with their weights. More than a cell outside the image, it has none."""
    is_near, at = (at >= -1) & (at <= size), clamped(at, size - 1, maths)
    low = maths.floor(at)
    taps = (low, 1 - (at - low)), (maths.minimum(low + 1, size - 1), at - low)
    return [(cell, maths.where(is_near, weight, 0)) for cell, weight in taps]
