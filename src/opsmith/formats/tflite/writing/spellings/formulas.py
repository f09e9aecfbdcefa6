"""Element-wise operators that TFLite lacks, in terms of those that it has."""

import math
from collections.abc import Callable

import numpy as np

from opsmith.formats.meanings.building import cast, power
from opsmith.formats.tflite.writing.builtins import builtin
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.spellings.elementwise import unless_by_zero
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, INT32, INT64, is_float
from opsmith.ops.activations import Clip, Elu, HardSigmoid, Relu, Softplus, Tanh
from opsmith.ops.arithmetic import Maximum, Minimum, Mod, Sign
from opsmith.ops.bits import BitCast, BitwiseAnd, BitwiseNot, BitwiseOr, BitwiseXor, LeftShift, RightShift
from opsmith.ops.functions import Erf, Exp, Expm1, Log, Log1p, Pow, Reciprocal, Sqrt
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.trigonometry import Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Sin, Sinh, Tan
from opsmith.passes.matching import number_in

# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
_ERF_SCALE, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _angle(y: Value, x: Value) -> Value:
    rows = [it.reshape(-1) for it in (y, x)]
    return builtin("ATAN2", rows, rows[0].type).reshape(y.shape)


def _log1p(x: Value) -> Value:
    """Dividing by what the sum really added takes its rounding out again."""
    total = x + 1
    return Where()(Equal()(total, 1) | Equal()(x, math.inf), x, Log()(total) * (x / (total - 1)))


def _erf(x: Value) -> Value:
    t = 1 / (abs(x) * _ERF_SCALE + 1)
    series = t * _ERF_TERMS[0]
    for term in _ERF_TERMS[1:]:
        series = (series + term) * t
    return Sign()(x) * (1 - series * Exp()(-(x * x)))


def _asinh(x: Value) -> Value:
    size = abs(x)
    return Sign()(x) * Log1p()(size + size / (Sqrt()(1 + 1 / (size * size)) + 1 / size))


_FORMULAS: dict[type[Operator], Callable[[Value], Value]] = {
    Reciprocal: lambda x: 1 / x,
    Expm1: lambda x: Tanh()(x * 0.5) * (Exp()(x) + 1),
    Log1p: _log1p,
    Erf: _erf,
    Softplus: lambda x: Relu()(x) + Log1p()(Exp()(-abs(x))),
    Tan: lambda x: Sin()(x) / Cos()(x),
    Atan: lambda x: _angle(x, Clip(low=1, high=1)(x)),
    Asin: lambda x: _angle(x, Sqrt()((1 - x) * (1 + x))),
    Acos: lambda x: _angle(Sqrt()((1 - x) * (1 + x)), x),
    Cosh: lambda x: (Exp()(x) + Exp()(-x)) * 0.5,
    Sinh: lambda x: Tanh()(x) * Cosh()(x),
    Asinh: _asinh,
    Acosh: lambda x: Log1p()(x - 1 + Sqrt()(x - 1) * Sqrt()(x + 1)),
    Atanh: lambda x: (Log1p()(x) - Log1p()(-x)) * 0.5,
}


@spells(*_FORMULAS)
def formula(op: Operator, call: Call, x: Value) -> Value:
    if x.dtype != FLOAT32:
        raise UnsupportedError(f"element type {x.dtype.name}")
    return _FORMULAS[type(op)](x)


@spells(HardSigmoid)
def hard_sigmoid(op: HardSigmoid, call: Call, x: Value) -> Value:
    return Clip(low=0, high=1)(x * op.alpha + op.beta)


@spells(Elu)
def elu(op: Elu, call: Call, x: Value) -> Value:
    y = call.computed("ELU", x)
    return y if op.alpha == 1 else Relu()(x) + Minimum()(y, 0) * op.alpha


@spells(Pow)
def pow_(op: Pow, call: Call, x: Value, exponent: Value) -> Value:
    number = number_in(exponent) if x.shape == call.type.shape else None
    if number and number in (1, 2, 3, 4, *((0.5, -0.5, -1) if is_float(x.dtype) else ())):
        return power(x, number)
    if is_float(x.dtype):
        return call.computed("POW", x, exponent)
    # LiteRT stops at a negative power of an integer, which is 0 unless that is 1 or -1.
    return Where()((exponent < 0) & ~Equal()(abs(x), 1), np.zeros((), x.dtype), call.computed("POW", x, abs(exponent)))


@spells(Mod)
def mod(op: Mod, call: Call, a: Value, b: Value) -> Value:
    if not op.fmod:
        return unless_by_zero(lambda divisor: call.computed("FLOOR_MOD", a, divisor), b)
    rest = unless_by_zero(lambda divisor: call.computed("FLOOR_MOD", Maximum()(a, -a), divisor), Maximum()(b, -b))
    return Where()(a < 0, -rest, rest)


@spells(BitwiseNot)
def bitwise_not(op: BitwiseNot, call: Call, x: Value) -> Value:
    return BitwiseXor()(x, ~np.zeros((), x.dtype))


@spells(BitwiseAnd, BitwiseOr)
def bitwise(op: Operator, call: Call, a: Value, b: Value) -> Value:
    """A sum is what differs, plus twice what is common. Halves keep that from overflowing."""
    if a.dtype.itemsize == 8:
        raise UnsupportedError(f"element type {a.dtype.name}")
    a, b = cast(a, INT32), cast(b, INT32)
    halves = [RightShift()(x, 1) for x in (a, b)]
    upper = halves[0] + halves[1] - BitwiseXor()(*halves)
    common = upper + (a - halves[0] * 2) * (b - halves[1] * 2)
    return cast(common if isinstance(op, BitwiseAnd) else BitwiseXor()(BitwiseXor()(a, b), common), call.type.dtype)


@spells(RightShift, LeftShift)
def shift(op: Operator, call: Call, x: Value, count: Value) -> Value:
    bits, dtype = 8 * x.dtype.itemsize, x.dtype
    is_within = (cast(count, INT64) >= 0) & (cast(count, INT64) < bits)
    count = Where()(is_within, count, np.array(bits - 1, dtype))
    if isinstance(op, LeftShift):
        y = x * Gather()(constant(np.ones((), dtype) << np.arange(bits, dtype=dtype)), cast(count, INT32))
    else:
        y = call.computed("RIGHT_SHIFT", x, count)
    return y if isinstance(op, RightShift) and dtype.kind == "i" else Where()(is_within, y, np.zeros((), dtype))


@spells(BitCast)
def bit_cast(op: BitCast, call: Call, x: Value) -> Value:
    if x.dtype.itemsize == 1 and {x.dtype.name, op.dtype} - {"int8", "uint8"}:
        raise UnsupportedError(f"element types {x.dtype.name} and {op.dtype}")
    return call.computed("BITCAST", x)
