"""Exact fractions of dimensions, for models that scale their sizes in floating point."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from opsmith.ir import dims
from opsmith.ir.dims import Dim


@dataclass(frozen=True)
class Ratio:
    numerator: Dim
    denominator: Dim = 1

    @classmethod
    def of(cls, number: Any) -> Ratio:
        """The simple fraction that a finite NumPy float was rounded from: 7/10 for 0.7, and not a little less."""
        exact = Fraction(float(number))
        candidates = (exact.limit_denominator(10**digits) for digits in range(7))
        simple = next((fraction for fraction in candidates if type(number)(float(fraction)) == number), exact)
        return cls(simple.numerator, simple.denominator)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.numerator, int) and isinstance(self.denominator, int)

    def __add__(self, other: Ratio) -> Ratio:
        total = self.numerator * other.denominator + other.numerator * self.denominator
        return Ratio(total, self.denominator * other.denominator)

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: Ratio) -> Ratio:
        if other.numerator == 0:
            raise ZeroDivisionError("a size is divided by zero")
        return self * Ratio(other.denominator, other.numerator)

    def __float__(self) -> float:
        return dims.evaluate(self.numerator, {}) / dims.evaluate(self.denominator, {})

    def floor(self) -> Dim:
        return self.numerator // self.denominator

    def ceil(self) -> Dim:
        if isinstance(self.denominator, int) and self.denominator > 0:
            return dims.ceil_divide(self.numerator, self.denominator)  # as windows spell it, so sizes compare equal
        return -(-self).floor()

    def truncated(self) -> Dim:
        """Rounded towards zero."""
        if dims.is_nonnegative(self.numerator) and dims.is_nonnegative(self.denominator):
            return self.floor()
        floor, ceil = self.floor(), self.ceil()
        return floor if floor == ceil else dims.maximum(floor, 0) + dims.minimum(ceil, 0)
