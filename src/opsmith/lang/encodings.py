"""Conversions for the types that are only stored: floats of 16 bits or fewer, and integers of fewer than 8.

They are bit arithmetic, since LLVM would call helpers that a process need not have. No step makes a float32 denormal
by arithmetic, which a run would flush.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from opsmith.ir.types import FLOAT32, FLOAT64, INT32, DType, bit_width, float_limits, is_float, working_type
from opsmith.lang import values
from opsmith.lang.tracer import target

if TYPE_CHECKING:
    from opsmith.lang.values import Traced

_FRACTION = 23  # bits of a float32
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


def decoded(x: Traced) -> Traced:
    """Exactly, in its working type."""
    dtype = x.dtype
    if not is_float(dtype):
        spare = 8 - bit_width(dtype)
        return x.view(working_type(dtype)) << spare >> spare
    if dtype == np.float16 and target().converts_float16:
        return values.converted(x, FLOAT32)
    code = x.view(f"u{dtype.itemsize}").astype(INT32)
    if dtype.name == "bfloat16":
        return (code << 16).view(FLOAT32)
    if dtype.name == "float8_e8m0fnu":
        return values.where(code == 0xFF, _NAN, values.maximum(code << _FRACTION, 1 << _FRACTION - 1)).view(FLOAT32)

    limits, sign = float_limits(dtype), 1 << bit_width(dtype) - 1
    size, largest = code & sign - 1, _code(limits.max, dtype)
    bits = (size << _FRACTION - limits.nmant) + _rebias(limits)
    denormal = size.astype(FLOAT32) * float(limits.smallest_subnormal)
    bits = values.where(size < 1 << limits.nmant, denormal.view(INT32), bits)
    bits = values.where(code == sign if _lacks_negative_zero(dtype) else size > largest, _NAN, bits)
    if np.isinf(np.float32(math.inf).astype(dtype)):
        bits = values.where(size == largest + 1, _INFINITY, bits)
    return (bits | (code & sign) << 32 - bit_width(dtype)).view(FLOAT32)


def encoded(x: Traced, dtype: DType) -> Traced:
    """Floats round to the nearest, ties to even; what is too large becomes what infinity does. Integers wrap."""
    if not is_float(dtype):
        return (x.astype(INT32) & (1 << bit_width(dtype)) - 1).astype(np.uint8).view(dtype)
    x = _rounded_to_odd(x) if x.dtype == FLOAT64 else x.astype(FLOAT32)
    if dtype == np.float16 and target().converts_float16:
        return values.converted(x, dtype)
    bits = x.view(INT32)
    if dtype.name == "bfloat16":
        code = values.where(x == x, _shortened(bits, 16), bits >> 16 | 0x40)
    elif dtype.name == "float8_e8m0fnu":
        code = values.where((bits > 0) & (bits < _INFINITY), bits + (1 << _FRACTION - 1) >> _FRACTION, 0xFF)
        code = values.where((bits > 0) & (bits <= 1 << _FRACTION - 1), 0, code)
    else:
        limits, size = float_limits(dtype), abs(x)
        # In this sum, the last place is worth the smallest denormal.
        rounder = np.float32(float(limits.smallest_subnormal) * 2**_FRACTION)
        denormal = (size + rounder).view(INT32) - rounder.view(INT32)
        normal = _shortened(size.view(INT32) - _rebias(limits), _FRACTION - limits.nmant)
        code = values.where(size < float(limits.smallest_normal), denormal, normal)
        code = values.where(code > _code(limits.max, dtype), _code(math.inf, dtype), code)
        code = values.where(x == x, code, _code(math.nan, dtype))
        negative = (bits < 0) & (code != 0) if _lacks_negative_zero(dtype) else bits < 0
        code |= negative.astype(INT32) << bit_width(dtype) - 1
    return code.astype(f"u{dtype.itemsize}").view(dtype)


def _rounded_to_odd(x: Traced) -> Traced:
    """A float32 that rounds to any shorter type as `x` does: the nearest one might make a tie where there is none."""
    nearest = x.astype(FLOAT32)
    back = nearest.astype(FLOAT64)
    return (nearest.view(INT32) - (abs(back) > abs(x)).astype(INT32) | (back != x).astype(INT32)).view(FLOAT32)


def _shortened(bits: Traced, count: int) -> Traced:
    """Without the last `count` bits, ties to even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def _rebias(limits: Any) -> int:
    """What turns the type's exponent field into that of a float32."""
    return int(126 + limits.minexp) << _FRACTION


def _code(number: float, dtype: DType) -> int:
    return int(np.float32(number).astype(dtype).view(f"u{dtype.itemsize}"))


def _lacks_negative_zero(dtype: DType) -> bool:
    """Its code is then the one NaN."""
    return dtype.name.endswith("fnuz")
