"""Reading an image at coordinates that lie between its cells."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT32, Array, TensorType, common_dtype, widened

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_FARTHEST = 2.0**24  # past this, float32 does not tell cells apart
_MOST_UNROLLED = 16
_POINTS_PER_TASK = 64


def with_dense_channels(x: lang.Buffer) -> lang.Buffer:
    """`x`, or a copy of it, in which the last axis is contiguous. Otherwise each lane would fetch a cache line."""
    if x.stride(-1) in (0, 1):
        return x
    lang.copy(dense := lang.scratch(x.shape, x.dtype), x)
    return dense


def clamped(value: Any, last: Any, maths: Any = lang) -> Any:
    """From 0 to `last`, and 0 for NaN. `maths` is `lang` or NumPy."""
    return maths.where(value > 0, maths.minimum(value, last), 0)


class Sample(Operator):
    """Interpolate `x`, (batch, *space, channels), at `points`, (batch, ..., axes of space).

    Cell i lies at coordinate i. Outside are zeros, the nearest cell, or a mirror image: about the last cell for
    "reflect", and about the image's boundary for "symmetric".
    """

    mode: Literal["linear", "nearest", "cubic"] = "linear"
    outside: Literal["zeros", "edge", "reflect", "symmetric"] = "zeros"

    takes_epilogue = True
    examples = [
        Example((2, "h", "w", "c"), (2, "n", 2)),
        Example(("b", "w", 3), ("b", 2, "n", 1), mode="cubic", outside="reflect"),
        Example((1, 2, "h", 3, 2), (1, "n", 3), mode="nearest", outside="symmetric"),
    ]
    quantizes = "exact"

    def infer(self, x: TensorType, points: TensorType) -> TensorType:
        complaint = f"points {points} must have the batch of {x}, and a coordinate for each of its spatial axes"
        if x.rank < 3 or points.rank < 2:
            raise Error(complaint)
        conditions.require_equal(x.shape[0], points.shape[0], complaint)
        conditions.require_equal(x.rank - 2, points.shape[-1], complaint)
        for size in x.shape[1:-1]:
            conditions.require_at_least(size, 1, f"{x} has no cells to sample")
            conditions.require_at_least(int(_FARTHEST), size, f"{x} has more cells than coordinates can tell apart")
        return TensorType(common_dtype(x, points), (*points.shape[:-1], x.shape[-1]))

    def reference(self, x: Array, points: Array) -> Array:
        x, points = widened(x), widened(points)
        paths = [self._taps(points[..., axis], size, np) for axis, size in enumerate(x.shape[1:-1])]
        batch, total = np.arange(len(x)).reshape(len(x), *[1] * (points.ndim - 2)), np.zeros((), x.dtype)
        for taps in itertools.product(*paths):
            cells, weights = zip(*taps, strict=True)
            found = x[(batch, *(cell.astype(int) for cell in cells))] * np.prod(weights, 0)[..., None]
            total = total + np.where(np.min(cells, 0)[..., None] < 0, 0, found)
        return total

    def kernel(self, y: lang.Buffer, x: lang.Buffer, points: lang.Buffer) -> None:
        """A task works out its points' taps in vectors along the points, and sums in vectors along the channels."""
        x, y, points = with_dense_channels(x), y.grouped(1, y.rank - 2, 1), points.grouped(1, points.rank - 2, 1)
        space, count = x.shape[1:-1], y.shape[1]
        for image, piece in lang.grid(y.shape[0], dims.ceil_divide(count, _POINTS_PER_TASK)):
            table, first = (len(space), _TAPS[self.mode], _POINTS_PER_TASK), piece * _POINTS_PER_TASK
            cells, weights = lang.local(table, INT32), lang.local(table, x.dtype)
            for span in lang.spans(count, part=(piece, _POINTS_PER_TASK)):
                for axis, size in enumerate(space):
                    taps = self._taps(points[image, span, axis], lang.index(size).astype(x.dtype), lang)
                    for tap, (cell, weight) in enumerate(taps):
                        cells[axis, tap, span + -first], weights[axis, tap, span + -first] = cell.astype(INT32), weight
            for point in lang.loop((-first + count).min(_POINTS_PER_TASK)):
                for span in lang.spans(y.shape[2], 4 * lang.target().lanes):
                    total = lang.var(lang.constant(0, x.dtype, span.lanes))
                    for choice in self._choices(len(space)):
                        found = [cells[axis, tap, point] for axis, tap in enumerate(choice)]
                        factors = [weights[axis, tap, point] for axis, tap in enumerate(choice)]
                        with lang.when(self.outside != "zeros" or functools.reduce(operator.or_, found) >= 0):
                            value = x[(image, *map(lang.index, found), span)]
                            total.value = lang.fma(value, functools.reduce(operator.mul, factors), total.value)
                    y[image, first + point, span] = total.value

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * int(_TAPS[self.mode] ** (inputs[0].rank - 2))

    def _choices(self, rank: int) -> Iterator[tuple[Any, ...]]:
        """Each way to take one tap on every axis: unrolled if there are few."""
        taps = _TAPS[self.mode]
        return (
            itertools.product(range(taps), repeat=rank) if taps**rank <= _MOST_UNROLLED else lang.nested(*[taps] * rank)
        )

    def _taps(self, at: Any, size: Any, maths: Any) -> list[tuple[Any, Any]]:
        """The cells that a coordinate reads along one axis, and their weights. `maths` is `lang` or NumPy."""
        at = maths.clip(at, -_FARTHEST, _FARTHEST)
        if self.mode == "nearest":
            return [(self._cell(maths.rint(at), size, maths), at * 0 + 1)]
        low = maths.floor(at)
        part = at - low
        weights = [1 - part, part]
        if self.mode == "cubic":
            low, weights = low - 1, [_far(part + 1), _near(part), _near(1 - part), _far(2 - part)]
        return [(self._cell(low + tap, size, maths), weight) for tap, weight in enumerate(weights)]

    def _cell(self, at: Any, size: Any, maths: Any) -> Any:
        """The cell that stands for a whole coordinate, or -1 for none."""
        if self.outside == "zeros":
            return maths.where((at >= 0) & (at < size), at, -1)
        if self.outside != "edge":
            gap = int(self.outside == "symmetric")
            period = 2 * (size - 1 + gap)
            at = at - maths.floor(at / period) * period
            at = maths.where(at < size, at, period - gap - at)
        return clamped(at, size - 1, maths)


def _near(distance: Any) -> Any:
    """Keys' cubic with a = -0.75, up to a distance of 1."""
    return (1.25 * distance - 2.25) * distance * distance + 1


def _far(distance: Any) -> Any:
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
