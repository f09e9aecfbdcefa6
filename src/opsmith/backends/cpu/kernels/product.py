"""The one product tile. Convolution, Winograd and matrix products differ only in how they address its operands.

A tile of the result stays in registers while the depth goes by: each step loads a few vectors of the right operand,
broadcasts one value of the left for each row, and multiplies every pair. The right operand is cut into panels as wide
as the tile. A task multiplies one block of rows, which stays in the second-level cache, by one panel.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.types import Array
from opsmith.lang import Buffer, Index, Span
from opsmith.lang.control import keep_order, var
from opsmith.lang.indices import Position
from opsmith.lang.targets import Target

T=lambda n,d: float(os.environ.get(n,d))
FLOAT_BYTES = 4
_LINE = 16  # floats in a cache line
_FMA_LATENCY = 4


@dataclass(frozen=True)
class Operands:
    """One product's operands. `left` gives the values, `depth` long, that a row multiplies at some taps."""

    left: Callable[[Index, tuple[Index, ...]], Buffer]
    right: Buffer  # (taps * depth, columns), or packed as (panels, taps * depth, tile columns)
    result: Buffer  # (rows, columns)
    bias: Buffer | None = None


@dataclass(frozen=True)
class Product:
    """The shape of a product, from which its tile and its blocking follow."""

    rows: Dim
    columns: Dim
    depth: Dim
    taps: tuple[int, ...] = ()  # loops around the depth, such as a convolution's window
    scattered: bool = False  # rows are not evenly spaced, so each needs an address register
    chosen: tuple[int, int] | None = None

    @cached_property
    def tile(self) -> tuple[int, int]:
        """Rows, and columns."""
        target = lang.target()
        if self.chosen:
            return self.chosen
        rows, vectors = min(self._candidates(target), key=lambda tile: self._cycles(target, *tile))
        return rows, vectors * target.lanes

    @property
    def length(self) -> Dim:
        return math.prod(self.taps) * self.depth

    @property
    def panels(self) -> Dim:
        return dims.ceil_divide(self.columns, self.tile[1])

    def packed(self, source: Buffer, count: int, matrices: Callable[[Array], Array]) -> Buffer:
        """`count` constant right operands as panels. `matrices(source)` is (count, ..., columns)."""
        return lang.packed(source, self.packed_shape(count), lambda original, out: fill_panels(matrices(original), out))

    def packed_shape(self, count: int) -> list[int]:
        return [dims.evaluate(size, {}) for size in (count, self.panels, self.length, self.tile[1])]

    def run(self, batch: Shape, groups: int, operands: Callable[[Sequence[Index], Index], Operands]) -> None:
        """A grid over the whole of `operands(batch position, group)`. Groups take turns within each block of rows."""
        block = self._block_rows()
        for *position, number, group, panel in lang.grid(*batch, dims.ceil_divide(self.rows, block), groups, self.panels):
            self.multiply(operands(position, group), (number, block), panel)

    def multiply(self, operands: Operands, part: tuple[Position, int], panel: Position) -> None:
        """One panel times the rows of `part`: the n-th block of so many."""
        number, block = part
        chunks, outer_loops = self._passes()
        loops = (*self.taps, chunks)
        passes = math.prod(loops[:outer_loops])
        # Between passes, a block's sums wait here. They resume in the same order, so the result is the same.
        waiting = lang.scratch((block, self.tile[1]), private=True)
        for columns in lang.spans(self.columns, self.tile[1], (panel, self.tile[1])):
            vectors = list(_vectors(columns.lanes))
            right = operands.right.at(panel) if operands.right.rank == 3 else operands.right.sliced(1, columns.start, columns.lanes)
            for turn in lang.loop(passes):
                for rows in lang.spans(self.rows, self.tile[0], part):
                    first = lang.index(rows.start) - lang.index(number) * block
                    sums = _Sums(rows.lanes, [min(lang.target().lanes, right.shape[1] - v.start) for v in vectors])
                    sums.start(operands.bias, columns, vectors)
                    if passes > 1:
                        with lang.when(turn > 0):
                            sums.load(waiting, first, vectors)
                    for inner in lang.nested(*loops[outer_loops:]):
                        *taps, chunk = (*lang.unravel(turn, loops[:outer_loops]), *inner)
                        length = self.depth // chunks
                        lefts = [operands.left(lang.index(rows.start) + row, tuple(taps)).sliced(0, chunk * length, length) for row in range(rows.lanes)]
                        step = _ravel((*taps, chunk), loops) * length
                        ahead = self._prefetcher(operands.right, panel, block, passes, turn, first // self.tile[0], _ravel(inner, loops[outer_loops:]) * length)
                        sums.accumulate(lefts, right.sliced(0, step, length), vectors, ahead)
                    if passes > 1:
                        with lang.when(turn < passes - 1):
                            sums.save(waiting, first, vectors)
                    with lang.when(turn == passes - 1 if passes > 1 else True):
                        sums.store(operands.result, rows, columns, vectors)

    def _candidates(self, target: Target) -> Iterator[tuple[int, int]]:
        for rows, vectors in itertools.product(range(1, (8 if self.scattered else 14) + 1), range(1, 9)):
            factors = rows if target.lane_multiply else 1 if target.fused_multiply else 2
            if rows * vectors + vectors + factors <= target.registers:
                yield rows, vectors

    def _cycles(self, target: Target, rows: int, vectors: int) -> float:
        """For one step of the depth, over the whole result."""

        def tile(rows: int, vectors: int) -> float:
            # Two multiply-adds and two loads a cycle; a load also takes a little from the multiply-adds.
            loads = vectors + rows / (4 if target.lane_multiply else 1)
            return max(rows * vectors / 2, loads / 2, _FMA_LATENCY) + T("LW",0.1) * (loads + vectors) if rows and vectors else 0

        def pieces(size: int, width: int) -> list[tuple[int, int]]:
            return [(width, size // width), (size % width, 1)]

        height, width = dims.typical(self.rows), -(-dims.typical(self.columns) // target.lanes)
        down = pieces(height, rows) if isinstance(self.rows, int) else [(rows, 64), (1, rows // 2)]
        total = sum(m * n * tile(r, v) for r, m in down for v, n in pieces(width, vectors))
        return total / (sum(r * m for r, m in down) or 1) + 1e-6 * vectors

    def _block_rows(self) -> int:
        target, tile_rows = lang.target(), self.tile[0]
        row_bytes = max(dims.typical(self.depth) * min(math.prod(self.taps), 4), 1) * FLOAT_BYTES
        if dims.typical(self.length * self.columns) * FLOAT_BYTES <= target.l2_bytes * T("SW",.25):
            tiles = min(max(int(T("AB",16384)) // row_bytes // tile_rows, int(T("MT",4))), 16)
        else:
            # Every block streams all the weights from far away, so blocks are few.
            tiles = max(int(target.l2_bytes * T("BB",.4)) // row_bytes, 48) // tile_rows
        if isinstance(self.rows, int) and self.rows:
            total = -(-self.rows // tile_rows)
            blocks = max(round(total / tiles), 1)
            tiles = -(-total // blocks)
        return tiles * tile_rows

    def _passes(self) -> tuple[int, int]:
        """How many chunks the depth is cut into, and how many of the loops (taps, then chunks) go outside the rows."""
        limit = int(T("KB",131072)) // (self.tile[1] * FLOAT_BYTES)
        if not isinstance(self.depth, int) or dims.typical(self.rows) <= self.tile[0]:
            return 1, 0
        for outer in range(len(self.taps) + 1):
            if math.prod(self.taps[outer:]) * self.depth <= limit:
                return 1, outer
        fewest = -(-self.depth // limit)
        return next((n for n in range(fewest, 2 * fewest + 1) if self.depth % n == 0), 1), len(self.taps) + 1

    def _prefetcher(
        self, right: Buffer, panel: Position, block: int, passes: int, turn: Index, tile: Index, done: Index
    ) -> Callable[[Span], None]:
        """The tiles of a pass share out the job of fetching the next pass's weights, which follow in memory."""
        if right.rank != 3 or dims.typical(self.length * self.columns) * FLOAT_BYTES < T("PF",32768):
            return lambda _: None
        width, steps = self.tile[1], self.length // passes
        share = -(-width // max(min(block, dims.typical(self.rows)) // self.tile[0], 1))

        def fetch(depth: Span) -> None:
            position = (turn + 1) * steps * width + (tile * steps + done + depth.start) * share
            for line in range(0, share * depth.lanes, _LINE):
                right.prefetch(panel, 0, position + line)

        return fetch


def fill_panels(matrices: Array, panels: Array) -> None:
    """Copy (count, ..., columns) into (count, panels, length, tile columns)."""
    width = panels.shape[-1]
    for number in range(panels.shape[1]):
        columns = matrices[..., number * width : (number + 1) * width]
        panels[:, number].reshape(*columns.shape[:-1], width)[..., : columns.shape[-1]] = columns


class _Sums:
    """The accumulators of one tile."""

    def __init__(self, rows: int, lanes: Sequence[int]) -> None:
        self.lanes = lanes
        self.rows = [[var(lang.constant(0.0, lanes=count)) for count in lanes] for _ in range(rows)]

    def start(self, bias: Buffer | None, columns: Span, vectors: Sequence[Span]) -> None:
        for number, vector in enumerate(vectors if bias else ()):
            value = bias[vector + columns.start].take(range(self.lanes[number]))
            for row in self.rows:
                row[number].value = value

    def accumulate(self, lefts: Sequence[Buffer], right: Buffer, vectors: Sequence[Span], ahead: Callable[[Span], None]) -> None:
        depth, by_lane = right.shape[0], lang.target().lane_multiply and lefts[0].stride(0) == 1
        unroll = depth if isinstance(depth, int) and 0 < depth <= 4 else 4 if by_lane else int(T("UN",2))
        for steps in lang.spans(depth, unroll):
            ahead(steps)
            runs = [left[steps] for left in lefts] if by_lane else []
            for step in range(steps.lanes):
                position = lang.index(steps.start) + step
                if step:
                    keep_order()
                weights = [right[position, Span(v.start, count)] for v, count in zip(vectors, self.lanes, strict=True)]
                for number, (left, row) in enumerate(zip(lefts, self.rows, strict=True)):
                    factor = runs[number].lane(step) if by_lane else left[position]
                    for weight, total in zip(weights, row, strict=True):
                        total.value = lang.fma(factor, weight, total.value)

    def save(self, buffer: Buffer, first: Position, vectors: Sequence[Span]) -> None:
        for key, total in self._places(first, vectors):
            buffer[key] = total.value

    def load(self, buffer: Buffer, first: Position, vectors: Sequence[Span]) -> None:
        for key, total in self._places(first, vectors):
            total.value = buffer[key]

    def store(self, result: Buffer, rows: Span, columns: Span, vectors: Sequence[Span]) -> None:
        if result.is_cheap_to_store(1):
            for number, row in enumerate(self.rows):
                for vector, total in zip(vectors, row, strict=True):
                    result[lang.index(rows.start) + number, vector + columns.start] = total.value.take(range(vector.lanes))
            return
        # A long epilogue runs in a loop: unrolled over the tile, it would spill, and be slow to compile.
        tile = lang.local((rows.lanes, sum(self.lanes)))
        self.save(tile, 0, vectors)
        for number in lang.loop(rows.lanes):
            for vector in vectors:
                result[number + rows.start, vector + columns.start] = tile[number, vector]

    def _places(self, first: Position, vectors: Sequence[Span]) -> Iterator[tuple[tuple[Index, Span], var]]:
        for number, row in enumerate(self.rows):
            for vector, count, total in zip(vectors, self.lanes, row, strict=True):
                yield (lang.index(first) + number, Span(vector.start, count)), total


def _vectors(columns: int) -> Iterator[Span]:
    lanes = lang.target().lanes
    return (Span(start, min(lanes, columns - start)) for start in range(0, columns, lanes))


def _ravel(position: Sequence[Index], shape: Sequence[int]) -> Index:
    flat = lang.index(0)
    for part, size in zip(position, shape, strict=True):
        flat = flat * size + part
    return flat
