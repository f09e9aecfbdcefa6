"""Functions that are composed of several operators, as TensorFlow and its heirs define them."""

import math

import numpy as np

from opsmith.formats.meanings.building import cast, power
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import BOOL, FLOAT32, Array, DType, is_float
from opsmith.ops.arithmetic import Maximum, Minimum, Mod, Sign
from opsmith.ops.bits import BitCast, LeftShift, RightShift
from opsmith.ops.functions import Floor, Pow
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pool import AveragePool
from opsmith.ops.reduce import Sum
from opsmith.ops.trigonometry import Atan


def raised(x: Value, exponent: Value) -> Value:
    if is_float(x.dtype) and exponent.data is not None and exponent.data.size == 1 and exponent.rank <= x.rank:
        return power(x, float(exponent.data.item()))
    return Pow()(x, exponent)


def floor_divided(a: Value, b: Value) -> Value:
    if is_float(a.dtype):
        return cast(Floor()(cast(a, np.dtype(np.float64)) / cast(b, np.dtype(np.float64))), a.dtype)
    return a / b - cast(~Equal()(Mod()(a, b), Mod(fmod=True)(a, b)), a.dtype)


def atan2(y: Value, x: Value) -> Value:
    angle = Where()(Equal()(y, 0), y, Atan()(y / x))
    half_turn = Sign()(Where()(Equal()(y, 0), 1 / y, y)) * math.pi  # 1 / y tells the sign of a zero
    return Where()((x < 0) | (1 / x < 0), angle + half_turn, angle)


def bit_cast(x: Value, dtype: DType) -> Value:
    """Between widths, the parts of a wide element lie along a last axis."""
    if BOOL in (x.dtype, dtype):
        raise Error("it does not take or give bool")
    before, after = (np.dtype(f"u{it.itemsize}") for it in (x.dtype, dtype))
    narrow, wide = sorted((before, after), key=lambda it: it.itemsize)
    shifts, y = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide), BitCast(dtype=before.name)(x)
    if after.itemsize < before.itemsize:
        y = cast(RightShift()(y[..., None], shifts), after)
    elif after != before:
        if x.shape[-1:] != shifts.shape:
            raise Error(f"to become {dtype.name}, {x.type} needs a last axis of size {len(shifts)}")
        y = Sum(axes=(-1,))(LeftShift()(cast(y, after), shifts))
    return BitCast(dtype=dtype.name)(y)


def fake_quantized(x: Value, low: Array, high: Array, bits: int, is_narrow: bool) -> Value:
    """Rounded to even steps over a range, which is first moved so that zero is one of them."""
    if not (np.isfinite([low, high]).all() and (low < high).all() and 2 <= bits <= 16):
        raise Error(f"it needs a finite range and 2 to 16 bits, not {low} to {high} and {bits}")
    steps = FLOAT32.type(2**bits - 1 - is_narrow)
    scale = (high - low) / steps
    zero = np.clip(np.floor(0.5 - low / scale), 0, steps)
    low, high = -zero * scale, (steps - zero) * scale
    return Floor()((Minimum()(Maximum()(x, low), high) - low) * (1 / scale) + 0.5) * scale + low


def response_normalized(x: Value, radius: int, alpha: float, bias: float, beta: float) -> Value:
    """x / (bias + alpha * the sum of the squares of the channels within `radius`) ** beta, for NHWC."""
    if radius < 0:
        raise Error(f"the radius cannot be {radius}")
    radius = min(radius, x.shape[3]) if isinstance(x.shape[3], int) else radius
    window = AveragePool(window=(2 * radius + 1,), pads=((radius, radius),), count_include_pad=True)
    squares = window((x * x).reshape(-1, x.shape[3], 1)).reshape(x.shape)
    return x * power(squares * (alpha * (2 * radius + 1)) + bias, -beta)
