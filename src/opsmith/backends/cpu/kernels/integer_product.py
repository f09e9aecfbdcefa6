"""Integer products on the one product tile.

A task decodes a block of rows into a strip, in the type that the processor multiplies, and takes it through a band of
panels. Wherever it fits, an operand is stored with its zero point taken off. If the stored a and b are instead short
of that by p and q, then

    sum (a + p)(b + q) = sum ab + q sum a + p sum (b + q)

and each sum starts from the last two terms: one for its row, and one for its column.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT8, INT16, Arithmetic, CrossedDots, Dots, SplitDots
from opsmith.backends.cpu.kernels.lane_arithmetic import MatrixDots, WideningDots, byte_arithmetic
from opsmith.backends.cpu.kernels.product import Operands, Product, room
from opsmith.backends.cpu.kernels.tile import choose_tile
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, INT64, Array, DType
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.indices import Position
from opsmith.lang.storage import LOCAL_BYTES

UINT8 = np.dtype(np.uint8)

_FEW_ROWS = 3  # up to here, fetching large weights costs more than widening them
_CROSSED_WEIGHTS = 1024  # with fewer, the term for each row costs what crossing saves
_MOST_ROWS = 128  # in a block
_FEWEST_TILES = 4  # in a block, to pay for fetching a panel
_TASKS = 8  # enough to share out


def applies(left: Value, right: Value, right_zero: Value) -> bool:
    is_known = right.data is not None and right_zero.data is not None
    return right.dtype.itemsize == 1 and right.type.size != 0 and (is_known or left.dtype.itemsize == 1)


@dataclass(frozen=True)
class Row:
    """One row of a strip."""

    values: Buffer
    zero: Traced

    def copy(self, start: Position, source: Buffer, length: Dim) -> None:
        for span in _covering(length):
            self.values[span + start] = self._encoded(source[span])

    def pad(self, length: Dim) -> None:
        for span in _covering(length):
            self.values[span] = self._encoded(self.zero)

    def _encoded(self, x: Traced) -> Traced:
        if x.dtype == self.values.dtype:
            return x
        if self.values.dtype == INT16:
            return x.astype(INT16) - self.zero.astype(INT16)
        return (x.view(UINT8) ^ 0x80).view(self.values.dtype)


@dataclass(frozen=True)
class Right:
    panels: Buffer  # (..., panels, steps, tile columns, group)
    sums: Buffer | None = None  # (..., columns): of each column less its zero point
    crossed: Buffer | None = None  # (..., columns): what crossing adds

    def at(self, *position: Position) -> "Right":
        return Right(self.panels.at(*position), *(b and b.at(*position) for b in (self.sums, self.crossed)))


@dataclass(frozen=True)
class IntegerOperands:
    decode: Callable[[Index, Row], None]  # fills the strip with a row of the left operand
    left_zero: Buffer  # (rows,); they differ only if `centres_left`
    right: Right
    right_zero: Buffer | None  # (columns,); needed only for packed panels
    result: Buffer  # (rows, columns)
    bias: Buffer | None


@dataclass(frozen=True)
class IntegerProduct:
    product: Product
    length: Dim
    left: DType
    right: DType

    @classmethod
    def of(
        cls, sizes: Shape, left: DType, right: DType, sums: DType, is_packed: bool, zeros_vary: bool = False
    ) -> Self:
        """`sizes` are the rows, columns and depth. `zeros_vary` if each row has a zero point of its own."""
        rows, columns, length = sizes
        target, weights = lang.target(), dims.typical(length * columns)
        has_pairs, are_bytes = ("int16", "int16") in target.dots, is_packed and left.itemsize == 1 and sums == INT32
        crosses = target.cheap_adds and weights >= _CROSSED_WEIGHTS and dims.typical(columns) > target.lanes
        streams = dims.at_one(rows) <= _FEW_ROWS and not (crosses and 2 * weights <= target.l2_bytes // 2)
        arithmetic: Arithmetic = Dots(INT16, INT16, sums, 2 if has_pairs else 1)
        if target.lane_multiply and sums == INT32:
            arithmetic = byte_arithmetic(rows, length, streams, zeros_vary) if are_bytes else WideningDots()
        elif are_bytes and ("uint8", "int8") in target.dots and not zeros_vary:
            arithmetic = Dots(UINT8, INT8, INT32, 4)
        elif are_bytes and has_pairs and streams:
            arithmetic = SplitDots()
        elif are_bytes and crosses:
            arithmetic = CrossedDots()
        return cls._with(arithmetic, sizes, left, right)

    @classmethod
    def of_pairs(cls, sizes: Shape) -> Self:
        """For sums of a few bytes, which are centred already and take 16 bits."""
        return cls._with(CrossedDots() if lang.target().cheap_adds else Dots(INT16, INT16, INT32, 2), sizes, INT8, INT8)

    @classmethod
    def _with(cls, arithmetic: Arithmetic, sizes: Shape, left: DType, right: DType) -> Self:
        rows, columns, length = sizes
        tile, steps = choose_tile(rows, columns, arithmetic=arithmetic), dims.ceil_divide(length, arithmetic.group)
        return cls(Product(tile, rows, columns, steps, arithmetic=arithmetic), length, left, right)

    @property
    def arithmetic(self) -> Arithmetic:
        return self.product.arithmetic

    @property
    def centres_left(self) -> bool:
        return self.left.itemsize < self.arithmetic.left.itemsize

    @property
    def centres_right(self) -> bool:
        return self.arithmetic.right == INT16

    @property
    def right_origin(self) -> int:
        """What a right operand that is not centred is stored from, so that it fits a byte of the wanted sign."""
        return int(np.iinfo(self.right).min) + (128 if self.arithmetic.right == INT8 else 0)

    @property
    def is_crossed(self) -> bool:
        return isinstance(self.arithmetic, CrossedDots)

    def packed(self, source: Buffer, zero: Buffer, count: int, lines: Callable[[Array, Array | int], Array]) -> Right:
        """`count` constant right operands. `lines(source, origin)` has each column in turn, less its origin."""
        group, lanes = self.arithmetic.group, lang.target().lanes
        _, panels, steps, width = self.product.packed_shape(count)
        length, columns = dims.typical(self.length), dims.typical(self.product.columns)

        def stored(original: Array, origin: Array | int) -> Array:
            values = np.zeros((count, panels * width, steps * group), INT16)
            values[:, :columns, :length] = lines(original, origin).reshape(count, columns, length)
            return values

        def fill_panels(original: Array, zeros: Array, result: Array) -> None:
            values = stored(original, zeros if self.centres_right else self.right_origin)
            if self.is_crossed:
                pairs = values.view(INT32).reshape(count, panels, -1, lanes, steps, 2).transpose(0, 1, 4, 2, 5, 3)
                result.view(INT32).reshape(pairs.shape)[...] = pairs
                return
            if isinstance(self.arithmetic, MatrixDots):
                eights = values.astype(INT8).view(INT64).reshape(count, panels, -1, lanes, steps, 2)
                result.view(INT64).reshape(count, panels, steps, -1, 2, lanes)[...] = eights.transpose(0, 1, 4, 2, 5, 3)
                return
            values = values.reshape(count, panels, width, steps, group).swapaxes(2, 3)
            result[...] = values[..., :2] | values[..., 2:] << 8 if isinstance(self.arithmetic, SplitDots) else values

        def fill_sums(original: Array, zeros: Array, result: Array) -> None:
            result[...] = stored(original, zeros)[:, :columns].sum(-1, np.int64)

        def fill_crossed(original: Array, zeros: Array, result: Array) -> None:
            values = stored(original, zeros)[:, :columns]
            result[...] = sum((values[..., n::4].astype(INT32) * values[..., n + 2 :: 4]).sum(-1) for n in (0, 1))

        def pack(fill: Callable[..., None], dtype: DType, *shape: int) -> Buffer:
            return lang.packed((source, zero), (count, *shape), fill, dtype)

        return Right(
            pack(fill_panels, self.arithmetic.right, panels, steps, width, self.arithmetic.stored),
            None if self.centres_left else pack(fill_sums, self.arithmetic.sums, columns),
            pack(fill_crossed, INT32, columns) if self.is_crossed else None,
        )

    def gathered(self, batch: Shape, centred: Callable[[Sequence[Index], Index, Span], Traced]) -> Right:
        """Right operands that are not constant. `centred(position, step, columns)` gives their values, as int16."""
        product, group, width = self.product, self.arithmetic.group, self.product.tile.columns
        panels = lang.scratch((*batch, product.panels, product.depth, width, group), INT16)
        for *position, panel in lang.grid(*batch, product.panels):
            lines = panels.at(*position, panel).grouped(1, 2)
            for columns in lang.spans(product.columns, width, (panel, width)):
                place = Span((-panel * width + columns.start) * group, columns.lanes * group)
                for step in lang.loop(product.depth):
                    # Past the end the strip holds zeros, so any value will do.
                    rows = [centred(position, (step * group + n).min(self.length - 1), columns) for n in range(group)]
                    order = [n * columns.lanes + lane for lane in range(columns.lanes) for n in range(group)]
                    lines[step, place] = lang.join(rows).take(order)
        return Right(panels)

    def run(self, batch: Shape, operands: Callable[[Sequence[Index]], IntegerOperands]) -> None:
        """A grid over all of `operands(position in the batch)`."""
        product, arithmetic, height = self.product, self.arithmetic, self._block_rows()
        blocks = dims.ceil_divide(product.rows, height)
        band = self._band_panels(dims.typical(dims.product(batch) * blocks))
        for *position, part, block in lang.grid(*batch, dims.ceil_divide(product.panels, band), blocks):
            own, first = operands(position), block * height
            count = (-first + product.rows).min(height)
            strip = room((height, product.depth, arithmetic.group), arithmetic.left)
            zero = own.left_zero[0] if own.left_zero.stride(0) == 0 else None
            for row in lang.loop(count):
                if self.length % arithmetic.group != 0:
                    with lang.when(isinstance(self.length, int) or lang.index(self.length) > 0):
                        strip[row, product.depth - 1, Span(0, arithmetic.group)] = 0
                own.decode(
                    first + row, Row(strip.at(row).grouped(2), own.left_zero[first + row] if zero is None else zero)
                )
            self.multiply(strip, own, block, part * band, (part * band + band).min(product.panels))

    def multiply(self, strip: Buffer, own: IntegerOperands, block: Index, panel: Index, end: Index | Dim) -> None:
        """A block of decoded rows, (rows, steps, group), times the panels from one up to another."""
        height = dims.typical(strip.shape[0])
        first = block * height
        count = (-first + self.product.rows).min(height)
        terms = self._row_terms(strip.grouped(1, 2), count, own)
        if isinstance(self.arithmetic, MatrixDots):
            self.arithmetic.interleave(strip, count)
        start, left = functools.partial(self._start, own, terms, first), functools.partial(_row_of, strip, first)
        for number in lang.loop(panel, end):
            self.product.multiply(Operands(left, own.right.panels, own.result, start), block, height, number)

    def _row_terms(self, strip: Buffer, count: Index, own: IntegerOperands) -> Buffer | None:
        """For each row, what crossing adds to its sums; or else its own sum, if the right operand is not centred."""
        if self.centres_right and not self.is_crossed:
            return None
        terms, lanes = lang.local((dims.typical(strip.shape[0]),), INT32), lang.target().lanes
        width = lanes * INT32.itemsize // strip.dtype.itemsize
        zero = own.right_zero
        is_needed = self.is_crossed or zero is None or zero.stride(0) != 0 or zero[0] != self.right_origin
        for row in lang.loop(count):
            total = lang.var(lang.constant(0, INT32, lanes))
            with lang.when(is_needed):
                for span in lang.spans(strip.shape[1], width):
                    values = strip[row, span].take(range(width))
                    ones = lang.constant(1, INT16 if strip.dtype == INT16 else INT8, width)
                    others = values.take([lane ^ 2 for lane in range(width)]) if self.is_crossed else ones
                    total.value = lang.dot(values, others, total.value)
            # Each crossed product is in two lanes.
            terms[row] = total.value.take(range(0, lanes, 1 + self.is_crossed)).fold(operator.add)
        return terms

    def _start(
        self, own: IntegerOperands, terms: Buffer | None, first: Index, rows: Span, columns: Span
    ) -> list[Traced]:
        dtype = self.arithmetic.sums
        start = own.bias[columns] if own.bias else lang.constant(0, dtype, columns.lanes)
        if own.right.sums:
            origin = int(np.iinfo(self.left).min) - int(np.iinfo(self.arithmetic.left).min)
            start += (origin - own.left_zero[0].astype(dtype)) * own.right.sums[columns]
        if terms is None:
            return [start] * rows.lanes
        if own.right.crossed:
            start -= own.right.crossed[columns]
            return [start - terms[-first + rows.start + row] for row in range(rows.lanes)]
        assert own.right_zero
        shortfall = self.right_origin - own.right_zero[columns if own.right_zero.stride(0) else 0].astype(dtype)
        return [start + shortfall * terms[-first + rows.start + row] for row in range(rows.lanes)]

    def _block_rows(self) -> int:
        rows, height = self.product.rows, self.product.tile.rows
        tile_bytes = height * max(dims.typical(self.product.depth), 1) * self.arithmetic.group
        tile_bytes *= self.arithmetic.left.itemsize
        # Half the first-level cache if that is enough, and on the stack if at all possible.
        tiles = (
            max(lang.target().l1_bytes // 2 // tile_bytes, min(LOCAL_BYTES // tile_bytes, _FEWEST_TILES))
            or _FEWEST_TILES
        )
        tiles = min(tiles, _MOST_ROWS // height)
        if isinstance(rows, int) and rows:
            total = -(-rows // height)
            tiles = -(-total // -(-total // min(tiles, max(total // _TASKS, _FEWEST_TILES))))
        return tiles * height

    def _band_panels(self, blocks: int) -> int:
        """A band stays in the second-level cache while the blocks go by. Each further band decodes them again."""
        panels = max(dims.typical(self.product.panels), 1)
        bands = -(-self.product.weight_bytes // (lang.target().l2_bytes // 2))
        shared = min(-(-_TASKS // max(blocks, 1)), dims.typical(self.product.columns) // 64)
        return -(-panels // max(bands, shared, 1))


def lines_from(rows: Array, origin: Array | int) -> Array:
    """Each row less its origin, of which there is one for each or one for all."""
    return rows.reshape(len(rows), -1).astype(INT16) - np.reshape(origin, (-1, 1)).astype(INT16)


def _row_of(strip: Buffer, first: Index, row: Index, _: Sequence[Index]) -> Buffer:
    return strip.at(row - first)


def _covering(length: Dim) -> Iterator[Span]:
    """Spans that cover a length. The last may overlap the one before, which is faster than a ragged one."""
    widest = 2 * lang.target().lanes
    if not isinstance(length, int):
        yield from lang.spans(length, widest)
        return
    width = min(widest, 1 << length.bit_length() - 1)
    end = length - width
    yield from (
        Span(start, width) for start in (range(0, end, width) if end <= 4 * width else lang.loop(0, end, width))
    )
    yield Span(end, width)
