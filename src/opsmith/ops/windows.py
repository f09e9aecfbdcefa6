"""What convolution and pooling share: a window that slides over the middle axes of (batch, *space, channels)."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array
from opsmith.lang import Index, Span, Traced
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


_LONGEST_UNROLLED = 16  # taps along the last axis
_MOST_BORDER_TILES = 4

Accumulate = Callable[[Traced, Traced], Traced]


def slide(
    y: lang.Buffer,
    x: lang.Buffer,
    axes: Sequence[Axis],
    start: Callable[[Span], Traced],
    tap: Callable[[Sequence[Position], Span], Accumulate],
    finish: Callable[[Traced, Sequence[Position]], Traced] = lambda total, _: total,
) -> None:
    """The kernel of a window that treats each channel by itself. Cells in the padding are skipped.

    A total begins as `start(channels)`, takes in each cell through `tap(taps, channels)(total, cell)`, and is stored
    as `finish(total, position)`. Neighbours along the last axis are computed together, and share their loads.
    """
    *outer_axes, last = axes
    for batch, *outer in lang.grid(*y.shape[:-2]):
        paths = list(zip(outer_axes, outer, strict=True))
        ranges = [axis.taps_within(position, 0, axis.size) for axis, position in paths]
        for first, count, offsets, guarded in _tiles(last, y.shape[-2]):
            for channels in lang.spans(y.shape[-1]):
                totals = [lang.var(start(channels)) for _ in range(count)]
                looped = [] if offsets is not None else [last.taps_within(first, 0, last.size)]
                for taps in lang.nested(*ranges, *looped):
                    line = x.at(batch, *(axis.source(p, t) for (axis, p), t in zip(paths, taps, strict=False)))
                    if offsets is None:
                        totals[0].value = tap(taps, channels)(
                            totals[0].value, line[last.source(first, taps[-1]), channels]
                        )
                        continue
                    steps = [tap((*taps, number), channels) for number in range(last.taps)]
                    for offset in offsets:
                        source = last.source(lang.index(first), 0) + offset
                        with lang.when(source.within(last.size)) if guarded else nullcontext():
                            cell = line[source, channels]
                            for neighbour, total in enumerate(totals):
                                number, between = divmod(offset - neighbour * last.stride, last.dilation)
                                if not between and 0 <= number < last.taps:
                                    total.value = steps[number](total.value, cell)
                for neighbour, total in enumerate(totals):
                    position = (*outer, lang.index(first) + neighbour)
                    with lang.when(position[-1] < y.shape[-2]) if guarded and neighbour else nullcontext():
                        y[(batch, *position, channels)] = finish(total.value, position)


class _Tile(NamedTuple):
    """A run of outputs."""

    first: Position
    length: int
    offsets: list[int] | None  # of the cells that it reads; None if the taps are a loop
    guarded: bool = False  # each of its cells and outputs may lie outside


def _tiles(axis: Axis, count: Dim) -> Iterator[_Tile]:
    if axis.taps > _LONGEST_UNROLLED:
        yield from (_Tile(position, 1, None) for position in lang.loop(count))
        return

    def offsets(width: int) -> list[int]:
        return sorted({n * axis.stride + t * axis.dilation for n in range(width) for t in range(axis.taps)})

    width = 8
    low = dims.minimum(dims.ceil_divide(axis.before, axis.stride), count)
    high = dims.minimum((axis.before + axis.size - axis.reach) // axis.stride + 1, count)
    if isinstance(count, int) and isinstance(low, int) and isinstance(high, int) and isinstance(axis.size, int):
        width = -(-count // -(-count // width))
        inside = [first for first in range(0, count, width) if low <= first <= high - width]
        border = [first for first in range(0, count, width) if not low <= first <= high - width]
        if len(border) <= _MOST_BORDER_TILES:
            for first in sorted(border + inside[:1]):
                length = min(width, count - first)
                cells = [n for n in offsets(length) if 0 <= axis.source(first, 0) + n < axis.size]
                starts = [first] if first in border else lang.loop(first, inside[-1] + 1, width)
                yield from (_Tile(start, length, cells) for start in starts)
            return
    for start in lang.loop(0, count, width):
        is_inside = (start >= low) & (start + width <= high)
        with lang.when(is_inside):
            yield _Tile(start, width, offsets(width))
        with lang.when(~is_inside):
            yield _Tile(start, width, offsets(width), guarded=True)
