"""The rarer functions of floats. They call the C library for each lane, unless the target is `standalone`.

There, float32 is computed from the functions in `maths`, within 10 units in the last place. A remainder is exact.
"""

import math
from collections.abc import Callable

import numpy as np

from opsmith.ir.types import FLOAT64, is_float
from opsmith.lang.control import loop, var
from opsmith.lang.indices import index
from opsmith.lang.maths import cos, exp, log, log1p, polynomial, sin
from opsmith.lang.tracer import target
from opsmith.lang.values import (
    Number,
    Traced,
    integer_remainder,
    library,
    maximum,
    minimum,
    sqrt,
    unified,
    where,
    widened,
    with_sign_of,
)

_EXPM1 = tuple(1 / math.factorial(n) for n in range(1, 12))
_SINH = tuple(1 / math.factorial(n) for n in range(1, 12, 2))
_ATAN = tuple((-1) ** n / (2 * n + 1) for n in range(10))
_LARGE = 4096.0  # beside its square, 1 is lost


def _or_library(own: Callable[[Traced], Traced]) -> Callable[[Traced], Traced]:
    return lambda x: own(widened(x)) if target().standalone and x.dtype != FLOAT64 else library(own.__name__, x)


@_or_library
def tan(x: Traced) -> Traced:
    return sin(x) / cos(x)


@_or_library
def atan(x: Traced) -> Traced:
    # Measured from the nearest of 0, pi / 4 and pi / 2, the angle is small enough for its series.
    size = abs(x)
    is_low, is_high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    rest = where(is_low, size, where(is_high, -1.0, size - 1) / where(is_high, size, size + 1))
    angle = rest * polynomial(rest * rest, _ATAN)
    return with_sign_of(x, where(is_low, angle, where(is_high, angle + math.pi / 2, angle + math.pi / 4)))


@_or_library
def asin(x: Traced) -> Traced:
    return atan(x / sqrt((1 - x) * (1 + x)))


@_or_library
def acos(x: Traced) -> Traced:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@_or_library
def expm1(x: Traced) -> Traced:
    return where(abs(x) < 1, x * polynomial(x, _EXPM1), exp(x) - 1)


@_or_library
def sinh(x: Traced) -> Traced:
    half = _half_exp(abs(x))
    return where(abs(x) < 1, x * polynomial(x * x, _SINH), with_sign_of(x, half - 0.25 / half))


@_or_library
def cosh(x: Traced) -> Traced:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@_or_library
def asinh(x: Traced) -> Traced:
    size = abs(x)
    near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return with_sign_of(x, where(size < _LARGE, near, log(size) + math.log(2)))


@_or_library
def acosh(x: Traced) -> Traced:
    near = log1p(x - 1 + sqrt((x - 1) * (x + 1)))
    return where(x < 1, math.nan, where(x < _LARGE, near, log(x) + math.log(2)))


@_or_library
def atanh(x: Traced) -> Traced:
    return with_sign_of(x, 0.5 * log1p(2 * abs(x) / (1 - abs(x))))


def remainder(a: Number, b: Number) -> Traced:
    """What is left of `a` after a whole number of `b`, with the sign of `a`. Integers give 0 for a zero divisor."""
    x, y = unified(a, b)
    if not is_float(x.dtype):
        return integer_remainder(x, y)
    return _long_division(x, y) if target().standalone else library("fmod", x, y)


def _long_division(a: Traced, b: Traced) -> Traced:
    """The remainder of the significands as integers, with a step for each power of two between the exponents."""
    bits, limits = np.dtype(f"i{a.dtype.itemsize}"), np.finfo(a.dtype)
    places, bias = int(limits.nmant), int(limits.maxexp) - 1
    top, bottom = (x.view(bits) & np.iinfo(bits).max for x in (a, b))
    high, low = (maximum(size >> places, 1) for size in (top, bottom))  # a subnormal has the exponent of 1
    divisor, steps = bottom - (low - 1 << places), high - low
    rest = var(integer_remainder(top - (high - 1 << places), divisor))
    for step in loop(index(steps.fold(maximum))):
        doubled = where(step.astype(bits) < steps, rest.value + rest.value, rest.value)
        rest.value = where(doubled < divisor, doubled, doubled - divisor)
    # The exponent is added as an integer, since a product of floats may flush a subnormal to zero.
    normal = rest.value.astype(a.dtype).view(bits) + (low - bias - places << places)
    is_normal = (rest.value != 0) & (normal >= 1 << places)
    size = where(is_normal, normal, rest.value << minimum(low - 1, places)).view(a.dtype)
    infinity = np.array(math.inf, a.dtype).view(bits)
    is_defined = (top < infinity) & (bottom <= infinity) & (bottom != 0)
    return where(is_defined, where(top < bottom, a, with_sign_of(a, size)), math.nan)


def _half_exp(x: Traced) -> Traced:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    is_large = x > 64
    grown = exp(where(is_large, x - 1, x))
    return where(is_large, grown * (math.e / 2), grown * 0.5)
