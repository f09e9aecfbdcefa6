"""The product tile's arithmetic on processors that multiply by one lane of a register, or by a small matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import FLOATS, INT8, INT16, Arithmetic, Dots
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import INT32, INT64, DType
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.dots import float16_fma, matrix_dot, recut

FLOAT16 = np.dtype(np.float16)


def float_arithmetic(weights: Buffer) -> Arithmetic:
    """Products of two activations stay in float32: attention's scores are where float16 overflows."""
    return Halves() if lang.target().in_float16 and weights.is_constant else FLOATS


def byte_arithmetic(rows: Dim, length: Dim, streams: bool, zeros_vary: bool) -> Arithmetic:
    """For bytes and packed weights. A product `streams` if it has too few rows to wait on anything but memory."""
    target, depth = lang.target(), dims.typical(length)
    if zeros_vary or ("int8", "int8") not in target.dots:
        return WideningDots(right=INT8) if streams else WideningDots()
    # In instructions for four sums: a matrix dot pads the depth further, and its sums have to be put in order.
    is_deep = 2 * -(-depth // 16) + 2 < -(-depth // 4)
    return MatrixDots() if target.matrix_dots and is_deep and dims.typical(rows) > 1 else LaneDots()


@dataclass(frozen=True)
class Halves(Arithmetic):
    """Float16 weights and sums, so twice the lanes. Rows stay float32 in memory, and are narrowed as they are read."""

    right: DType = FLOAT16
    sums: DType = FLOAT16
    conversions: float = 1 / 4

    @property
    def lanes(self) -> int:
        return 2 * lang.target().lanes

    def factors(self, row: Buffer, steps: Span) -> Traced:
        return row[steps].astype(FLOAT16)

    def factor(self, row: Buffer, step: Index) -> Any:
        return row[step].astype(FLOAT16), 0

    def picked(self, factors: Traced, step: int) -> Any:
        return factors, step

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        return float16_fma(factor[0], factor[1], weights.astype(FLOAT16), total)


@dataclass(frozen=True)
class LaneDots(Dots):
    """Four products of signed bytes in each lane."""

    left: DType = INT8
    right: DType = INT8
    sums: DType = INT32
    group: int = 4

    @property
    def run(self) -> int:
        return lang.target().lanes * INT32.itemsize // (self.group * self.left.itemsize)

    def registers(self, height: int, vectors: int) -> int:
        return Arithmetic.registers(self, height, vectors)

    def factors(self, row: Buffer, steps: Span) -> Traced:
        values = row.grouped(2)[Span(lang.index(steps.start) * self.group, steps.lanes * self.group)]
        return recut(values.take(range(self.run * self.group)), INT32) if self.group > 1 else values

    def picked(self, factors: Traced, step: int) -> Traced:
        return recut(factors.take([step] * self.lanes), self.left) if self.group > 1 else factors.lane(step)

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        # Only the second operand can be a lane.
        return lang.dot(weights, factor.take([lane % factor.lanes for lane in range(weights.lanes)]), total)


@dataclass(frozen=True)
class WideningDots(LaneDots):
    """One product of 16-bit integers in each lane. A register of weights feeds two of sums."""

    left: DType = INT16
    right: DType = INT16  # or bytes, which are half as much to fetch but have to be widened
    group: int = 1

    @property
    def lanes(self) -> int:
        return 2 * lang.target().lanes

    def registers(self, height: int, vectors: int) -> int:
        return super().registers(height, vectors) + height * vectors

    def weights(self, right: Buffer, step: Index, columns: Span) -> Any:
        return super().weights(right, step, columns).astype(INT16)


@dataclass(frozen=True)
class MatrixDots(Dots):
    """Two rows by two columns, eight deep, in one instruction. A step is two of those.

    A vector of columns has all its first eights, and then its second ones. Of two rows, once they are `interleaved`,
    the upper one has both their first eights, and the lower one both their second ones.
    """

    left: DType = INT8
    right: DType = INT8
    sums: DType = INT32
    group: int = 16

    @property
    def heights(self) -> range:
        return range(2, 9, 2)

    def registers(self, height: int, vectors: int) -> int:
        return height * vectors + height // 2 + 4

    def loads(self, height: int, vectors: int) -> float:
        return 2 * vectors + height / 2

    def interleave(self, strip: Buffer, count: Index) -> None:
        """`strip` is (rows, steps, group), with room for a partner to the last of `count` rows."""
        for pair, step in lang.nested((count + 1) // 2, strip.shape[1]):
            rows = [strip.at(2 * pair + row, step) for row in (0, 1)]
            for row, values in zip(rows, transposed(*(row[Span(0, self.group)] for row in rows)), strict=True):
                row[Span(0, self.group)] = values

    def quarter(self, right: Buffer, step: Index, columns: Span, half: int, pair: int) -> Traced:
        """Half a step of two of the columns."""
        first = (lang.index(columns.start) + (2 * half + pair)) * self.group
        return right.grouped(1, 2)[step, Span(first, self.group)]

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        return matrix_dot(factor, weights, total)


def transposed(upper: Traced, lower: Traced) -> list[Traced]:
    """The first halves of two registers, and their second halves."""
    halves = lang.join([recut(upper, INT64), recut(lower, INT64)])
    return [recut(halves.take([first, first + 2]), upper.dtype) for first in (0, 1)]
