"""Pooling, over (batch, *space, channels)."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.types import FLOAT32, INT32, INT64, NUMBERS, Array, TensorType, widened
from opsmith.lang.indices import Position, ravel
from opsmith.ops.reduce import extreme
from opsmith.ops.sliding import slide
from opsmith.ops.windows import Axis, Windowed, output_space, shifted


class Pool(Windowed, register=False):
    window: tuple[int, ...]
    ceil_mode: bool = False

    def infer(self, x: TensorType) -> TensorType:
        space = output_space(self.window_axes(x.shape, self.window), self.ceil_mode)
        return x.with_shape((x.shape[0], *space, x.shape[-1]))

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * math.prod(self.window)


class MaxPool(Pool):
    """The largest value in each window of (batch, *space, channels). Padding never wins."""

    dtypes = NUMBERS
    examples = [
        Example((2, "h", "w", "c"), window=(3, 2), strides=(2, 1), pads=((1, 1), (0, 1))),
        Example(("b", "w", 5), window=(2,), strides=(3,), dilations=(2,), ceil_mode=True),
    ]
    quantizes = "keep"

    def reference(self, x: Array) -> Array:
        axes = self.window_axes(x.shape, self.window)
        taps = shifted(x, axes, output_space(axes, self.ceil_mode), extreme(x.dtype, highest=False))
        return functools.reduce(np.maximum, (cells for _, cells in taps))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        lowest = lang.constant(extreme(x.dtype, highest=False), x.dtype)
        axes = self.window_axes(x.shape, self.window)
        slide(y, x, axes, lambda channels: lowest.spread(channels.lanes), lambda *_: _larger)

    def keeps_gains(self, x: TensorType) -> bool:
        return True


def _larger(total: lang.Traced, cell: lang.Traced) -> lang.Traced:
    """`lang.maximum` in two instructions for each use of a cell: a NaN sets every bit, and no cell beats that."""
    if not total.dtype == cell.dtype == FLOAT32:
        return lang.maximum(total, cell)
    poison = lang.where(cell != cell, lang.constant(-1, INT32), 0)
    return (lang.where(cell > total, cell, total).view(INT32) | poison).view(FLOAT32)


class ArgMaxPool(Pool, name="argmax_pool"):
    """Where `max_pool` finds each value, first if it is repeated: the cell's number in its plane, or -1 for none."""

    dtypes = NUMBERS
    examples = [Example((2, "h", "w", "c"), window=(3, 2), strides=(2, 1), pads=((1, 1), (0, 1)))]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, super().infer(x).shape)

    def reference(self, x: Array) -> Array:
        axes, x = self.window_axes(x.shape, self.window), widened(x)
        space = output_space(axes, self.ceil_mode)
        numbers = np.arange(math.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
        best, found = np.zeros((), x.dtype), np.array(-1)
        for (_, cells), (_, own) in zip(shifted(x, axes, space, 0), shifted(numbers, axes, space, -1), strict=True):
            wins = (own >= 0) & _wins(cells, best, found)
            best, found = np.where(wins, cells, best), np.where(wins, own, found)
        return found

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axes = self.window_axes(x.shape, self.window)
        for batch, *place, channels in lang.elements(y.shape):
            best = lang.var(lang.constant(0, x.dtype, channels.lanes))
            found = lang.var(lang.constant(-1, INT64, channels.lanes))
            for taps in lang.nested(*(axis.taps_within(p, 0, axis.size) for axis, p in zip(axes, place, strict=True))):
                source = list(map(Axis.source, axes, place, taps))
                cell = x[(batch, *source, channels)]
                wins = _wins(cell, best.value, found.value)
                best.value = lang.where(wins, cell, best.value)
                found.value = lang.where(wins, ravel(source, x.shape[1:-1]).value(), found.value)
            y[(batch, *place, channels)] = found.value


def _wins(cell: Any, best: Any, found: Any) -> Any:
    """NaN beats any number, as it does in `MaxPool`."""
    return (found < 0) | (cell > best) | ((cell != cell) & (best == best))


class AveragePool(Pool):
    """The mean of each window of (batch, *space, channels). Padding counts only if asked; cells past it never do."""

    count_include_pad: bool = False

    examples = [
        Example((2, "h", "w", "c"), window=(3, 2), strides=(2, 1), pads=((1, 1), (0, 1))),
        Example(("b", "w", 5), window=(3,), strides=(2,), pads=((1, 1),), ceil_mode=True, count_include_pad=True),
    ]
    quantizes = "keep"

    def reference(self, x: Array) -> Array:
        axes = self.window_axes(x.shape, self.window)
        space = output_space(axes, self.ceil_mode)
        total = sum(cells for _, cells in shifted(widened(x), axes, space, 0))
        counts = []
        for axis, count in zip(axes, space, strict=True):
            cells = axis.source(np.arange(count)[:, None], np.arange(axis.taps))  # type: ignore[arg-type]
            low, high = (-axis.before, axis.size + axis.after) if self.count_include_pad else (0, axis.size)
            counts.append(((cells >= low) & (cells < high)).sum(1))
        return total / functools.reduce(np.multiply.outer, counts)[..., None]

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axes = self.window_axes(x.shape, self.window)

        def average(total: lang.Traced, place: Sequence[Position], _: object) -> lang.Traced:
            count = lang.index(1)
            for axis, position in zip(axes, place, strict=True):
                low, high = (-axis.before, axis.size + axis.after) if self.count_include_pad else (0, axis.size)
                first, end = axis.taps_within(position, low, high)
                count *= end - first
            return total * (1 / count.astype(total.dtype))

        slide(y, x, axes, lambda channels: lang.constant(0.0, lanes=channels.lanes), lambda *_: operator.add, average)

    def keeps_gains(self, x: TensorType) -> bool:
        return True
