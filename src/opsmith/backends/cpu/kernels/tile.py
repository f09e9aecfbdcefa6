"""The one product tile: a few rows by a few vectors of a result, kept in registers while the depth goes by.

Each step loads the vectors of the right operand, broadcasts one value of the left for each row, and multiplies every
pair. Convolution, Winograd and matrix products differ only in where they find those operands.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.lang import Buffer, Index, Span
from opsmith.lang.control import keep_order
from opsmith.lang.indices import Position

_FMA_LATENCY = 4  # cycles
_INTERLEAVED = 4  # vectors that go through a long epilogue side by side, to hide its latency
_MOST_ROWS = 12
_MOST_SCATTERED_ROWS = 8  # each takes an address register


class TileShape(NamedTuple):
    rows: int
    columns: int


def choose_tile(rows: Dim, columns: Dim, scattered: bool = False) -> TileShape:
    """The shape that fits the registers and covers the result in the fewest cycles, its remainders included."""
    target = lang.target()
    across = -(-dims.typical(columns) // target.lanes)

    def step_cycles(height: int, vectors: int) -> float:
        # Two multiply-adds and two loads a cycle, and each load also takes a little from the multiply-adds.
        loads = vectors + height / (4 if target.lane_multiply else 1)
        return max(height * vectors / 2, loads / 2, _FMA_LATENCY) + (loads + vectors) / 10 if height and vectors else 0

    def cycles_per_row(height: int, vectors: int) -> float:
        # A free row count leaves its remainder to tiles of one row.
        down = _pieces(rows, height) if isinstance(rows, int) and rows else [(height, 64), (1, height // 2)]
        total = sum(m * n * step_cycles(h, v) for h, m in down for v, n in _pieces(across, vectors))
        return total / sum(h * m for h, m in down)

    heights = range(1, (_MOST_SCATTERED_ROWS if scattered else _MOST_ROWS) + 1)
    candidates = [(h, vectors) for vectors, h in itertools.product(range(1, 9), heights) if _fits(h, vectors)]
    height, vectors = min(candidates, key=lambda shape: cycles_per_row(*shape))
    return TileShape(height, vectors * target.lanes)


def tallest(columns: int) -> int:
    """The most rows, each with an address of its own, that a tile of this width has room for."""
    return max(h for h in range(1, _MOST_SCATTERED_ROWS + 1) if _fits(h, columns // lang.target().lanes))


def _fits(height: int, vectors: int) -> bool:
    target = lang.target()
    # Rows that are multiplied by lane each hold a register; so does a broadcast that is used only once.
    factors = height if target.lane_multiply or vectors == 1 else 1 if target.fused_multiply else 2
    return height * vectors + vectors + factors <= target.registers


def _pieces(size: int, width: int) -> list[tuple[int, int]]:
    return [(width, size // width), (size % width, 1)]


class Tile:
    """The sums for `rows` by `columns` of a result. Where the right operand is padded to `width`, they fill vectors."""

    def __init__(self, rows: Span, columns: Span, width: int, bias: Buffer | None) -> None:
        lanes = lang.target().lanes
        self.rows, self.columns = rows, columns
        self.vectors = [Span(start, min(lanes, width - start)) for start in range(0, columns.lanes, lanes)]
        self.wanted = [Span(start, min(lanes, columns.lanes - start)) for start in range(0, columns.lanes, lanes)]
        starts = [
            bias[wanted + columns.start].take(range(vector.lanes)) if bias else lang.constant(0.0, lanes=vector.lanes)
            for vector, wanted in zip(self.vectors, self.wanted, strict=True)
        ]
        self.sums = [[lang.var(start) for start in starts] for _ in range(rows.lanes)]

    def accumulate(self, left: Callable[[Index], Buffer], right: Buffer, meanwhile: Callable[[Span], None]) -> None:
        """Add `left(row)`, a vector, times `right`, a matrix. `meanwhile` is told of each run of steps."""
        lefts = [left(lang.index(self.rows.start) + row) for row in range(self.rows.lanes)]
        depth = right.shape[0]
        unrolled = depth if isinstance(depth, int) and 0 < depth <= 4 else 4 if _is_by_lane(lefts) else 2
        for steps in lang.spans(depth, unrolled):
            meanwhile(steps)
            self.advance(lefts, right, steps)

    def advance(self, lefts: Sequence[Buffer], right: Buffer, steps: Span) -> None:
        """Take a run of steps along the depth. `lefts` has a vector for each row."""
        runs = [row[steps] for row in lefts] if _is_by_lane(lefts) else []
        for step in range(steps.lanes):
            if step:
                keep_order()
            position = lang.index(steps.start) + step
            weights = [right[position, vector] for vector in self.vectors]
            for row, sums in enumerate(self.sums):
                factor = runs[row].lane(step) if runs else lefts[row][position]
                for weight, total in zip(weights, sums, strict=True):
                    total.value = lang.fma(factor, weight, total.value)

    def save(self, buffer: Buffer, first_row: Position) -> None:
        for place, total in self.places(first_row):
            buffer[place] = total.value

    def restore(self, buffer: Buffer, first_row: Position) -> None:
        for place, total in self.places(first_row):
            total.value = buffer[place]

    def store(self, result: Buffer) -> None:
        top, left = lang.index(self.rows.start), self.columns.start
        if result.is_cheap_to_store(1):
            for row, sums in enumerate(self.sums):
                for wanted, total in zip(self.wanted, sums, strict=True):
                    result[top + row, wanted + left] = total.value.take(range(wanted.lanes))
            return
        # A long epilogue runs in a loop: unrolled over the tile, it would spill, and be slow to compile.
        parked = lang.local((self.rows.lanes, sum(vector.lanes for vector in self.vectors)))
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


def _is_by_lane(lefts: Sequence[Buffer]) -> bool:
    return lang.target().lane_multiply and lefts[0].stride(0) == 1
