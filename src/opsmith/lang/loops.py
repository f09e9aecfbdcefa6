"""Portable loop nests. They choose the vector axis, the tails and the tasks, so that a kernel need not."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import KernelError
from opsmith.lang import values
from opsmith.lang.buffer import Buffer
from opsmith.lang.control import grid, loop, nested, var, when
from opsmith.lang.indices import Index, Position, Span, index, unravel
from opsmith.lang.storage import local
from opsmith.lang.tracer import choose, target
from opsmith.lang.values import Traced
from opsmith.lang.workgroups import fold_group, groups

Place = tuple[Any, ...]  # for each axis a position, or for one of them a span
_LONGEST_LINE = 256  # steps of a reduction between subtotals
_SHORTEST_SHARED_ROW = 32
_FEW_ROWS = 64  # for each compute unit: too few to keep it busy with a task for each


def spans(size: Dim, width: int | None = None, part: tuple[Position, int] | None = None) -> Iterator[Span]:
    """Cover 0..size with spans of `width` (one vector by default), and what is left with narrower ones.

    `part=(n, length)` covers only the n-th piece of that length, which must be a multiple of the width.
    """
    width = width or target().lanes
    if part is None or (isinstance(size, int) and size <= part[1]):
        part, begin, end = None, index(0), index(size // width * width)
    elif part[1] % width:
        raise KernelError(f"a part's length must be a multiple of the width, {width}, but is {part[1]}")
    else:
        begin = index(part[0]) * part[1]
        exact = size % part[1] == 0
        end = begin + part[1] if exact else (begin + part[1]).min(size // width * width)
    for start in loop(begin, end, width):
        yield Span(start, width)
    rest = size % width
    if rest != 0:
        with when(True if part is None else begin + part[1] >= size):
            if isinstance(rest, int):
                yield Span(size - rest, rest)
            else:
                # A free remainder goes in ever narrower spans: each width is a quarter of the last.
                while width > 1:
                    done, width = size // width * width, width // 4 if width % 4 == 0 else 1
                    for start in loop(done, size // width * width, width):
                        yield Span(start, width)


def elements(shape: Shape, axis: int = -1, *, vectors: int = 64) -> Iterator[Place]:
    """A grid over every element of `shape`, in vectors along `axis`. A task takes at most so many `vectors`."""
    if not shape:
        yield from grid()
        return
    (axis,) = _normalized([axis], len(shape))
    length = target().lanes * _per_task(vectors)
    for *outer, piece in grid(*shape[:axis], *shape[axis + 1 :], dims.ceil_divide(shape[axis], length)):
        for span in spans(shape[axis], part=(piece, length)):
            yield (*outer[:axis], span, *outer[axis:])


def _per_task(vectors: int) -> int:
    """On a GPU, neighbouring tasks take neighbouring vectors, so that their loads coalesce."""
    return 1 if target().is_gpu else vectors


def vector_axis(*buffers: Buffer) -> int:
    """The axis along which these buffers, all of one shape, are cheapest to walk in vectors."""
    lanes = target().lanes

    def cost(axis: int) -> float:
        filled = max(1, min(dims.typical(buffers[0].shape[axis]), lanes))
        return sum(1 if buffer.stride(axis) in (0, 1) else filled for buffer in buffers) / filled

    return min(reversed(range(buffers[0].rank)), key=cost, default=-1)


def lanewise(place: Place, axes: Container[int], element: Callable[[Place], Traced]) -> Traced:
    """`element(place)`, taken one lane at a time if the vector runs along one of `axes`."""
    for axis, span in enumerate(place):
        if isinstance(span, Span) and axis in axes:
            starts = (index(span.start) + lane for lane in range(span.lanes))
            return values.pack([element((*place[:axis], start, *place[axis + 1 :])) for start in starts])
    return element(place)


def apply(formula: Callable[..., values.Number], y: Buffer, *xs: Buffer) -> None:
    """y = formula(*xs) for every element, broadcasting as NumPy does."""
    buffers = [y, *(x.broadcast(y.shape) for x in xs)]
    order = y.memory_order()
    y, *inputs = buffers = _coalesced([buffer.permuted(order) for buffer in buffers])
    along = vector_axis(*buffers)
    if (across := next((axis for x in inputs if (axis := _turned_axis(x, along)) is not None), None)) is not None:
        order = [*(axis for axis in range(y.rank) if axis not in (along, across)), across, along]
        _apply_in_squares(formula, y.permuted(order), [x.permuted(order) for x in inputs])
        return
    for place in elements(y.shape, along):
        y[place] = formula(*(x[place] for x in inputs))


def _turned_axis(x: Buffer, along: int) -> int | None:
    """The axis along which `x` is contiguous, if that is long, and its neighbours along `along` are far apart."""
    lanes, stride = target().lanes, x.stride(along)
    if lanes == 1 or stride is None or abs(dims.typical(stride)) < lanes:
        return None
    return next((axis for axis in range(x.rank) if x.stride(axis) == 1 and dims.typical(x.shape[axis]) >= lanes), None)


def _apply_in_squares(formula: Callable[..., values.Number], y: Buffer, xs: Sequence[Buffer]) -> None:
    """`apply`, where some inputs are transposed on the last two axes. They turn in a small local square, since
    reading them where they lie would fetch a cache line for each lane."""
    lanes, (*outer_sizes, height, width) = target().lanes, y.shape
    length = _per_task(64) * lanes
    for *outer, piece, band in grid(*outer_sizes, dims.ceil_divide(width, length), dims.ceil_divide(height, lanes)):
        squares = [local((lanes, lanes), x.dtype) if x.stride(-2) == 1 else None for x in xs]
        for down in spans(height, part=(band, lanes)):
            for across in spans(width, part=(piece, length)):
                for column in loop(across.lanes):
                    for x, square in zip(xs, squares, strict=True):
                        if square:
                            square[column, Span(0, down.lanes)] = x[*outer, down, column + across.start]
                for row in loop(down.lanes):
                    place: Place = (*outer, row + down.start, across)
                    pairs = zip(xs, squares, strict=True)
                    y[place] = formula(
                        *(square[Span(0, across.lanes), row] if square else x[place] for x, square in pairs)
                    )


def copy(y: Buffer, x: Buffer) -> None:
    apply(lambda value: value, y, x)


@dataclass(frozen=True)
class Row:
    """The elements that one reduction covers; or several reductions side by side, one to a lane."""

    shape: Shape
    axes: tuple[int, ...]
    first: Place  # the place of its first element, which is also that of its result
    along: int | None  # the axis among `axes` that vectors run along, if any does
    lanes: int

    def __iter__(self) -> Iterator[Place]:
        for line in self._lines():
            yield from line

    def share(self) -> Iterator[Place]:
        """The places that this task should store: all of them, unless a group works on the row together."""
        for line in self._own_lines():
            yield from line

    def once(self) -> AbstractContextManager[None]:
        """`with row.once():` runs its body in only one of the tasks that work on the row."""
        return nullcontext()

    def fold(
        self, combine: Callable[[Traced, Traced], Traced], identity: Traced, element: Callable[[Place], Traced]
    ) -> Traced:
        """Combine `element(place)` over the row. `identity` is a constant that `combine` ignores."""
        if not isinstance(identity, Traced) or identity.instruction.op != "constant":
            raise KernelError("the identity of a fold is a constant, such as `lang.constant(0.0)`")
        total = var(identity.spread(self.lanes))
        for line in self._own_lines():
            # A subtotal for each line keeps the rounding error of a long sum small.
            subtotal = var(identity.spread(self.lanes))
            for place in line:
                value = element(place).spread(_lanes(place)).take(range(self.lanes), identity.instruction.detail)
                subtotal.value = combine(subtotal.value, value)
            total.value = combine(total.value, subtotal.value)
        return total.value if self.along is None else total.value.fold(combine)

    def _own_lines(self) -> Iterator[Iterator[Place]]:
        return self._lines()

    def _lines(self) -> Iterator[Iterator[Place]]:
        if not self.axes:
            yield iter([self.first])
            return
        inner = self.axes[-1] if self.along is None else self.along
        outer_axes = [axis for axis in self.axes if axis != inner]
        size, length = self.shape[inner], _LONGEST_LINE * (1 if self.along is None else self.lanes)
        for *outer, piece in nested(*(self.shape[axis] for axis in outer_axes), dims.ceil_divide(size, length)):
            place = dict(enumerate(self.first)) | dict(zip(outer_axes, outer, strict=True))
            steps: Iterator[Index | Span] = spans(size, self.lanes, (piece, length))
            if self.along is None:
                steps = (index(span.start) for span in spans(size, 1, (piece, length)))
            yield (tuple((place | {inner: step}).values()) for step in steps)


@dataclass(frozen=True)
class _SharedRow(Row):
    """A row whose vectors are dealt out to the members of a group in turn. Its `lanes` divide its length."""

    member: Index
    members: int

    def fold(
        self, combine: Callable[[Traced, Traced], Traced], identity: Traced, element: Callable[[Place], Traced]
    ) -> Traced:
        return fold_group(super().fold(combine, identity, element), combine)

    def once(self) -> AbstractContextManager[None]:
        return when(self.member == 0)

    def _own_lines(self) -> Iterator[Iterator[Place]]:
        order = sorted(self.axes, key=lambda axis: axis == self.along)
        counts = [*(self.shape[axis] for axis in order[:-1]), self.shape[order[-1]] // self.lanes]
        total, length = dims.product(counts), _LONGEST_LINE * self.members

        def place(step: Index) -> Place:
            *outer, vector = unravel(step, counts)
            own = dict(zip(order, (*outer, Span(vector * self.lanes, self.lanes)), strict=True))
            return tuple(own.get(axis, start) for axis, start in enumerate(self.first))

        for start in loop(0, total, length):
            yield map(place, loop(start + self.member, (start + length).min(total), self.members))


def _members(shape: Shape, axes: Sequence[int], along: int) -> int:
    """How many tasks share a row. Rows that lie side by side coalesce as they are, but there may be too few."""
    device, length = target().device, dims.typical(dims.product(shape[axis] for axis in axes))
    if device is None or device.is_processor or length < _SHORTEST_SHARED_ROW:
        return 1
    count = dims.typical(dims.product(size for axis, size in enumerate(shape) if axis not in axes))
    if along not in axes and count >= _FEW_ROWS * device.units:
        return 1
    sizes = [size for size in (256, 128, 64, 32, 16) if size <= device.group_size]
    fitting = [size for size in sizes if size * 2 * target().lanes <= length]
    return choose("members", [*fitting[:1], *reversed(sizes), 1])


def rows(x: Buffer, axes: Sequence[int], *, together: bool = False) -> Iterator[Row]:
    """A grid over the reductions of `x` along `axes`.

    With `together`, a group may share each row. The kernel must then store only in `row.share()` or `row.once()`.
    """
    axes = _normalized(axes, x.rank)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    along, lanes = vector_axis(x), target().lanes
    if together and (members := _members(x.shape, axes, along)) > 1:
        along = along if along in axes else axes[-1]
        lanes = lanes if x.stride(along) == 1 and x.shape[along] % lanes == 0 else 1
        for *position, member in groups(*kept, size=members):
            yield _SharedRow(x.shape, axes, tuple(position), along, lanes, member, members)
        return
    others = [axis for axis in range(x.rank) if axis not in axes and dims.typical(x.shape[axis]) >= lanes]
    if along in axes and others and dims.typical(x.shape[along]) * 4 <= lanes:
        along = others[-1]  # rows too short to fill a vector
    if along in axes:
        # Long rows keep four vectors in flight, to hide the latency of each step.
        size = dims.typical(x.shape[along])
        lanes = 4 * lanes if size >= 16 * lanes else max(1, min(lanes, size))
        for first in grid(*kept):
            yield Row(x.shape, axes, first, along, lanes)
    else:
        length = dims.typical(dims.product(x.shape[axis] for axis in axes))
        for place in elements(kept, along, vectors=max(64 // max(length, 1), 1)):
            yield Row(x.shape, axes, place, None, _lanes(place))


def _lanes(place: Place) -> int:
    return next((part.lanes for part in place if isinstance(part, Span)), 1)


def _normalized(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    distinct = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(distinct) < len(axes):
        raise KernelError(f"{list(axes)} are not distinct axes of {rank} dimensions")
    return tuple(sorted(distinct))


def _coalesced(buffers: list[Buffer]) -> list[Buffer]:
    """The buffers with neighbouring axes merged wherever all of them allow it."""
    everything = [*buffers, *(buffers[0].epilogue.operands if buffers[0].epilogue else ())]
    rank, counts = buffers[0].rank, [0]
    for axis in range(rank):
        trial = (*counts[:-1], counts[-1] + 1, rank - axis - 1)
        if counts == [0] or all(buffer.grouped(*trial).stride(-2) is not None for buffer in everything):
            counts[-1] += 1
        else:
            counts.append(1)
    return [buffer.grouped(*counts) for buffer in buffers]
