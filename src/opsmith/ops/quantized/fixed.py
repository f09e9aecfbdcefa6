"""The fixed-point arithmetic of TFLite's kernels, to the bit.

A number with n integer bits is an int32 that counts 2^(n - 31); here it is held in an int64. The functions serve
arrays and traced values alike, and `xp` is NumPy or the kernel language.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.ir.graph import Value
from opsmith.ir.types import INT64
from opsmith.ops.elementwise import Elementwise

ONE = 2**31 - 1  # with no integer bits, as near as there is


def exact(function: Callable[..., Any]) -> Callable[..., Value]:
    """`function(xp, *integers)` as an element-wise operator, which computes in int64."""

    class Exact(Elementwise, register=False):
        dtypes = ("int64",)
        kind = function.__name__.strip("_").title().replace("_", "")

        def reference(self, *inputs: Any) -> Any:
            return function(np, *inputs)

        def formula(self, *inputs: Any) -> Any:
            return function(lang, *inputs)

    Exact.__name__ = Exact.__qualname__ = Exact.kind
    Exact.__module__, function.__globals__[Exact.kind] = function.__module__, Exact  # where pickle will look for it
    return lambda *inputs: Exact()(*(x.astype(INT64) if isinstance(x, Value) else int(x) for x in inputs))


def number(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def times(a: Any, b: Any) -> Any:
    """The product has the integer bits of both. Ties go up."""
    return (a * b + 2**30) >> 31


def halved(x: Any, count: Any) -> Any:
    """x / 2^count, with ties away from zero."""
    return (x + (((1 << count) + (x >> 63)) >> 1)) >> count


def doubled(xp: Any, x: Any, count: Any) -> Any:
    """x * 2^count, saturating."""
    return xp.clip(x << count, -ONE - 1, ONE)


def scaled(xp: Any, x: Any, multiplier: Any, shift: Any) -> Any:
    """x * multiplier * 2^(shift - 31), rounded twice."""
    return halved(times(x << xp.maximum(shift, 0), multiplier), xp.maximum(-shift, 0))


def leading_zeros(x: Any) -> Any:
    """Those of an unsigned 32-bit integer."""
    count = ((x - 1) >> 63) & 1
    for width in (16, 8, 4, 2, 1):
        step = ((x - 2 ** (32 - width)) >> 63) & width
        x, count = x << step, count + step
    return count


def exponential(x: Any, integer_bits: int) -> Any:
    """exp(x) for x <= 0, on arrays: a series about -1/8 for the last quarter, and a factor for each bit above."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + number(1 / 8)
    square = times(t, t)
    higher = halved(times(halved(times(square, square), 2) + times(square, t), number(1 / 3)) + square, 1)
    y = number(math.exp(-1 / 8)) + times(number(math.exp(-1 / 8)), t + higher)
    for bit in range(-2, integer_bits):
        y = np.where((rest - x) >> (fraction_bits + bit) & 1, times(y, number(math.exp(-(2.0**bit)))), y)
    return np.where(x == 0, ONE, y)


def two_over_one_plus(xp: Any, x: Any) -> Any:
    """2 / (1 + x) for x from 0 to 1, with 2 integer bits, by three of Newton's steps."""
    half = (x + ONE + 1) >> 1
    y = number(48 / 17, 2) + times(half, number(-32 / 17, 2))
    for _ in range(3):
        y = y + doubled(xp, times(y, number(1, 2) - times(half, y)), 2)
    return y


def one_over_one_plus(xp: Any, x: Any) -> Any:
    return doubled(xp, two_over_one_plus(xp, x), 1)


def reciprocal(xp: Any, x: Any) -> tuple[Any, Any]:
    """For a positive integer, r with no integer bits and n, such that 1 / x = r / 2^n."""
    zeros = leading_zeros(x)
    return one_over_one_plus(xp, (x << zeros) - 2**31), 31 - zeros


def inverse_root(xp: Any, x: Any) -> tuple[Any, Any]:
    """The multiplier and the shift of 1 / sqrt(x), for an integer. Zero counts as 1."""
    pairs = ((leading_zeros(x) - 1) >> 1) - 1  # of bits, to bring it between 2^27 and 2^29
    half = halved(((x << 2 * xp.maximum(pairs, 0)) >> 2 * xp.maximum(-pairs, 0)) >> 1, 1)
    y = 0 * half + number(1, 3)
    for _ in range(5):
        cube = doubled(xp, times(times(y, y), y), 6)
        y = doubled(xp, times(number(1.5, 3), y) - times(half, cube), 3)
    multiplier = times(y, number(math.sqrt(0.5))) << xp.maximum(pairs - 11, 0)
    return xp.where(x <= 1, ONE, multiplier), xp.where(x <= 1, 0, xp.minimum(pairs - 11, 0))


def logarithm(xp: Any, x: Any) -> Any:
    """log(x) with 5 integer bits, for x >= 1 with 12: whole half-octaves, and a ratio of polynomials for the rest."""
    root_half, fourth_root = number(math.sqrt(0.5)), 2**0.25
    first, second = leading_zeros(x), leading_zeros(times(x, root_half)) - 1
    rest = xp.minimum(doubled(xp, times(x << (first - 1), root_half), 1), doubled(xp, x, second))
    octaves = xp.maximum(((12 - first) << 25) + 2**23, ((12 - second) << 25) - 2**23)

    centre = number(1 / fourth_root)
    middle, offset = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = times(offset, offset)
    above = times(offset, rest) + times(times(offset, square), number(11 / 240 * fourth_root))
    series = number(2 / fourth_root - fourth_root) + offset + times(square, number(fourth_root / 20))
    below = times(middle, series) + times(offset, number(fourth_root / 4))
    return doubled(xp, times(octaves, number(math.log(2))) + times(halved(above, 6), one_over_one_plus(xp, below)), 1)
