"""The one product tile: a few rows by a few vectors of a result, kept in registers while the depth goes by.

Each step loads the vectors of the right operand, broadcasts one value of the left for each row, and multiplies every
pair. Convolution, Winograd and matrix products differ only in where they find those operands, and integers from floats
only in their `Arithmetic`.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import FLOATS, Arithmetic
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.control import keep_order
from opsmith.lang.indices import Position

_FMA_LATENCY = 4  # cycles
_INTERLEAVED = 4  # vectors that go through a long epilogue side by side, to hide its latency
_MOST_SCATTERED_ROWS = 8  # each takes an address register

Start = Callable[[Span, Span], Sequence[Traced]]  # what each of some rows begins as, in some columns


class TileShape(NamedTuple):
    rows: int
    columns: int


def choose_tile(
    rows: Dim, columns: Dim, scattered: bool = False, arithmetic: Arithmetic = FLOATS, is_batch: bool = False
) -> TileShape:
    """The shape that fits the registers and covers the result in the fewest cycles, its remainders included."""
    across = -(-dims.typical(columns) // arithmetic.lanes)

    def step_cycles(height: int, vectors: int) -> float:
        # Two multiply-adds and two loads a cycle, and each load also takes a little from the multiply-adds.
        loads = arithmetic.loads(height, vectors)
        if not (height and vectors):
            return 0
        multiplies = height * (vectors + arithmetic.conversions)
        if lang.target().bunched_loads:
            bunches = vectors / arithmetic.held(vectors)
            return max(multiplies, 2 * _FMA_LATENCY) + loads + bunches * _FMA_LATENCY
        return max(multiplies / 2, loads / 2, _FMA_LATENCY) + (loads + vectors) / 10

    def cycles_per_row(height: int, vectors: int) -> float:
        # A free row count leaves its remainder to tiles of one row. If it `is_batch`, that is often all there is.
        free = [(height, 1), (1, height)] if is_batch else [(height, 64), (1, height // 2)]
        down = _pieces(rows, height) if isinstance(rows, int) and rows else free
        total = sum(m * n * step_cycles(h, v) for h, m in down for v, n in _pieces(across, vectors))
        return total / sum(h * m for h, m in down)

    heights = [h for h in arithmetic.heights if not scattered or h <= _MOST_SCATTERED_ROWS]
    candidates = [(h, v) for v, h in itertools.product(range(1, 9), heights) if _fits(h, v, arithmetic)]
    height, vectors = min(candidates, key=lambda shape: cycles_per_row(*shape))
    return TileShape(height, vectors * arithmetic.lanes)


def tallest(columns: int) -> int:
    """The most rows, each with an address of its own, that a tile of this width has room for."""
    return max(h for h in range(1, _MOST_SCATTERED_ROWS + 1) if _fits(h, columns // lang.target().lanes))


def _fits(height: int, vectors: int, arithmetic: Arithmetic = FLOATS) -> bool:
    return arithmetic.registers(height, vectors) <= lang.target().registers


def _pieces(size: int, width: int) -> list[tuple[int, int]]:
    return [(width, size // width), (size % width, 1)]


class Tile:
    """The sums for `rows` by `columns` of a result. Where the right operand is padded to `width`, they fill vectors."""

    def __init__(
        self, rows: Span, columns: Span, width: int, start: Start | None, arithmetic: Arithmetic = FLOATS
    ) -> None:
        lanes = arithmetic.lanes
        self.rows, self.columns, self.arithmetic = rows, columns, arithmetic
        self.vectors = [Span(first, min(lanes, width - first)) for first in range(0, columns.lanes, lanes)]
        self.wanted = [Span(first, min(lanes, columns.lanes - first)) for first in range(0, columns.lanes, lanes)]
        self.sums: list[list[lang.var]] = [[] for _ in range(rows.lanes)]
        for vector, wanted in zip(self.vectors, self.wanted, strict=True):
            zeros = [lang.constant(0, arithmetic.sums, vector.lanes)] * rows.lanes
            for sums, value in zip(self.sums, start(rows, wanted + columns.start) if start else zeros, strict=True):
                sums.append(lang.var(value.take(range(vector.lanes)).astype(arithmetic.sums)))

    def accumulate(self, left: Callable[[Index], Buffer], right: Buffer, meanwhile: Callable[[Span], None]) -> None:
        """Add `left(row)`, a vector, times `right`, a matrix. `meanwhile` is told of each run of steps."""
        lefts = [left(lang.index(self.rows.start) + row) for row in range(self.rows.lanes)]
        depth = right.shape[0]
        # With one run in a turn, counting the loop would take a tenth of what a narrow core can issue.
        unrolled = depth if isinstance(depth, int) and 0 < depth <= 4 else 2 * (self._run(lefts) or 1)
        for steps in lang.spans(depth, unrolled):
            meanwhile(steps)
            self.advance(lefts, right, steps)

    def advance(self, lefts: Sequence[Buffer], right: Buffer, steps: Span) -> None:
        """Take a run of steps along the depth. `lefts` has a vector for each row."""
        if self._run(lefts):
            self._advance_by_lane(lefts, right, steps)
            return
        for step in range(steps.lanes):
            if step:
                keep_order()
            position = lang.index(steps.start) + step
            weights = [self.arithmetic.weights(right, position, vector) for vector in self.vectors]
            for row, sums in enumerate(self.sums):
                factor = self.arithmetic.factor(lefts[row], position)
                for weight, total in zip(weights, sums, strict=True):
                    total.value = self.arithmetic.add(factor, weight, total.value)

    def _advance_by_lane(self, lefts: Sequence[Buffer], right: Buffer, steps: Span) -> None:
        """Each register is loaded again as soon as it is done with, so that an in-order core seldom waits.

        With `bunched_loads`, that is put off until all of them are done with.
        """
        arithmetic, count, run = self.arithmetic, len(self.vectors), self.arithmetic.run
        held, is_bunched = arithmetic.held(count), lang.target().bunched_loads
        order = list(itertools.product(range(steps.lanes), range(count)))
        coming = (arithmetic.weights(right, lang.index(steps.start) + step, self.vectors[n]) for step, n in order)

        def run_of(row: Buffer, first: int) -> Traced:
            return arithmetic.factors(row, Span(first, min(run, steps.lanes - first)) + steps.start)

        weights = deque(itertools.islice(coming, 1))
        factors = [run_of(row, 0) for row in lefts]
        for step, number in order:
            if not (is_bunched and len(weights) > (step + number == 0)):
                weights.extend(itertools.islice(coming, held - len(weights)))
            weight = weights.popleft()
            ends_run = number == count - 1 and (step + 1) % run == 0 and step + 1 < steps.lanes
            for row, sums in enumerate(self.sums):
                factor = arithmetic.picked(factors[row], step % run)
                sums[number].value = arithmetic.add(factor, weight, sums[number].value)
                if ends_run and not is_bunched:
                    factors[row] = run_of(lefts[row], step + 1)
            keep_order()
            if ends_run and is_bunched:
                factors = [run_of(row, step + 1) for row in lefts]

    def _run(self, lefts: Sequence[Buffer]) -> int:
        return self.arithmetic.run if lefts[0].stride(0) == self.arithmetic.group else 0

    def save(self, buffer: Buffer, first_row: Position) -> None:
        for place, total in self.places(first_row):
            buffer[place] = total.value

    def restore(self, buffer: Buffer, first_row: Position) -> None:
        for place, total in self.places(first_row):
            total.value = buffer[place]

    def store(self, result: Buffer) -> None:
        top, left = lang.index(self.rows.start), self.columns.start
        if result.is_cheap_to_store(1):
            # Vectors that are narrowed go together, so that the packing instructions work on full registers.
            count = max(result.dtype.itemsize // result.memory_dtype.itemsize, 1)
            for first in range(0, len(self.wanted), count):
                wanted = Span(self.wanted[first].start, sum(part.lanes for part in self.wanted[first : first + count]))
                store = result.storing(wanted + left)
                for row, sums in enumerate(self.sums):
                    totals = lang.join([total.value for total in sums[first : first + count]])
                    store([top + row], totals.take(range(wanted.lanes)))
            return
        # A long epilogue runs in a loop: unrolled over the tile, it would spill, and be slow to compile.
        parked = lang.local((self.rows.lanes, sum(vector.lanes for vector in self.vectors)), result.dtype)
        self.save(parked, 0)
        width = _INTERLEAVED * lang.target().lanes
        for number in lang.loop(self.rows.lanes):
            for start in range(0, self.columns.lanes, width):
                wanted = Span(start, min(width, self.columns.lanes - start))
                result[top + number, wanted + left] = parked[number, wanted]

    def places(self, first_row: Position) -> Iterator[tuple[tuple[Index, Span], lang.var]]:
        for row, sums in enumerate(self.sums):
            for vector, total in zip(self.vectors, sums, strict=True):
                yield (lang.index(first_row) + row, vector), total
