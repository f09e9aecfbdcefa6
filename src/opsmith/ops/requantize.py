"""From wide integer sums to the steps of a quantized tensor, rounding as each runtime does."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, TensorType
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise

Rule: TypeAlias = Literal["twice", "once", "short", "float32", "float64"]

LOWEST_SHIFT, HIGHEST_SHIFT = -31, 30
HIGHEST_SHORT_SHIFT = 14


def fixed_point(scale: ArrayLike) -> tuple[Array, Array]:
    """The int32 multipliers and shifts for which scale = multiplier * 2^(shift - 31). Tiny scales become zero."""
    fraction, shift = np.frexp(np.asarray(scale, np.float64))
    if not np.isfinite(fraction).all():
        raise Error("the scales are so far apart that their ratio is not finite")
    multiplier = np.copysign(np.floor(abs(fraction) * 2**31 + 0.5), fraction)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, 2**30, multiplier), shift + carried
    tiny = shift < LOWEST_SHIFT
    return np.where(tiny, 0, multiplier).astype(INT32), np.where(tiny, 0, shift).astype(INT32)


def factors(scale: ArrayLike, rounding: Rule) -> tuple[Array, ...]:
    """The inputs of `Requantize` that follow x, for real scales."""
    return (np.asarray(scale, rounding),) if rounding in ("float32", "float64") else fixed_point(scale)


_MULTIPLIERS, _SHIFTS = fixed_point([0.3, 0.5, 0.0123, 1.7, 0.25])


class Requantize(Elementwise):
    """Scale integers, round, add `zero_point`, and clamp to `low`, `high` and the range of `dtype`.

    The scale is the int32 `multiplier` times 2^(shift - 31), with shifts held to -31..30, where `rounding` is:
      twice    shift x left in 32 bits; round to 31 fewer bits, ties up; shift right, ties away from zero
      once     one rounding, ties up
      short    the same with the multiplier rounded to 16 bits, for sums of up to 48 bits; shifts end at 14
    With `float32` (ties to even) and `float64` (ties away from zero) the multiplier is the scale, of that type.
    """

    dtype: Literal["int8", "uint8", "int16", "uint16", "int32"] = "int8"
    rounding: Rule = "twice"
    zero_point: int = 0
    low: int | None = None
    high: int | None = None

    dtypes = ("int32", "int64")
    examples = [
        Example(("m", 5), _MULTIPLIERS, _SHIFTS, zero_point=-3, low=-3),
        Example(("m", 5), _MULTIPLIERS, _SHIFTS, rounding="once", dtype="uint8", zero_point=128, high=200),
        Example(("m", 5), _MULTIPLIERS, _SHIFTS, rounding="short", dtype="int16"),
        Example(("m", "n"), TensorType(FLOAT32, ("n",)), rounding="float32", zero_point=7),
        Example(("m", "n"), np.array(0.25), rounding="float64", dtype="int32"),
    ]

    @property
    def limits(self) -> tuple[int, int]:
        whole = np.iinfo(self.dtype)
        low, high = whole.min if self.low is None else self.low, whole.max if self.high is None else self.high
        return max(low, whole.min), min(high, whole.max)

    def infer(self, x: TensorType, multiplier: TensorType, shift: TensorType | None = None) -> TensorType:
        given = [multiplier] if shift is None else [multiplier, shift]
        wanted = [factor.dtype for factor in factors(1, self.rounding)]
        if [type.dtype for type in given] != wanted:
            names = " and ".join(
                f"{name} of {dtype}" for name, dtype in zip(("a multiplier", "a shift"), wanted, strict=False)
            )
            raise Error(f"rounding={self.rounding!r} takes {names}, not {', '.join(map(str, given))}")
        low, high = self.limits
        if low > high:
            raise Error(f"no {self.dtype} lies between {self.low} and {self.high}")
        if abs(self.zero_point) >= 2**16:
            raise Error(f"the zero point must lie within 65535 of zero, but is {self.zero_point}")
        return TensorType(self.dtype, conditions.broadcast(x.shape, *(type.shape for type in given)))

    def reference(self, x: Array, multiplier: Array, shift: Array | None = None) -> Array:
        if shift is None:
            real = np.nan_to_num((x.astype(multiplier.dtype) * multiplier).astype(FLOAT64), nan=-(2.0**62))
            whole = np.trunc(real)
            steps = np.rint(real) if self.rounding == "float32" else whole + np.trunc(2 * (real - whole))
        else:
            steps = self._scaled(*(a.astype(INT64) for a in (x, multiplier, shift.clip(LOWEST_SHIFT, HIGHEST_SHIFT))))
        return np.clip(steps + self.zero_point, *self.limits).astype(self.dtype)

    def _scaled(self, x: Array, multiplier: Array, shift: Array) -> Array:
        if self.rounding == "twice":
            left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
            high = ((x << left).astype(INT32) * multiplier + 2**30) >> 31
            return np.sign(high) * ((abs(high) + (1 << right >> 1)) >> right)
        if self.rounding == "short":
            multiplier = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1)
            shift = np.minimum(shift, HIGHEST_SHORT_SHIFT) + 16
        return (x * multiplier + (1 << (30 - shift))) >> (31 - shift)

    def formula(self, x: Traced, multiplier: Traced, shift: Traced | None = None) -> Traced:
        low, high = (limit - self.zero_point for limit in self.limits)
        if shift is None:
            real = x.astype(multiplier.dtype) * multiplier
            if max(-low, high) >= 2**24:  # the limits are not exact in float32
                real = real.astype(FLOAT64)
            real = lang.minimum(lang.where(real > low, real, low), high)  # NaN becomes `low`
            wide = INT64 if self.dtype == "int32" else INT32
            if self.rounding == "float32":
                steps = lang.rint(real).astype(wide)
            else:  # the largest double under a half: adding a half itself could round up to a whole number
                half = 0.49999999999999994
                steps = (real + (half if low >= 0 else lang.where(real < 0, -half, half))).astype(wide)
            return lang.narrowed(steps + self.zero_point, self.dtype)
        x, multiplier, shift = (a.astype(INT64) for a in (x, multiplier, lang.clip(shift, LOWEST_SHIFT, HIGHEST_SHIFT)))
        if self.rounding == "twice":
            left, right = lang.maximum(shift, 0), lang.maximum(-shift, 0)
            upper = ((x << left).astype(INT32).astype(INT64) * multiplier + 2**30) >> 31
            steps = (upper + (((1 << right) - (upper < 0).astype(INT64)) >> 1)) >> right
        else:
            if self.rounding == "short":
                multiplier = lang.minimum((multiplier + 2**15) >> 16, 2**15 - 1)
                shift = lang.minimum(shift, HIGHEST_SHORT_SHIFT) + 16
            steps = (x * multiplier + (1 << (30 - shift))) >> (31 - shift)
        return (lang.clip(steps, low, high) + self.zero_point).astype(self.dtype)
