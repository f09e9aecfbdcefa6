"""The kernel that pooling and depthwise convolution share."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.lang import Span, Traced
from opsmith.lang.indices import Position
from opsmith.ops.windows import Axis

_LONGEST_UNROLLED = 16  # taps along the last axis
_MOST_BORDER_TILES = 4
_WIDEST_VECTOR_STRIDE = 4

Accumulate = Callable[[Traced, Traced], Traced]
Finish = Callable[[Traced, Sequence[Position], Span], Traced]


def slide(
    y: lang.Buffer,
    x: lang.Buffer,
    axes: Sequence[Axis],
    start: Callable[[Span], Traced],
    tap: Callable[[Sequence[Position], Span], Accumulate],
    finish: Finish = lambda total, *_: total,
    sources: Callable[[Span], Span] | None = None,
    lanes: int | None = None,
) -> None:
    """The kernel of a window that treats each channel by itself. Cells in the padding are skipped.

    A total begins as `start(channels)`, takes in each cell through `tap(taps, channels)(total, cell)`, and is stored
    as `finish(total, position, channels)`. Neighbours along the last axis are computed together, and share loads.
    A cell has the channels of the total, unless `sources(channels)` names others. A total has one vector's
    worth of channels, or else so many `lanes`.
    """
    *outer_axes, last = axes
    few_channels = dims.typical(y.shape[-1]) < lang.target().lanes <= dims.typical(y.shape[-2]) // 2
    are_planes = few_channels and not sources and x.stride(-2) == 1 and last.stride <= _WIDEST_VECTOR_STRIDE
    if are_planes and not lang.target().is_gpu:
        _slide_in_planes(y, x, axes, start, tap, finish)
        return
    for (batch, *outer), tiles, own in line_tasks(y.shape, last):
        paths = list(zip(outer_axes, outer, strict=True))
        ranges = [axis.taps_within(position, 0, axis.size) for axis, position in paths]
        for first, count, offsets, guarded in tiles:
            for channels in [own] if own else lang.spans(y.shape[-1], lanes):
                read = sources(channels) if sources else channels
                totals = [lang.var(start(channels)) for _ in range(count)]
                looped = [] if offsets is not None else [last.taps_within(first, 0, last.size)]
                for taps in lang.nested(*ranges, *looped):
                    line = x.at(batch, *(axis.source(p, t) for (axis, p), t in zip(paths, taps, strict=False)))
                    if offsets is None:
                        totals[0].value = tap(taps, channels)(totals[0].value, line[last.source(first, taps[-1]), read])
                        continue
                    steps = [tap((*taps, number), channels) for number in range(last.taps)]
                    for offset in offsets:
                        source = last.source(lang.index(first), 0) + offset
                        with lang.when(source.within(last.size)) if guarded else nullcontext():
                            cell = line[source, read]
                            for neighbour, total in enumerate(totals):
                                number, between = divmod(offset - neighbour * last.stride, last.dilation)
                                if not between and 0 <= number < last.taps:
                                    total.value = steps[number](total.value, cell)
                store = y.storing(channels)
                for neighbour, total in enumerate(totals):
                    position = (*outer, column := lang.index(first) + neighbour)
                    with lang.when(column.within(y.shape[-2])) if guarded and neighbour else nullcontext():
                        store((batch, *position), finish(total.value, position, channels))


def _slide_in_planes(
    y: lang.Buffer,
    x: lang.Buffer,
    axes: Sequence[Axis],
    start: Callable[[Span], Traced],
    tap: Callable[[Sequence[Position], Span], Accumulate],
    finish: Finish,
) -> None:
    """`slide` where each channel is a plane of its own: vectors run along the last axis, between its borders."""
    *outer_axes, last = axes
    count, width = y.shape[-2], min(4 * lang.target().lanes, 32)
    low, high = _inner_positions(last, count)
    inner = dims.maximum(high - low, 0)

    def runs() -> Iterator[tuple[Span, tuple[Position, Position]]]:
        yield from ((span + low, (0, last.taps)) for span in lang.spans(inner, width))
        for single in lang.loop(count - inner):
            position = lang.index(lang.where(single < low, single.value(), (single + inner).value()))
            yield Span(position, 1), last.taps_within(position, 0, last.size)

    for batch, *outer, channel in lang.grid(*y.shape[:-2], y.shape[-1]):
        ranges = [axis.taps_within(position, 0, axis.size) for axis, position in zip(outer_axes, outer, strict=True)]
        for run, own_taps in runs():
            total, reach = lang.var(start(Span(channel, 1)).spread(run.lanes)), (run.lanes - 1) * last.stride + 1
            for taps in lang.nested(*ranges, own_taps):
                *line, first = map(Axis.source, axes, (*outer, run.start), taps)
                cells = x[(batch, *line, Span(first, reach), channel)].take(range(0, reach, last.stride))
                total.value = tap(taps, Span(channel, 1))(total.value, cells)
            y[(batch, *outer, run, channel)] = finish(total.value, (*outer, run.start), Span(channel, 1))


def _inner_positions(axis: Axis, count: Dim) -> tuple[Dim, Dim]:
    """The range of outputs whose windows touch no padding."""
    low, high = dims.ceil_divide(axis.before, axis.stride), (axis.before + axis.size - axis.reach) // axis.stride + 1
    return dims.minimum(low, count), dims.minimum(high, count)


class _Tile(NamedTuple):
    """A run of outputs."""

    first: Position
    length: int
    offsets: list[int] | None  # of the cells that it reads; None if the taps are a loop
    guarded: bool = False  # each of its cells and outputs may lie outside


def _tile_width() -> int:
    """A microcontroller has room for the taps of a line, a cell and only a few totals."""
    target = lang.target()
    return 8 if not target.microcontroller else 4 if target.lanes > 1 else 6


def offsets_read(axis: Axis, width: int) -> list[int]:
    """Of the cells under so many neighbouring windows, from the first."""
    return sorted({n * axis.stride + t * axis.dilation for n in range(width) for t in range(axis.taps)})


def line_tasks(shape: Shape, axis: Axis) -> Iterator[tuple[Sequence[Position], Iterable[_Tile], Span | None]]:
    """A grid. A task has a line of the output, some tiles along it, and one span of the channels or else all."""
    count = shape[-2]
    if lang.target().device is None:
        yield from ((line, _tiles(axis, count), None) for line in lang.grid(*shape[:-2]))
        return
    # One tile for each work-item, and one form for all tiles, since a driver's compiler is slow.
    is_unrolled = axis.taps <= _LONGEST_UNROLLED
    widths = [width for width in (4, 2, 8) if is_unrolled and width <= dims.typical(count)]
    width = lang.choose("outputs", [*widths, 1])
    guarded = count % width != 0 or _inner_positions(axis, count) != (0, count)
    for *line, number, channels in lang.elements((*shape[:-2], dims.ceil_divide(count, width), shape[-1])):
        yield (
            line,
            [_Tile(number * width, width, offsets_read(axis, width) if is_unrolled else None, guarded)],
            channels,
        )


def _tiles(axis: Axis, count: Dim) -> Iterator[_Tile]:
    if axis.taps > _LONGEST_UNROLLED:
        yield from (_Tile(position, 1, None) for position in lang.loop(count))
        return

    offsets = functools.partial(offsets_read, axis)
    width, (low, high) = _tile_width(), _inner_positions(axis, count)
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
