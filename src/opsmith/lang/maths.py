"""Common functions of floats. They are written in the kernel language for float32, so that they work on whole
vectors. In float64 they call the C library for each lane.

The error bounds are for float32, and hold with or without a fused multiply-add. Kernels flush denormals, so an
argument or a result below 1.2e-38 counts as zero.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from opsmith.ir.types import FLOAT32, FLOAT64
from opsmith.lang.values import Number, Traced, constant, floor, fma, library, maximum, minimum, rint, where, widened

Function = TypeVar("Function", bound=Callable[..., Traced])

# Coefficients go from the lowest power up.
_EXP = (1.0, 0.999999702, 0.499991477, 0.166676387, 0.0418981612, 0.00829027221)
_TANH_TOP = (1.0, 0.13413249, 3.53402854e-3, 2.12510695e-5, 1.4269264e-8)
_TANH_BOTTOM = (1.0, 0.467465699, 0.0260227583, 3.34886747e-4, 8.14513783e-7)
_ERF_TOP = (1.12837911, 0.18966724, 0.0526681431, 3.73836467e-3, 2.85062793e-4, 2.06647246e-6)
_ERF_BOTTOM = (1.0, 0.501420975, 0.11381913, 0.0149143143, 1.15738099e-3, 3.82700455e-5)
_EXP2 = (1.0, 0.693147, 0.24022242, 0.055507336, 0.00967152, 0.001326475)
_LOG2_NORMAL_TAIL = (
    -1.0, -1.151109, -0.4591653, -0.052653763, 7.3237596e-3, -3.556081e-4, -9.000481e-5, 1.8450586e-5, -1.0718493e-6,
)  # fmt: skip
_ATANH = (2.0, 2 / 3, 2 / 5, 2 / 7, 2 / 9)
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(6))
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2**192 / (2 pi)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4  # the first times any exponent is exact
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits


def _in_float64(name: str) -> Callable[[Function], Function]:
    """The decorated function serves float32 and halves, and the library's function of this name serves float64."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def either(*operands: Any) -> Traced:
            is_double = any(isinstance(x, Traced) and x.dtype == FLOAT64 for x in operands)
            return library(name, *operands) if is_double else function(*map(widened, operands))

        return cast(Function, either)

    return decorate


def clip(x: Traced, low: Number, high: Number) -> Traced:
    return minimum(maximum(x, low), high)


@_in_float64("exp")
def exp(x: Traced) -> Traced:
    """Within 3 units in the last place."""
    x = clip(x, -104.0, 89.0)
    shifted = fma(x, math.log2(math.e), _ROUNDER)
    n = shifted - _ROUNDER
    rest = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    # 2**n in two factors, so that it overflows and underflows as the true result does.
    power = shifted.view(np.int32) - int(np.float32(_ROUNDER).view(np.int32))
    half = power >> 1
    return polynomial(rest, _EXP) * _power_of_two(half) * _power_of_two(power - half)


@_in_float64("log")
def log(x: Traced) -> Traced:
    """Within 3 units in the last place."""
    # x is m * 2**e with m between sqrt(1/2) and sqrt(2), and log m is 2 atanh((m - 1) / (m + 1)).
    exponent = (x.view(np.int32) - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (x.view(np.int32) - (exponent << 23)).view(np.float32)
    s, e = (mantissa - 1) / (mantissa + 1), exponent.astype(np.float32)
    result = fma(e, _LN2_HIGH, fma(s, polynomial(s * s, _ATANH), e * _LN2_LOW))
    return where(x > 0, where(x == math.inf, x, result), where(x == 0, -math.inf, constant(math.nan, FLOAT32)))


@_in_float64("log1p")
def log1p(x: Traced) -> Traced:
    """log(1 + x) within 5 units in the last place, near zero too: the quotient cancels the rounding of the sum."""
    total = 1 + x
    return where((total == 1) | (x == math.inf), x, log(total) * (x / (total - 1)))


@_in_float64("pow")
def power(x: Traced, y: Traced) -> Traced:
    """The relative error is below 4e-7 * (1 + |y log x|)."""
    whole, odd = floor(y) == y, floor(y * 0.5) != y * 0.5
    magnitude = where(abs(x) == 1, 1.0, exp(y * log(abs(x))))
    signed = where((x.view(np.int32) < 0) & whole & odd, -magnitude, magnitude)
    return where(y == 0, 1.0, where((x < 0) & (x > -math.inf) & ~whole, math.nan, signed))


def sigmoid(x: Traced) -> Traced:
    """Within 4 units in the last place."""
    small = exp(-abs(x))
    return where(x > 0, 1.0, small) / (1 + small)


@_in_float64("tanh")
def tanh(x: Traced) -> Traced:
    """Within 7 units in the last place."""
    return _odd_ratio(clip(x, -8.5, 8.5), _TANH_TOP, _TANH_BOTTOM)


@_in_float64("erf")
def erf(x: Traced) -> Traced:
    """Within 8 units in the last place, and exactly 1 or -1 far from zero."""
    return _odd_ratio(clip(x, -4.2, 4.2), _ERF_TOP, _ERF_BOTTOM)


def gelu(x: Traced) -> Traced:
    """x times the standard normal distribution function, within 3e-7 * |x|; for a negative x, within 2e-7."""
    if x.dtype == FLOAT64:
        return 0.5 * x * library("erfc", x * -math.sqrt(0.5))
    # The tail is computed directly: as 1 + erf it would have no digits left.
    size = abs(x)
    exponent = polynomial(size, _LOG2_NORMAL_TAIL)
    shifted = exponent + _ROUNDER
    bits = polynomial(exponent - (shifted - _ROUNDER), _EXP2).view(np.int32) + (shifted.view(np.int32) << 23)
    tail = where(size <= 6, bits.view(np.float32), 0)
    return x * where(x < 0, tail, 1 - tail)


@_in_float64("sin")
def sin(x: Traced) -> Traced:
    """Within 3 units in the last place, however large the angle; next to a root, within 1e-14."""
    return where(abs(x) < 1e-4, x, _wave(x, 0))


@_in_float64("cos")
def cos(x: Traced) -> Traced:
    """Within 3 units in the last place, however large the angle; next to a root, within 1e-14."""
    return _wave(x, 1)


def _wave(x: Traced, phase: int) -> Traced:
    """sin(x + phase * pi / 2)."""
    # In float64 a float32 times 29 bits of 1 / (2 pi) is exact, so whole turns drop out with no error.
    pieces = [math.ldexp((_TURNS_PER_RADIAN >> (192 - bits)) % 2**29, -bits) for bits in range(29, 146, 29)]
    wide = x.astype(FLOAT64)
    first, *others = (product - rint(product) for product in (wide * piece for piece in pieces))
    quarters = 4 * fma(wide, math.ldexp(_TURNS_PER_RADIAN % 2 ** (192 - 145), -192), sum(others, first))
    angle = ((quarters - rint(quarters)) * (math.pi / 2)).astype(FLOAT32)
    quadrant, square = rint(quarters).astype(np.int32) + phase, angle * angle
    sine = fma(angle * square, polynomial(square, _SINE), angle)
    size = where(quadrant & 1 == 0, sine, polynomial(square, _COSINE))
    return where(quadrant & 2 == 0, size, -size)


def _odd_ratio(x: Traced, top: Sequence[float], bottom: Sequence[float]) -> Traced:
    return clip(x * polynomial(x * x, top) / polynomial(x * x, bottom), -1.0, 1.0)


def polynomial(x: Traced, coefficients: Sequence[float]) -> Traced:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _power_of_two(exponent: Traced) -> Traced:
    return ((exponent + 127) << 23).view(np.float32)
