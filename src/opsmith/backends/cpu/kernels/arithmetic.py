"""How the product tile decodes its operands and multiplies them: one step along the depth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.ir.types import FLOAT32, INT32, DType
from opsmith.lang import Buffer, Index, Span, Traced

INT8, INT16, UINT16 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.uint16)

_MOST_ROWS = 12
_MOST_ROWS_BY_LANE = 8  # each is a stream through a cache with few ways


@dataclass(frozen=True)
class Arithmetic:
    """In floats, a step is one value of each row and of each column."""

    left: DType = FLOAT32
    right: DType = FLOAT32
    sums: DType = FLOAT32
    group: int = 1  # values in a step
    conversions: float = 0  # instructions that a step spends on each row, beside its multiply-adds

    @property
    def stored(self) -> int:
        """The elements of the right operand for one step of one column."""
        return self.group

    @property
    def step_bytes(self) -> int:
        return self.stored * self.right.itemsize

    @property
    def lanes(self) -> int:
        """The columns in a vector."""
        return lang.target().lanes

    @property
    def heights(self) -> range:
        return range(1, (_MOST_ROWS_BY_LANE if self.run else _MOST_ROWS) + 1)

    @property
    def run(self) -> int:
        """The steps of a row that `factors` holds in one register, to be multiplied by lane; or else 0."""
        return lang.target().lanes if lang.target().lane_multiply else 0

    def loads(self, height: int, vectors: int) -> float:
        """Those that feed one multiply-add into each of a tile's registers."""
        return vectors + height / (self.run or 1)

    def held(self, vectors: int) -> int:
        """The vectors of weights that are in registers at once, while multiplying by lane."""
        return vectors * self.run if lang.target().bunched_loads and vectors <= 2 else min(max(vectors, 2), 3)

    def registers(self, height: int, vectors: int) -> int:
        if self.run:
            return height * vectors + self.held(vectors) + height
        # A broadcast that is used only once holds a register.
        factors = height if vectors == 1 else 1 if lang.target().fused_multiply else 2
        return height * vectors + vectors + factors

    def factor(self, row: Buffer, step: Index) -> Any:
        return row[step]

    def factors(self, row: Buffer, steps: Span) -> Traced:
        return row[steps]

    def picked(self, factors: Traced, step: int) -> Any:
        return factors.lane(step)

    def weights(self, right: Buffer, step: Index, columns: Span) -> Any:
        return right[step, columns]

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        return lang.fma(factor, weights, total)


@dataclass(frozen=True)
class Dots(Arithmetic):
    """Integers. Both operands have a last axis for the values of a step, which one `lang.dot` sums."""

    @property
    def run(self) -> int:
        return 0

    def registers(self, height: int, vectors: int) -> int:
        is_wide = self.sums != INT32
        return height * vectors * (1 + is_wide) + vectors + 2 + is_wide

    def factor(self, row: Buffer, step: Index) -> Any:
        return row[step, Span(0, self.group)]

    def weights(self, right: Buffer, step: Index, columns: Span) -> Any:
        return right.grouped(1, 2)[step, Span(lang.index(columns.start) * self.stored, columns.lanes * self.stored)]

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        if self.sums == INT32:
            return lang.dot(factor, weights, total)
        return total + lang.dot(factor, weights, lang.constant(0, INT32, total.lanes)).astype(self.sums)


@dataclass(frozen=True)
class SplitDots(Dots):
    """Unsigned weights, two to a 16-bit lane: a mask gives the first pair of a step, and a shift the second."""

    left: DType = INT16
    right: DType = UINT16
    sums: DType = INT32
    group: int = 4

    @property
    def stored(self) -> int:
        return 2

    def registers(self, height: int, vectors: int) -> int:
        return height * vectors + 2 * vectors + 4

    def factor(self, row: Buffer, step: Index) -> Any:
        return [row[step, Span(start, 2)] for start in (0, 2)]

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        total = lang.dot(factor[0], (weights & 0xFF).view(INT16), total)
        return lang.dot(factor[1], (weights >> 8).view(INT16), total)


@dataclass(frozen=True)
class CrossedDots(Arithmetic):
    """Half the multiplications, by Winograd's identity (a + w')(a' + w) = aw + a'w' + aa' + ww'.

    The last two terms belong to a row or a column alone, so the sums start without them. The letters stand for pairs
    of 9-bit values: a step has two of them, and each vector of columns has all its first pairs, then the second ones.
    """

    left: DType = INT16
    right: DType = INT16
    sums: DType = INT32
    group: int = 4

    def registers(self, height: int, vectors: int) -> int:
        return height * vectors + 2 * vectors + 4

    def factor(self, row: Buffer, step: Index) -> Any:
        return [row[step, Span(start, 2)].take([0, 1] * lang.target().lanes) for start in (0, 2)]

    def weights(self, right: Buffer, step: Index, columns: Span) -> Any:
        first, lanes = lang.index(columns.start) * 4, 2 * columns.lanes
        return [right.grouped(1, 2)[step, Span(first + start, lanes)] for start in (0, lanes)]

    def add(self, factor: Any, weights: Any, total: Traced) -> Traced:
        return lang.dot(factor[0] + weights[1], factor[1] + weights[0], total)


FLOATS = Arithmetic()
