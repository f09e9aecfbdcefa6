"""Positions in buffers and loops.

An index stays a sum of terms plus a constant for as long as it can. So the accesses of an unrolled tile share one
address and differ by immediate offsets, and each term is computed in the outermost loop that it can be.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import KernelError
from opsmith.ir.types import INT64
from opsmith.lang import values
from opsmith.lang.program import Instruction
from opsmith.lang.tracer import current
from opsmith.lang.values import Traced

_COUNTERS = ("loop", "task", "group", "member", "udiv")


class Index:
    """A 64-bit integer. `//` and `%` round down as in Python, and take a positive divisor."""

    __slots__ = ("constant", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: dict[Instruction, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    def __add__(self, other: Position) -> Index:
        other = index(other)
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            if total := terms.pop(term, 0) + factor:
                terms[term] = total
        return Index(terms, self.constant + other.constant)

    def __mul__(self, other: Position) -> Index:
        other = index(other)
        if not other.terms:
            scale = other.constant
            return Index({term: f * scale for term, f in self.terms.items() if scale}, self.constant * scale)
        scaled = other.value().instruction
        terms = {current().pure("mul", INT64, 1, (term, scaled)): factor for term, factor in self.terms.items()}
        return Index(terms) + Index({scaled: 1}) * self.constant

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Position) -> Index:
        return self + -index(other)

    def __rsub__(self, other: Position) -> Index:
        return -self + other

    def __floordiv__(self, other: Position) -> Index:
        other = index(other)
        divisor = 0 if other.terms else other.constant
        if divisor < 0:
            raise KernelError(f"an index cannot be divided by {divisor}; negate the quotient instead")
        if divisor < 0:
            raise KernelError(f"an index is divided by a positive size, not by {divisor}")
        if divisor > 0 and all(factor % divisor == 0 for factor in self.terms.values()):
            return Index({term: factor // divisor for term, factor in self.terms.items()}, self.constant // divisor)
        # Unsigned division is the cheap one. Flipping a negative dividend's bits, and then the quotient's, floors it.
        dividend = self.value()
        sign = None if self._is_nonnegative() else dividend >> 63
        operands = (dividend if sign is None else dividend ^ sign).instruction, other.value().instruction
        quotient = Traced(current().pure("udiv", INT64, 1, operands))
        return index(quotient if sign is None else quotient ^ sign)

    def _is_nonnegative(self) -> bool:
        counters = (factor > 0 and term.op in _COUNTERS for term, factor in self.terms.items())
        return self.constant >= 0 and all(counters)

    def __mod__(self, other: Position) -> Index:
        return self - self // other * other

    def __lt__(self, other: Position) -> Traced:
        return self.value() < index(other).value()

    def __le__(self, other: Position) -> Traced:
        return self.value() <= index(other).value()

    def __gt__(self, other: Position) -> Traced:
        return self.value() > index(other).value()

    def __ge__(self, other: Position) -> Traced:
        return self.value() >= index(other).value()

    def __eq__(self, other: Any) -> Traced:  # type: ignore[override]
        return self.value() == index(other).value()

    def __ne__(self, other: Any) -> Traced:  # type: ignore[override]
        return self.value() != index(other).value()

    def __bool__(self) -> NoReturn:
        raise KernelError("an index is not known to Python's `if`, `and` or `or`; use `lang.when`")

    def __index__(self) -> NoReturn:
        raise KernelError("an index is not known to Python's `range` or to a list; use `lang.loop` and buffers")

    def within(self, size: Position) -> Traced:
        """Whether 0 <= self < size, in one comparison."""
        return self.value().view(np.uint64) < index(size).value().view(np.uint64)

    def min(self, other: Position) -> Index:
        return index(values.minimum(self.value(), index(other).value()))

    def max(self, other: Position) -> Index:
        return index(values.maximum(self.value(), index(other).value()))

    def astype(self, dtype: DTypeLike) -> Traced:
        return self.value().astype(dtype)

    def value(self) -> Traced:
        total = None
        for term in sorted(self.terms, key=lambda term: (term.scope.depth, term.number)):
            scaled = Traced(term) if self.terms[term] == 1 else Traced(term) * self.terms[term]
            total = scaled if total is None else total + scaled
        if total is None:
            return values.constant(self.constant, INT64)
        return total + self.constant if self.constant else total


Position: TypeAlias = Index | Dim


def index(position: Position | Traced) -> Index:
    """An integer, a dimension or a traced integer scalar, as an index."""
    if isinstance(position, Index):
        return position
    if isinstance(position, int | np.integer):
        return Index({}, int(position))
    if isinstance(position, Expr):
        return Index({current().size(position): 1})
    if isinstance(position, Traced) and position.dtype.kind in "iu" and position.lanes == 1:
        return Index({position.astype(INT64).instruction: 1})
    given = f"{position.lanes} lanes of {position.dtype}" if isinstance(position, Traced) else repr(position)
    raise KernelError(f"an index is one integer, not {given}")


def require_sizes(shape: Sequence[Dim], owner: str) -> None:
    if not all(isinstance(size, Expr) or (isinstance(size, int) and size >= 0) for size in shape):
        raise KernelError(f"{owner} sizes are integers from 0 up or dimensions, not {tuple(shape)}")


def ravel(position: Sequence[Position], shape: Sequence[Dim]) -> Index:
    """Which element of `shape` lies at `position`."""
    flat = index(0)
    for part, size in zip(position, shape, strict=True):
        flat = flat * size + part
    return flat


def unravel(flat: Position, shape: Sequence[Dim]) -> tuple[Index, ...]:
    """The position in `shape` of its `flat`-th element."""
    rest, parts = index(flat), []
    for axis in reversed(range(len(shape))):
        outermost = all(size == 1 for size in shape[:axis])
        parts.append(index(0) if shape[axis] == 1 else rest if outermost else rest % shape[axis])
        rest = rest if outermost else rest // shape[axis]
    return tuple(reversed(parts))


@dataclass(frozen=True, eq=False)
class Span:
    """`lanes` neighbouring positions along one axis. Indexing a buffer with one loads or stores a vector."""

    start: Position
    lanes: int

    def __post_init__(self) -> None:
        values.lane_count(self.lanes)

    def __add__(self, offset: Position) -> Span:
        return Span(index(self.start) + offset, self.lanes)

    def astype(self, dtype: DTypeLike) -> Traced:
        """The positions themselves, as a vector."""
        return index(self.start).astype(dtype) + values.pack([values.constant(n, dtype) for n in range(self.lanes)])
