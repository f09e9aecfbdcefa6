"""From float32 blocks, one in each row, to their bytes. `fields.py` reads the same layouts.

The formats of 32 values have one customary rounding, which these match to the bit. The K formats leave the scales to a
search, and ours looks for the least squared error. It holds a group in each column, so that sums run along vectors.
"""

import itertools

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array

# A search lets each end of a group's range pass the last code by this many steps.
_Q4_K_OVERHANGS = (-0.35, 0.1, 0.55)
_Q6_K_OVERHANGS = (-2.0, -1.4, -0.9, -0.45, 0.0, 0.45)


def f16(values: Array) -> Array:
    halves = values.astype("<f2")
    if (lost := np.isinf(halves)).any() and (lost := lost & np.isfinite(values)).any():
        raise Error(f"the value {values[lost][0]:g} is too large for f16; use bf16 or f32")
    return halves.view(np.uint8)


def bf16(values: Array) -> Array:
    bits = values.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest_even).astype("<u2").view(np.uint8)


def q8_0(values: Array) -> Array:
    scale = np.abs(_peaks(_columns(values, 32)))[:, None] / np.float32(127)
    scaled = values * _inverse(scale)
    integers = (scaled + np.copysign(np.float32(0.49999997), scaled)).astype(np.int8)  # halves go away from zero
    return np.hstack([_stored(scale), integers.view(np.uint8)])


def q4_0(values: Array) -> Array:
    scale, codes = _biased(values, 8)
    return np.hstack([_stored(scale), _packed(codes, 4, 16)])


def q5_0(values: Array) -> Array:
    scale, codes = _biased(values, 16)
    return np.hstack([_stored(scale), np.packbits(codes >> 4, 1, bitorder="little"), _packed(codes & 15, 4, 16)])


def q4_k(values: Array) -> Array:
    x = _columns(values, 32)
    steps, depths = _best_lines(x)
    scale, scales = _shared(steps.reshape(-1, 8), 63)
    # A rounded step turns the line about the group's mean, and not about its lowest code.
    means = x.mean(0)
    depths = np.maximum(depths + (means + depths) * _inverse(steps) * ((scale * scales).ravel() - steps), 0)
    minimum, minima = _shared(depths.reshape(-1, 8), 63)
    codes = _rounded((x + (minimum * minima).ravel()) * _inverse(scale * scales).ravel(), 0, 15)
    scales, minima = scales.astype(np.uint8), minima.astype(np.uint8)
    firsts = [six[:, :4] | six[:, 4:] >> 4 << 6 for six in (scales, minima)]
    rest = scales[:, 4:] & 15 | minima[:, 4:] << 4
    return np.hstack([_stored(scale), _stored(minimum), *firsts, rest, _packed(_rows(codes), 4, 32)])


def q6_k(values: Array) -> Array:
    x = _columns(values, 16)
    scale, scales = _shared(_best_steps(x).reshape(-1, 16), -128)
    codes = _rows(_rounded(x * _inverse(scale * scales).ravel(), -32, 31) + 32)
    low, high = _packed(codes & 15, 4, 64), _packed(codes >> 4, 2, 32)
    return np.hstack([low, high, scales.astype(np.int8).view(np.uint8), _stored(scale)])


def _biased(values: Array, bias: int) -> tuple[Array, Array]:
    """The largest value takes code 0, since there is one more step below the bias than above it."""
    scale = _peaks(_columns(values, 32))[:, None] / np.float32(-bias)
    return scale, np.minimum(values * _inverse(scale) + np.float32(bias + 0.5), 2 * bias - 1).astype(np.uint8)


def _best_steps(x: Array) -> Array:
    """For each column, the step of `step * (-32..31)` that fits it best."""
    peaks = _peaks(x)
    unit = x * _inverse(-peaks)
    best, most = np.zeros_like(peaks), np.zeros_like(peaks)
    for overhang in _Q6_K_OVERHANGS:
        integers = _rounded(unit * np.float32(32 + overhang), -32, 31)
        overlap = _dots(integers, unit)
        step = overlap * _inverse(_dots(integers, integers))
        explained = step * overlap
        best, most = np.where(explained > most, step, best), np.maximum(explained, most)
    return best * -peaks


def _best_lines(x: Array) -> tuple[Array, Array]:
    """For each column, the step and depth of `step * (0..15) - depth` that fit it best. Neither is negative."""
    low = np.minimum(x.min(0), 0)
    span = x.max(0) - low
    unit, total, count = (x - low) * _inverse(span), x.sum(0), len(x)
    steps, depths, most = span / 15, -low, np.zeros_like(low)
    for below, above in itertools.product(_Q4_K_OVERHANGS, repeat=2):
        codes = _rounded(unit * np.float32(15 + below + above) - np.float32(below), 0, 15)
        sums, squares, overlap = codes.sum(0), _dots(codes, codes), _dots(codes, x)
        depth = np.maximum((sums * overlap - squares * total) * _inverse(count * squares - sums * sums), 0)
        step = np.maximum((overlap + depth * sums) * _inverse(squares), 0)
        explained = step * overlap - depth * total
        better = explained > most
        steps, depths, most = (
            np.where(better, step, steps),
            np.where(better, depth, depths),
            np.maximum(explained, most),
        )
    return steps, depths


def _shared(factors: Array, extreme: int) -> tuple[Array, Array]:
    """Each row as one float16 times integers, of which the largest factor's is `extreme`."""
    scale = _stored(_peaks(factors.T)[:, None] / np.float32(extreme)).view("<f2").astype(np.float32)
    return scale, _rounded(factors * _inverse(scale), min(extreme, 0), max(extreme, -extreme - 1))


def _columns(values: Array, group: int) -> Array:
    if not (finite := np.isfinite(values)).all():
        raise Error(f"the value {values[~finite][0]} cannot be quantized")
    return np.ascontiguousarray(values.reshape(-1, group).T)


def _rows(codes: Array) -> Array:
    return codes.astype(np.uint8).T.reshape(-1, 256)


def _peaks(x: Array) -> Array:
    """Each column's value of the largest magnitude; of two, the first."""
    low, high = x.min(0), x.max(0)
    peaks = np.where(high >= -low, high, low)
    ties = np.flatnonzero(high == -low)
    peaks[ties] = x[np.abs(x[:, ties]).argmax(0), ties]
    return peaks


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _inverse(x: Array) -> Array:
    inverse = 1 / x
    return np.where(np.isfinite(inverse), inverse, 0)


def _rounded(x: Array, low: int, high: int) -> Array:
    return np.rint(x, out=x).clip(low, high, out=x)


def _stored(scale: Array) -> Array:
    halves = scale.astype("<f2")
    if not np.isfinite(halves).all():
        raise Error(f"the values are too large to quantize: a block needs a scale of {np.abs(scale).max():g}")
    return halves.view(np.uint8)


def _packed(codes: Array, bits: int, run: int) -> Array:
    parts = codes.reshape(len(codes), -1, 8 // bits, run)
    packed = parts[:, :, 0].copy()
    for part in range(1, 8 // bits):
        packed |= parts[:, :, part] << part * bits
    return packed.reshape(len(codes), -1)
