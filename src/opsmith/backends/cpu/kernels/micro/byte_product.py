"""Products of bytes by constant bytes, on `byte_dot`: vectors run along the depth, and each sum is a scalar register.

Both operands are multiplied as int8, with their zero points p and q left in. Since

    sum (a - p)(b - q) = sum ab - p sum (b - q) - q sum a

the second term joins the bias when the weights are packed. The third is needed only where b - q does not fit a byte.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT8
from opsmith.backends.cpu.kernels.integer_product import Row
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import INT32, INT64, Array
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.control import keep_order
from opsmith.lang.dots import byte_dot
from opsmith.lang.indices import Position

_SUMS = 4  # in a tile; with their operands and addresses they take all 14 registers
_UNROLLED = 4  # steps in one turn of a loop, for a tile of two rows; more would cost flash and gain little


class Constants(NamedTuple):
    weight: Buffer
    weight_zero: Buffer
    x_zero: Buffer
    bias: Buffer | None
    is_centred: bool  # each weight less its zero point fits int8


@dataclass(frozen=True)
class ByteRow(Row):
    """One row of the left operand, gathered as int8."""

    def copy(self, start: Position, source: Buffer, length: Dim) -> None:
        for span in _pieces(dims.typical(length)):
            self.values[span + start] = _signed(source[span])

    def pad(self, length: Dim) -> None:
        for span in _pieces(dims.typical(length)):
            self.values[span] = _signed(self.zero)


def multiply(
    y: Buffer,
    groups: int,
    depth: int,
    constants: Constants,
    lines: Callable[[Array], Array],
    gather: Callable[[Index, Index, Row], None],
    matrix: Buffer | None = None,
) -> None:
    """Fill `y`, (rows, outputs), from `lines(weight)`, (outputs, depth).

    `gather(row, group, into)` writes a row of the left operand. If that operand is a `matrix` already,
    (rows, groups * depth), it is read where it lies whenever that is possible.
    """
    target, count, columns = lang.target(), y.shape[0], dims.typical(y.shape[1]) // groups
    # A vector of results needs all the sums for one row. Without vectors, a square tile unpacks the fewest bytes.
    height = 1 if target.lanes > 1 or count == 1 else 2
    shortest = max(target.scalar_dot // 2, 4)  # half a vector is widened as it is loaded
    length = -(-depth // shortest) * shortest
    weights = _Weights.packed(constants, lines, groups, columns, length, _SUMS // height)
    is_direct = matrix is not None and matrix.dtype == INT8 and length == depth and matrix.stride(1) in (0, 1)
    strip = lang.scratch((height, length), INT8)

    for _ in lang.grid():
        if not (is_direct or constants.is_centred):  # the padding has zeros for weights, but counts in a row's sum
            for row, step in lang.nested(height, (depth, length)):
                strip[row, step] = 0
        for rows in lang.spans(count, height):
            for group in lang.loop(groups):
                if matrix and is_direct:
                    lefts = [matrix.at(rows.start + n).sliced(0, group * depth, depth) for n in range(rows.lanes)]
                else:
                    for row in lang.loop(rows.lanes):
                        gather(
                            row + rows.start,
                            group,
                            ByteRow(strip.at(row), constants.x_zero.grouped(constants.x_zero.rank)[0]),
                        )
                    lefts = [strip.at(row) for row in range(rows.lanes)]
                _multiply_rows(y.sliced(1, group * columns, columns), rows.start, lefts, weights.at(group))


class _Weights(NamedTuple):
    panels: Buffer  # (groups, panels, length * width): each step of the depth, for one column after the other
    starts: Buffer  # (groups, columns)
    zeros: Buffer | None  # (groups, columns)
    width: int

    @classmethod
    def packed(
        cls, constants: Constants, lines: Callable[[Array], Array], groups: int, columns: int, length: int, width: int
    ) -> "_Weights":
        weight, weight_zero, x_zero, bias, is_centred = constants
        step, panels = lang.target().scalar_dot, -(-columns // width)

        def centred(original: Array, zero: Array) -> Array:
            return lines(original).astype(np.int16) - zero.reshape(-1, 1)

        def fill_panels(original: Array, zero: Array, result: Array) -> None:
            stored = centred(original, zero) if is_centred else _as_signed(lines(original))
            padded = np.zeros((groups, panels * width, length), INT8)
            padded[:, :columns, : stored.shape[1]] = stored.reshape(groups, columns, -1)
            for first in range(0, length, step):
                piece = padded[..., first : first + step].reshape(groups, panels, -1)
                result[..., first * width : first * width + piece.shape[-1]] = piece

        def fill_starts(original: Array, zero: Array, left_zero: Array, *rest: Array) -> None:
            *biases, result = rest
            starts = sum(biases) - _as_signed(left_zero).item() * centred(original, zero).sum(1, INT64)
            result[...] = starts.reshape(result.shape).astype(INT32)

        def fill_zeros(zero: Array, result: Array) -> None:
            result[...] = np.resize(_as_signed(zero), result.shape)

        return cls(
            lang.packed((weight, weight_zero), (groups, panels, length * width), fill_panels, INT8),
            lang.packed((weight, weight_zero, x_zero, *filter(None, [bias])), (groups, columns), fill_starts, INT32),
            None if is_centred else lang.packed(weight_zero, (groups, columns), fill_zeros, INT8),
            width,
        )

    def at(self, group: Index) -> "_Weights":
        return _Weights(self.panels.at(group), self.starts.at(group), self.zeros and self.zeros.at(group), self.width)


def _multiply_rows(y: Buffer, top: Position, lefts: list[Buffer], weights: _Weights) -> None:
    lanes, length, zero = lang.target().lanes, dims.typical(lefts[0].shape[0]), lang.constant(0, INT32)
    row_sums = [_sum(left) for left in lefts] if weights.zeros else []
    for columns in lang.spans(y.shape[1], weights.width):
        panel = weights.panels.at(lang.index(columns.start) // weights.width)
        # The start is cheapest as a scalar's first value, and as a vector's last term.
        starts = [zero if lanes > 1 else weights.starts[columns.start + n] for n in range(columns.lanes)]
        sums = [[lang.var(start) for start in starts] for _ in lefts]
        for step in _steps(length, _UNROLLED * 2 // len(lefts)):
            keep_order()
            factors = [left[step] for left in lefts]
            for column in range(columns.lanes):
                weight = panel[Span(lang.index(step.start) * weights.width + column * step.lanes, step.lanes)]
                for factor, totals in zip(factors, sums, strict=True):
                    totals[column].value = byte_dot(factor, weight, totals[column].value)
        for first in range(0, columns.lanes, lanes):
            outputs = Span(columns.start + first, min(lanes, columns.lanes - first))
            store = y.storing(outputs)
            for row, totals in enumerate(sums):
                result = lang.pack([total.value for total in totals[first : first + lanes]])
                if lanes > 1:
                    result += weights.starts[outputs]
                if weights.zeros:
                    result -= weights.zeros[outputs].astype(INT32) * row_sums[row]
                store([top + row], result)


def _sum(row: Buffer) -> Traced:
    total = lang.var(lang.constant(0, INT32))
    for step in _steps(dims.typical(row.shape[0]), 1):
        total.value = byte_dot(row[step], lang.constant(1, INT8, step.lanes), total.value)
    return total.value


def _steps(length: int, unrolled: int) -> Iterator[Span]:
    step = lang.target().scalar_dot
    for run in lang.spans(length, step * unrolled):
        yield from (Span(run.start + first, min(step, run.lanes - first)) for first in range(0, run.lanes, step))


def _pieces(length: int) -> Iterator[Span]:
    """Spans whose sizes are powers of two, since any other size is moved a byte at a time."""
    widest = 1 << (min(lang.target().scalar_dot, length).bit_length() - 1)
    yield from _steps(length // widest * widest, _UNROLLED)
    if rest := length % widest:
        last = 1 << (rest - 1).bit_length()  # it overlaps the one before
        yield Span(length - last, last)


def _signed(x: Traced) -> Traced:
    return x if x.dtype == INT8 else (x ^ 0x80).view(INT8)


def _as_signed(x: Array) -> Array:
    return x.astype(np.int16) - (0 if x.dtype == INT8 else 128)
