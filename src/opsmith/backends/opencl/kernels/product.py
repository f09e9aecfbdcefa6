"""The product that matrices and convolutions share, in float32, float16 and integers.

A row of the left operand is `depth` elements for each tap of a `window`. Rows and panels past the last repeat it, so
that no load needs a test; their sums are not stored.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.backends.opencl.kernels.operands import Matrices, centred, factor_type, padded_load
from opsmith.backends.opencl.kernels.schedules import Schedule, choose_schedule
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.types import DType, is_float, working_type
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.indices import Position, ravel
from opsmith.lang.values import half_fma

Line = Callable[[Span], Traced]  # reads along the depth, in the `factor_type`
Batch = Sequence[Index]

_HALF_STRETCH = 16  # products that are summed in float16 before they join a float32 total


@dataclass(frozen=True)
class Product:
    batch: Shape
    rows: Dim
    window: tuple[int, ...]
    depth: Dim
    dtype: DType  # of the result
    left: Callable[[Batch, Index, Sequence[Index]], Line]  # for a row and a tap
    right: Matrices
    result: Callable[[Batch], Buffer]  # (rows, columns)
    right_zero: Callable[[Batch], Buffer | None]  # (columns,), like the bias
    bias: Callable[[Batch], Buffer | None]

    @property
    def columns(self) -> Dim:
        return self.right.shape[-1]

    def run(self) -> None:
        if 0 in (*self.batch, self.rows, self.columns):
            return
        sizes = dims.product(self.batch), self.rows, self.columns, self.depth
        schedule = choose_schedule(*sizes, factor_type(self.dtype).itemsize)
        work = _Work(self, schedule)
        {"direct": work.direct, "staged": work.staged, "split": work.split}[schedule.kind]()


class _Tile:
    """Sums in registers."""

    def __init__(self, schedule: Schedule, dtype: DType) -> None:
        self.schedule, self.in_halves = schedule, factor_type(dtype) == np.float16
        self.sums = self._zeros(working_type(dtype))

    def _zeros(self, dtype: DType) -> list[lang.var]:
        return [lang.var(lang.constant(0, dtype, self.schedule.width)) for _ in range(self.schedule.height)]

    @contextmanager
    def stretch(self) -> Iterator[None]:
        """Every `add` stands in one of these, which is short if the factors are float16."""
        totals = self.sums
        if self.in_halves:
            self.sums = self._zeros(np.dtype(np.float16))
        yield
        if self.in_halves:
            for total, part in zip(totals, self.sums, strict=True):
                total.value += part.value
        self.sums = totals

    def add(self, left: Callable[[int], Traced], right: Traced) -> None:
        multiply_add = half_fma if self.in_halves else lang.fma if is_float(right.dtype) else lambda a, b, c: a * b + c
        for row, total in enumerate(self.sums):
            total.value = multiply_add(left(row), right, total.value)


class _Work:
    def __init__(self, product: Product, schedule: Schedule) -> None:
        self.product, self.schedule, self.is_gpu = product, schedule, lang.target().is_gpu
        self.bands = dims.ceil_divide(product.rows, schedule.height)
        self.panel_count = dims.ceil_divide(product.columns, schedule.width)
        # On a processor, a panel that many tiles read must not be spread over the few cache sets of a long stride.
        in_place = self.is_gpu or dims.typical(self.bands) <= 2
        self.panels = product.right.panels(schedule.width, self.is_gpu and schedule.kind != "split", in_place)

    def direct(self) -> None:
        product, schedule = self.product, self.schedule
        for batch, band, panel in self._tiles():
            tile, right = _Tile(schedule, product.dtype), self._right(batch, panel)
            for taps in lang.nested(*product.window):
                lines = [self._left(batch, band * schedule.height + row, taps) for row in range(schedule.height)]
                for part in self._stretches(tile, _HALF_STRETCH):
                    for span in lang.spans(product.depth, schedule.step, part):
                        self._advance(tile, lines, right, taps, span)
            self._store([total.value for total in tile.sums], batch, band, panel)

    def _tiles(self) -> Iterator[tuple[Batch, Index, Index]]:
        batch, right = self.product.batch, self.product.right
        nbytes = dims.typical(dims.product(right.shape[-2:])) * right.source.dtype.itemsize
        if self.is_gpu:
            yield from ((rest, band, panel) for *rest, band, panel in lang.grid(*batch, self.bands, self.panel_count))
        # Groups of one, since a processor's compiler would interleave the members' loops, and spill their tiles.
        elif 2 * nbytes <= lang.target().l2_bytes:
            for *rest, band, panel, _ in lang.groups(*batch, self.bands, self.panel_count, size=1):
                yield rest, band, panel
        else:  # one panel at a time, so that it stays in the cache
            for *rest, panel, band, _ in lang.groups(*batch, self.panel_count, self.bands, size=1):
                yield rest, band, panel

    def _advance(
        self, tile: _Tile, lines: Sequence[Line], right: Callable[[Position], Traced], taps: Batch, span: Span
    ) -> None:
        """A GPU loads a vector of each row. A processor has no registers for that, but broadcasts as it loads."""
        start = lang.index(span.start)
        vectors = [line(span) for line in lines] if self.is_gpu else None
        for n in range(span.lanes):

            def left(row: int, n: int = n) -> Traced:
                return vectors[row].lane(n) if vectors else lines[row](Span(start + n, 1))

            tile.add(left, right(self._step(taps, start + n)))

    def staged(self) -> None:
        product, schedule, lanes = self.product, self.schedule, lang.target().lanes
        height, width, side, length = schedule.height, schedule.width, schedule.side, schedule.step
        blocks = dims.ceil_divide(self.bands, side), dims.ceil_divide(self.panel_count, side)
        for *batch, top, first, member in lang.groups(*product.batch, *blocks, size=side * side):
            down, across = lang.unravel(member, (side, side))
            lefts, rights = (lang.shared((length, side * n), factor_type(product.dtype)) for n in (height, width))
            tile, right = _Tile(schedule, product.dtype), self._right(batch, first * side + across)
            for taps in lang.nested(*product.window):
                for start in lang.loop(0, product.depth, length):
                    for number in _dealt(side * height * length // lanes, member, side * side):
                        row, vector = lang.unravel(number, (side * height, length // lanes))
                        line = self._left(batch, top * side * height + row, taps)
                        lefts[Span(vector * lanes, lanes), row] = line(Span(start + vector * lanes, lanes))
                    for step in _dealt(length, down, side):
                        rights[step, Span(across * width, width)] = right(self._step(taps, start + step))
                    lang.barrier()
                    with tile.stretch():
                        for step in lang.loop(length):
                            column = lefts[step, Span(down * height, height)]
                            tile.add(column.lane, rights[step, Span(across * width, width)])
                    lang.barrier()
            band, panel = top * side + down, first * side + across
            with lang.when((band < self.bands) & (panel < self.panel_count)):
                self._store([total.value for total in tile.sums], batch, band, panel)

    def split(self) -> None:
        product, members = self.product, self.schedule.side
        for *batch, row, panel, member in lang.groups(*product.batch, product.rows, self.panel_count, size=members):
            tile, right = _Tile(self.schedule, product.dtype), self._right(batch, panel)
            for taps in lang.nested(*product.window):
                line = self._left(batch, row, taps)
                for part in self._stretches(tile, _HALF_STRETCH * members):
                    start = lang.index(0) if part is None else part[0] * part[1]
                    stop = product.depth if part is None else (start + part[1]).min(product.depth)
                    for step in lang.loop(start + member, stop, members):
                        tile.add(line(Span(step, 1)).lane, right(self._step(taps, step)))
            total = lang.fold_group(tile.sums[0].value, operator.add)
            with lang.when(member == 0):
                self._store([total], batch, row, panel)

    def _stretches(self, tile: _Tile, length: int) -> Iterator[tuple[Index, int] | None]:
        """The parts of the depth, as `lang.spans` takes them."""
        if not tile.in_halves:
            yield None
            return
        for number in lang.loop(dims.ceil_divide(self.product.depth, length)):
            with tile.stretch():
                yield number, length

    def _step(self, taps: Batch, position: Index) -> Index:
        return ravel(taps, self.product.window) * self.product.depth + position

    def _left(self, batch: Batch, row: Index, taps: Batch) -> Line:
        rows, schedule = self.product.rows, self.schedule
        is_whole = rows % (schedule.height * (schedule.side if schedule.kind == "staged" else 1)) == 0
        return self.product.left(batch, row if is_whole else row.min(rows - 1), taps)

    def _right(self, batch: Batch, panel: Index) -> Callable[[Position], Traced]:
        width, zeros = self.schedule.width, self.product.right_zero(batch)
        panel = panel.min(self.panel_count - 1) if self.schedule.kind == "staged" else panel
        zero = None if zeros is None else padded_load(zeros, Span(self.panels.start(panel), width))
        return lambda step: centred(self.panels.row(batch, panel, step), zero, factor_type(self.product.dtype))

    def _store(self, sums: Sequence[Traced], batch: Batch, band: Index, panel: Index) -> None:
        """The sums pass through an array, so that a processor compiles the epilogue once, and not for each register."""
        product, height, width = self.product, self.schedule.height, self.schedule.width
        y, bias, held = product.result(batch), product.bias(batch), lang.local((height, width), sums[0].dtype)
        for number, total in enumerate(sums):
            held[number, Span(0, width)] = total
        for span in lang.spans(product.columns, math.gcd(width, lang.target().lanes), (panel, width)):
            own = Span(span.start - self.panels.start(panel), span.lanes)
            store, term = y.storing(span), None if bias is None else bias[span]
            for row in range(height) if self.is_gpu else lang.loop(height):
                position = band * height + row
                with nullcontext() if product.rows % height == 0 else lang.when(position < product.rows):
                    store([position], held[row, own] if term is None else held[row, own] + term)


def _dealt(count: int, member: Index, members: int) -> Iterator[Index]:
    """The numbers below `count` that fall to one of several members."""
    for first in range(0, count, members):
        with nullcontext() if first + members <= count else lang.when(member + first < count):
            yield member + first
