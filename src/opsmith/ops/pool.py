"""Pooling, over (batch, *space, channels)."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.types import NUMBERS, Array, TensorType, widened
from opsmith.lang.indices import Position
from opsmith.ops.reduce import extreme
from opsmith.ops.windows import Windowed, output_space, shifted, slide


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

    def reference(self, x: Array) -> Array:
        axes = self.window_axes(x.shape, self.window)
        taps = shifted(x, axes, output_space(axes, self.ceil_mode), extreme(x.dtype, highest=False))
        return functools.reduce(np.maximum, (cells for _, cells in taps))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        lowest = lang.constant(extreme(x.dtype, highest=False), x.dtype)
        axes = self.window_axes(x.shape, self.window)
        slide(y, x, axes, lambda channels: lowest.spread(channels.lanes), lambda *_: lang.maximum)


class AveragePool(Pool):
    """The mean of each window of (batch, *space, channels). Padding counts only if asked; cells past it never do."""

    count_include_pad: bool = False

    examples = [
        Example((2, "h", "w", "c"), window=(3, 2), strides=(2, 1), pads=((1, 1), (0, 1))),
        Example(("b", "w", 5), window=(3,), strides=(2,), pads=((1, 1),), ceil_mode=True, count_include_pad=True),
    ]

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

        def average(total: lang.Traced, place: Sequence[Position]) -> lang.Traced:
            count = lang.index(1)
            for axis, position in zip(axes, place, strict=True):
                low, high = (-axis.before, axis.size + axis.after) if self.count_include_pad else (0, axis.size)
                first, end = axis.taps_within(position, low, high)
                count *= end - first
            return total * (1 / count.astype(total.dtype))

        slide(y, x, axes, lambda channels: lang.constant(0.0, lanes=channels.lanes), lambda *_: operator.add, average)
