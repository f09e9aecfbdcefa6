"""The sigmoid and tanh of LiteRT's integer LSTM, as tables with an entry for each int16, the lowest first.

LiteRT works them out in 16-bit fixed point, and so they differ from the true functions by a few steps. Results have 15
bits after the point.
"""

import functools
import math

import numpy as np

from opsmith.ir.types import Array
from opsmith.ops.quantized.fixed import halved

_ONE = 2**15 - 1


@functools.cache
def sigmoid() -> Array:
    """For inputs with 3 bits before the point."""
    x = np.arange(-(2**15), 2**15)
    upper = _saturated(_two_over_one_plus(_exp(-abs(x), 3)) << 1)
    return np.select([x > 0, x < 0], [upper, _ONE - upper], 2**14).astype(np.int16)


@functools.cache
def tanh(whole_bits: int) -> Array:
    x = np.arange(-(2**15), 2**15)
    upper = _saturated((_two_over_one_plus(_exp(-abs(x), whole_bits + 1)) - 2**13) << 2)
    return (np.sign(x) * upper).astype(np.int16)


def _exp(x: Array, whole_bits: int) -> Array:
    """Of numbers up to zero: a series for the last quarter, times a constant for each bit of the rest."""
    point = 15 - whole_bits
    quarter = 1 << (point - 2)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << whole_bits) + 2**12  # the series is about -1/8
    square = _times(t, t)
    higher = _times(halved(_times(square, square), 2) + _times(square, t), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    y = _saturated(centre + _times(t + halved(higher + square, 1), centre))
    for power in range(-2, min(whole_bits, 5)):
        y = np.where((rest - x) >> (point + power) & 1, _times(y, _fixed(math.exp(-(2.0**power)))), y)
    return np.select([x == 0, x < -(32 << point)], [_ONE, 0], y)


def _two_over_one_plus(x: Array) -> Array:
    """By three of Newton's steps, with 2 bits before the point."""
    half = (x + _ONE + 1) >> 1
    y = _fixed(48 / 17 / 4) + _times(half, _fixed(-32 / 17 / 4))
    for _ in range(3):
        y = y + _saturated(_times(y, 2**13 - _times(half, y)) << 2)
    return y


def _fixed(number: float) -> int:
    return round(number * 2**15)


def _times(a: Array, b: Array | int) -> Array:
    return np.right_shift(a * b + 2**14, 15)


def _saturated(x: Array) -> Array:
    return x.clip(-(2**15), _ONE)
