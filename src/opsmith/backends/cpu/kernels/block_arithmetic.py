"""How a group of encoded weights is multiplied by its share of a row.

The left operand is first made into records of 32-bit words, one record for each group: a word for each step, which is
broadcast, and for integers then what the sums start from, the scale, and the total that an offset multiplies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.block_packing import Group, IntegerPacking, Packing
from opsmith.ir.types import FLOAT32, INT32
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.dots import recut, short_dot
from opsmith.ops.blocks.products import LEVELS, NEGLIGIBLE

_ROUNDER = np.float32(1.5 * 2**23)  # in a sum with this, the last place is worth 1


@dataclass(frozen=True)
class Floats:
    packing: Packing

    @property
    def steps(self) -> int:
        return self.packing.group

    @property
    def factors(self) -> int:
        return 0

    @property
    def words(self) -> int:
        return self.steps

    def prepare(self, run: Traced, records: Buffer) -> None:
        """Make a run of a row into the records of its groups."""
        records[0, Span(0, self.steps)] = run.view(INT32)

    def operand(self, group: Group) -> Group:
        """The weights as `add` takes them."""
        return group

    @property
    def run(self) -> int:
        """The steps of a record that are loaded together, to be multiplied by lane."""
        return lang.target().lanes if lang.target().lane_multiply else 1

    def loaded(self, words: Traced) -> Traced:
        """A run, in the type that `add` multiplies: LLVM multiplies by a lane only if that is picked in this type."""
        return words.view(FLOAT32) if words.lanes > 1 else words

    def tallest(self, vectors: int) -> int:
        """The most rows in a tile. Beside the sums and the weights, it holds its runs, or a broadcast and a product."""
        registers = lang.target().registers
        return (registers - vectors) // (vectors + 1) if self.run > 1 else (registers - 2) // vectors - 1

    def start(self, record: Buffer, lanes: int) -> Traced | None:
        return None

    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        """One step. Both operands are words of any type."""
        left, weights = left.view(FLOAT32), weights.view(FLOAT32)
        return left * weights if total is None else lang.fma(left, weights, total)

    def finish(self, sums: Traced, scales: Sequence[Traced], total: Traced) -> Traced:
        """`total` plus a group's sums. The scales are the weights' factors and the row's in turn."""
        return total + sums


@dataclass(frozen=True)
class Quads(Floats):
    """Four products of bytes in one instruction."""

    packing: IntegerPacking

    @property
    def steps(self) -> int:
        return self.packing.group // 4

    @property
    def factors(self) -> int:
        return 1 + self.packing.has_offset

    @property
    def words(self) -> int:
        return self.steps + self.factors + bool(self.packing.middle)

    def prepare(self, run: Traced, records: Buffer) -> None:
        # Compared as integers, which is quicker, and lets NaN win.
        peak = (run.view(INT32) & 0x7FFFFFFF).fold(lang.maximum).view(FLOAT32)
        inverse, scale = lang.where(peak > NEGLIGIBLE, LEVELS / peak, 0), peak / LEVELS
        integers = (run * inverse + _ROUNDER).view(INT32) - _ROUNDER.view(INT32)
        size = self.packing.group
        for number in range(run.lanes // size):
            record, sums = records.at(number), integers.take(range(number * size, (number + 1) * size))
            record[Span(0, self.steps)] = recut(self._arranged(sums), INT32)
            while sums.lanes > 4:
                sums = sums.take(range(sums.lanes // 2)) + sums.take(range(sums.lanes // 2, sums.lanes))
            halves = sums.take([0, 2]) + sums.take([1, 3])
            record[self.steps] = scale.view(INT32)
            if self.packing.has_offset:
                record[self.steps + 1] = (halves.fold(Traced.__add__).astype(FLOAT32) * scale).view(INT32)
            if self.packing.middle:
                record[self.words - 1] = self._first_sum(halves * -self.packing.middle)

    def loaded(self, words: Traced) -> Traced:
        return words

    def start(self, record: Buffer, lanes: int) -> Traced | None:
        return record[self.words - 1].spread(lanes) if self.packing.middle else None

    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        return lang.dot(recut(weights, np.uint8), recut(left, np.int8), _or_zeros(total, left))

    def finish(self, sums: Traced, scales: Sequence[Traced], total: Traced) -> Traced:
        total = lang.fma(sums.astype(FLOAT32), scales[0] * scales[1], total)
        return lang.fma(scales[2], scales[3], total) if self.packing.has_offset else total

    def _arranged(self, integers: Traced) -> Traced:
        return lang.narrowed(integers, np.int8)

    def _first_sum(self, halves: Traced) -> Traced:
        """`halves` are for the first two values of every step, and for the last two."""
        return halves.fold(Traced.__add__)


@dataclass(frozen=True)
class SignedQuads(Quads):
    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        return lang.dot(recut(weights, np.int8), recut(left, np.int8), _or_zeros(total, left))


@dataclass(frozen=True)
class WideningBytes(Quads):
    """Each sum is kept in parts, which take two registers: two of 32 bits, or four of 16 if any two would fit."""

    is_short: bool

    @property
    def run(self) -> int:
        return 1

    def tallest(self, vectors: int) -> int:
        return (lang.target().registers - 4 - vectors) // (2 * vectors)

    def start(self, record: Buffer, lanes: int) -> Traced | None:
        first = record[self.words - 1] if self.packing.middle else lang.constant(0, INT32)
        if self.is_short:
            return recut(recut(first, np.int16).take([0, 2, 1, 2] * lanes), INT32)
        return first.take([0, 1] * lanes)

    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        assert total is not None
        left, weights = recut(left, np.int8), recut(weights, np.int8)
        if not self.is_short:
            return lang.dot(weights, left, total)
        return recut(short_dot(weights, left, recut(total, np.int16)), INT32)

    def finish(self, sums: Traced, scales: Sequence[Traced], total: Traced) -> Traced:
        if self.is_short:
            sums = _neighbours_added(recut(sums, np.int16)).astype(INT32)
        return super().finish(_neighbours_added(sums), scales, total)

    def _first_sum(self, halves: Traced) -> Traced:
        return recut(halves.astype(np.int16), INT32) if self.is_short else super()._first_sum(halves)


@dataclass(frozen=True)
class BytePairs(Quads):
    """A whole group is summed in 16 bits. The sums may wrap on the way, since the final ones are known to fit."""

    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        sums = recut(_or_zeros(total, left), np.int16)
        return recut(short_dot(recut(weights, np.int8), recut(left, np.int8), sums), INT32)

    def finish(self, sums: Traced, scales: Sequence[Traced], total: Traced) -> Traced:
        ones = lang.constant(1, np.int16, 2 * sums.lanes)
        return super().finish(lang.dot(recut(sums, np.int16), ones, _or_zeros(None, sums)), scales, total)

    def _first_sum(self, halves: Traced) -> Traced:
        return recut(halves.astype(np.int16), INT32)


@dataclass(frozen=True)
class WidePairs(Quads):
    """Both operands in 16 bits. A word of weights gives two steps: its even bytes, and its odd ones."""

    @property
    def steps(self) -> int:
        return self.packing.group // 2

    def operand(self, group: Group) -> Group:
        def step(number: int) -> Traced:
            pairs = recut(group.step(number // 2), np.uint16)
            return recut(pairs >> 8 if number % 2 else pairs & 0xFF, INT32)

        return Group(step, group.factors)

    def add(self, left: Traced, weights: Traced, total: Traced | None) -> Traced:
        return lang.dot(recut(weights, np.int16), recut(left, np.int16), _or_zeros(total, left))

    def _arranged(self, integers: Traced) -> Traced:
        order = [first + lane for first in range(0, integers.lanes, 4) for lane in (0, 2, 1, 3)]
        return lang.narrowed(integers.take(order), np.int16)


def arithmetic_of(packing: Packing) -> Floats:
    if not isinstance(packing, IntegerPacking):
        return Floats(packing)
    if ("uint8", "int8") in lang.target().dots:
        return Quads(packing)
    # Each 16-bit lane takes half of a group. Q5_0 and Q6_K come to 32,512.
    largest = packing.group // 2 * (packing.middle or (1 << packing.bits) - 1) * LEVELS
    if lang.target().widening_multiply and (packing.bits < 8 or packing.keeps_sign):
        if ("int8", "int8") in lang.target().dots:
            return SignedQuads(packing)
        return WideningBytes(packing, is_short=packing.bits < 8 and largest < 1 << 15)
    return BytePairs(packing) if lang.target().short_dots and largest < 1 << 15 else WidePairs(packing)


def _neighbours_added(x: Traced) -> Traced:
    return x.take(range(0, x.lanes, 2)) + x.take(range(1, x.lanes, 2))


def _or_zeros(total: Traced | None, like: Traced) -> Traced:
    return lang.constant(0, INT32, like.lanes) if total is None else total
