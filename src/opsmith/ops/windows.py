"""What convolution and pooling share: a window that slides over the middle axes of (batch, *space, channels)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array
from opsmith.lang import Index
from opsmith.lang.indices import Position


@dataclass(frozen=True)
class Axis:
    """A window's path along one axis."""

    size: Dim
    taps: int
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, ceil_mode: bool = False) -> Dim:
        """How many positions the window takes. Rounding up never adds one that starts in the end padding."""
        room = self.before + self.size + self.after - self.reach
        if not ceil_mode:
            return room // self.stride + 1
        if isinstance(self.after, int) and self.after < self.reach:
            # The usual case, in a form that mentions a free size once.
            return (self.before + self.size + min(self.after - self.reach + self.stride - 1, -1)) // self.stride + 1
        count = dims.ceil_divide(room, self.stride) + 1
        return dims.minimum(count, dims.maximum(dims.ceil_divide(self.before + self.size, self.stride), count - 1))

    def source(self, position: Any, tap: Any) -> Any:
        """Which input cell a tap reads."""
        return position * self.stride + tap * self.dilation - self.before

    def taps_within(self, position: Position, low: Dim, high: Dim) -> tuple[Index, Index]:
        """The range of taps that read cells from `low` up to `high`."""
        origin = self.source(lang.index(position), 0)
        first, end = (((edge - origin).max(0) + self.dilation - 1) // self.dilation for edge in (low, high))
        return first.min(self.taps), end.min(self.taps)


class Windowed(Operator, register=False):
    """One stride, dilation and (before, after) pair of pads for each spatial axis; by default 1, 1 and none."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[tuple[Dim, Dim], ...] = ()

    takes_epilogue = True

    def window_axes(self, shape: Shape, window: Sequence[Dim]) -> list[Axis]:
        rank = len(window)
        if rank < 1 or len(shape) != rank + 2:
            raise Error(f"a {rank}-D window needs (batch, {rank} spatial axes, channels), not {dims.show(shape)}")
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or ((0, 0),) * rank
        for name, values in ("window", window), ("strides", strides), ("dilations", dilations):
            if len(values) != rank or not all(isinstance(n, int) and 0 < n < 2**31 for n in values):
                raise Error(f"{name} must be {rank} positive integers, not {dims.show(values)}")
        if len(pads) != rank:
            raise Error(f"pads must be {rank} pairs, not {len(pads)}")
        for amount in itertools.chain(*pads):
            conditions.require_at_least(amount, 0, "pads cannot be negative")
        paths = zip(shape[1:], map(dims.typical, window), strides, dilations, pads, strict=False)
        return [Axis(size, taps, stride, dilation, *pair) for size, taps, stride, dilation, pair in paths]


def is_pointwise(axes: Sequence[Axis]) -> bool:
    """Whether each output reads only the cell at its own position."""
    return all((axis.taps, axis.stride, axis.before, axis.after) == (1, 1, 0, 0) for axis in axes)


def output_space(axes: Sequence[Axis], ceil_mode: bool = False) -> Shape:
    for axis in axes:
        complaint = f"a window that covers {axis.reach} cells does not fit an axis of {axis.size} and its padding"
        conditions.require_at_least(axis.count(ceil_mode), 1, complaint)
    return tuple(axis.count(ceil_mode) for axis in axes)


def shifted(
    x: Array, axes: Sequence[Any], space: Sequence[Any], fill: float
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap, with what it reads at every output position. For references."""
    ends = [max(a.source(count - 1, a.taps - 1) + 1 - a.size, 0) for a, count in zip(axes, space, strict=True)]
    x = np.pad(x, [(0, 0), *((a.before, end) for a, end in zip(axes, ends, strict=True)), (0, 0)], constant_values=fill)
    for taps in itertools.product(*(range(axis.taps) for axis in axes)):
        paths = zip(axes, taps, space, strict=True)
        cells = [slice(t * a.dilation, t * a.dilation + count * a.stride, a.stride) for a, t, count in paths]
        yield taps, x[(slice(None), *cells)]
