"""Covers a whole product with tiles, in an order that suits the caches.

The right operand is cut into panels as wide as a tile, and the rows into blocks. A task multiplies one block by one
panel. A deep panel is taken in passes, each small enough to stay in the first-level cache while the block goes by.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import FLOATS, Arithmetic
from opsmith.backends.cpu.kernels.lane_arithmetic import MatrixDots
from opsmith.backends.cpu.kernels.paired_tile import PairedTile
from opsmith.backends.cpu.kernels.tile import Start, Tile, TileShape
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.types import Array, DType
from opsmith.lang import Buffer, Index, Span
from opsmith.lang.indices import Position, ravel
from opsmith.lang.storage import LOCAL_BYTES

FLOAT_BYTES = 4
LINE = 16  # floats in a cache line


@dataclass(frozen=True)
class Operands:
    left: Callable[[Index, Sequence[Index]], Buffer]  # the `depth` values that a row multiplies at some taps
    right: Buffer  # (length, columns), or packed as (panels, length, tile columns)
    result: Buffer  # (rows, columns)
    start: Start | None = None


@dataclass(frozen=True)
class Product:
    tile: TileShape
    rows: Dim
    columns: Dim
    depth: Dim
    taps: tuple[int, ...] = ()  # loops around the depth, such as a convolution's window
    arithmetic: Arithmetic = FLOATS  # the depth counts its steps

    @property
    def length(self) -> Dim:
        return math.prod(self.taps) * self.depth

    @property
    def panels(self) -> Dim:
        return dims.ceil_divide(self.columns, self.tile.columns)

    @property
    def weight_bytes(self) -> int:
        return dims.typical(self.length * self.columns) * self.arithmetic.step_bytes

    def packed(self, source: Buffer, count: int, matrices: Callable[[Array], Array]) -> Buffer:
        """`count` constant right operands, as panels. `matrices(source)` is (count, ..., columns)."""
        shape, dtype = self.packed_shape(count), self.arithmetic.right
        return lang.packed(source, shape, lambda original, out: fill_panels(matrices(original), out), dtype)

    def gathered(self, matrices: Buffer) -> Buffer:
        """Right operands that are not constant, (..., length, columns), as panels in scratch."""
        width, batch = self.tile.columns, matrices.shape[:-2]
        panels = lang.scratch((*batch, self.panels, self.length, width))
        # Where rows are contiguous, a task takes a few of them across all panels, and so reads whole cache lines.
        band = LINE if matrices.stride(-1) == 1 else 16 * LINE
        for *place, part, panel in lang.grid(*batch, dims.ceil_divide(self.length, band), self.panels):
            for columns in lang.spans(self.columns, width, (panel, width)):
                for step in lang.loop(part * band, (part * band + band).min(self.length)):
                    panels[*place, panel, step, columns + -panel * width] = matrices[*place, step, columns]
        return panels

    def packed_shape(self, count: int) -> list[int]:
        return [dims.evaluate(size, {}) for size in (count, self.panels, self.length, self.tile.columns)]

    def run(self, batch: Shape, groups: int, operands: Callable[[Sequence[Index], Index], Operands]) -> None:
        """A grid over all of `operands(position in the batch, group)`. Groups take turns within a block of rows."""
        height = self._block_rows()
        blocks = dims.ceil_divide(self.rows, height)
        for *position, block, group, panel in lang.grid(*batch, blocks, groups, self.panels):
            self.multiply(operands(position, group), block, height, panel)

    def multiply(self, operands: Operands, block: Index, height: int, panel: Position) -> None:
        """One task: the `block`-th run of `height` rows, times one panel."""
        outer, inner = self._loops()
        kind = PairedTile if isinstance(self.arithmetic, MatrixDots) else Tile
        passes, depth = math.prod(outer), self.depth // (*outer, *inner)[-1]
        # Between passes the sums wait here. They resume in the same order, so passes change no result.
        waiting = room((height, self.tile.columns), self.arithmetic.sums) if passes > 1 else None
        for columns in lang.spans(self.columns, self.tile.columns, (panel, self.tile.columns)):
            is_packed = operands.right.rank > 2
            right = operands.right.at(panel) if is_packed else operands.right.sliced(1, columns.start, columns.lanes)
            if is_packed and not isinstance(self.columns, int):  # the last panel is taken in several spans
                right = right.sliced(1, -lang.index(panel) * self.tile.columns + columns.start, columns.lanes)
            for turn in lang.loop(passes):
                for rows in lang.spans(self.rows, self.tile.rows, (block, height)):
                    first = -block * height + rows.start
                    tile = kind(rows, columns, dims.typical(right.shape[1]), operands.start, self.arithmetic)
                    if waiting:
                        with lang.when(turn > 0):
                            tile.restore(waiting, first)
                    for within in lang.nested(*inner):
                        *taps, chunk = (*lang.unravel(turn, outer), *within)
                        start, done = turn * (self.length // passes), ravel(within, inner) * depth
                        tile.accumulate(
                            _narrowed(operands.left, taps, chunk * depth, depth),
                            right.sliced(0, start + done, depth),
                            self._prefetcher(right, start, self.length // passes, block, height, rows, done)
                            if is_packed
                            else lambda _: None,
                        )
                    if waiting:
                        with lang.when(turn < passes - 1):
                            tile.save(waiting, first)
                    with lang.when(passes == 1 or turn == passes - 1):
                        tile.store(operands.result)

    def _block_rows(self) -> int:
        target = lang.target()
        # Neighbouring rows of a convolution share most of their taps.
        tile_bytes = self.tile.rows * max(dims.typical(self.depth), 1) * min(math.prod(self.taps), 4) * FLOAT_BYTES
        if self.weight_bytes <= target.l2_bytes // 4:
            tiles = min(max(target.l1_bytes // tile_bytes, 8), 16)
        else:
            # Each block streams all the weights from far away, so blocks are as large as the cache allows.
            tiles = max(target.l2_bytes * 2 // 5 // tile_bytes, 48 // self.tile.rows)
        if isinstance(self.rows, int) and self.rows:
            total = -(-self.rows // self.tile.rows)
            tiles = -(-total // max(round(total / tiles), 1))
        return tiles * self.tile.rows

    def _loops(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The taps, then the chunks of the depth: those that make the passes, and those within a pass."""
        if (
            lang.target().microcontroller
            or not isinstance(self.depth, int)
            or dims.typical(self.rows) <= self.tile.rows
        ):
            return (), (*self.taps, 1)
        most_steps = lang.target().l1_bytes // (self.tile.columns * self.arithmetic.step_bytes)
        for split in range(len(self.taps) + 1):
            if math.prod(self.taps[split:]) * self.depth <= most_steps:
                return self.taps[:split], (*self.taps[split:], 1)
        fewest = -(-self.depth // most_steps)
        return (*self.taps, next((n for n in range(fewest, 2 * fewest + 1) if self.depth % n == 0), 1)), ()

    def _prefetcher(
        self, panel: Buffer, start: Index, steps: Dim, block: Index, height: int, rows: Span, done: Index
    ) -> Callable[[Span], None]:
        """The tiles of a pass share the job of fetching the weights that follow it, so that memory never idles."""
        tiles = min(height, dims.typical(self.rows)) // self.tile.rows
        if tiles < 2 or self.weight_bytes < lang.target().l1_bytes:
            return lambda _: None
        share, turn = -(-self.tile.columns // tiles), (-block * height + rows.start) // self.tile.rows
        pace = lang.index(share)
        if not isinstance(self.rows, int):
            # Fewer tiles than expected each take more, up to the line that a run of two steps can fetch.
            present = ((-block * height + self.rows).min(height) // self.tile.rows).max(1)
            pace = ((present + (self.tile.columns - 1)) // present).min(max(share, LINE // 2))

        def fetch(run: Span) -> None:
            position = (turn * steps + done + run.start) * pace
            for line in range(0, share * run.lanes, LINE * FLOAT_BYTES // self.arithmetic.step_bytes):
                panel.prefetch(start + steps, position + line)

        return fetch


def takes_images_singly(pixels: Shape, weight_bytes: int) -> bool:
    """Whether a product should cover one image of a free batch, so that its rows are known. Each reads all weights."""
    is_known = isinstance(dims.product(pixels[1:]), int) and not isinstance(pixels[0], int)
    return is_known and dims.product(pixels[1:]) != 1 and weight_bytes <= lang.target().l2_bytes


def fits_stack(shape: Shape, dtype: DType) -> bool:
    """A firmware's stack is tiny."""
    nbytes = dims.product(shape) * dtype.itemsize
    return isinstance(nbytes, int) and nbytes <= LOCAL_BYTES and not lang.target().microcontroller


def room(shape: Shape, dtype: DType) -> Buffer:
    """For one task: on its stack if that is possible, which keeps the arena small."""
    if fits_stack(shape, dtype):
        return lang.local(tuple(map(dims.typical, shape)), dtype)
    return lang.scratch(shape, dtype, private=True)


def fill_panels(matrices: Array, panels: Array) -> None:
    """Copy (count, ..., columns) into (count, panels, length, tile columns)."""
    width = panels.shape[-1]
    for number in range(panels.shape[1]):
        columns = matrices[..., number * width : (number + 1) * width]
        panels[:, number].reshape(*columns.shape[:-1], width)[..., : columns.shape[-1]] = columns


def _narrowed(
    left: Callable[[Index, Sequence[Index]], Buffer], taps: Sequence[Index], start: Index, depth: Dim
) -> Callable[[Index], Buffer]:
    return lambda row: left(row, taps).sliced(0, start, depth)
