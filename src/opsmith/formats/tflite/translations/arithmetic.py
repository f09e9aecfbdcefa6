"""Element-wise operators, apart from activations."""

import functools
import math
import operator

import numpy as np

from opsmith.formats.building import cast, power, reshaped
from opsmith.formats.tflite import steps
from opsmith.formats.tflite.nodes import Source, computes, means, moves
from opsmith.formats.tflite.steps import aligned
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, FLOAT32, is_float
from opsmith.ops import arithmetic, bits, functions, logic, trigonometry
from opsmith.ops.arithmetic import Maximum, Minimum, Mod, Neg, Sign
from opsmith.ops.bits import BitCast, LeftShift, RightShift
from opsmith.ops.functions import Floor, Pow
from opsmith.ops.logic import Equal, Where
from opsmith.ops.quantized import (
    Quantize,
    SquaredDifference,
    quantized,
    real,
)
from opsmith.ops.reduce import Sum
from opsmith.ops.trigonometry import Atan

_UNARY: dict[str, type[Operator]] = {
    "ABS": arithmetic.Abs,
    "CEIL": functions.Ceil,
    "COS": trigonometry.Cos,
    "EXP": functions.Exp,
    "FLOOR": functions.Floor,
    "LOG": functions.Log,
    "LOGICAL_NOT": logic.LogicalNot,
    "ROUND": functions.Round,
    "RSQRT": functions.Rsqrt,
    "SIGN": arithmetic.Sign,
    "SIN": trigonometry.Sin,
    "SQRT": functions.Sqrt,
}
_ARITHMETIC: dict[str, type[Operator]] = {
    "ADD": arithmetic.Add,
    "SUB": arithmetic.Sub,
    "MUL": arithmetic.Mul,
    "DIV": arithmetic.Div,
}
_ON_STORED: dict[str, type[Operator]] = {
    "BITWISE_XOR": bits.BitwiseXor,
    "FLOOR_MOD": arithmetic.Mod,
    "LOGICAL_AND": logic.LogicalAnd,
    "LOGICAL_OR": logic.LogicalOr,
    "MAXIMUM": arithmetic.Maximum,
    "MINIMUM": arithmetic.Minimum,
    "RIGHT_SHIFT": bits.RightShift,
}
_COMPARISONS: dict[str, type[Operator]] = {
    "EQUAL": logic.Equal,
    "NOT_EQUAL": logic.Equal,
    "GREATER": logic.Greater,
    "GREATER_EQUAL": logic.GreaterOrEqual,
    "LESS": logic.Less,
    "LESS_EQUAL": logic.LessOrEqual,
}


def _pair(node: Source) -> list[Value]:
    return aligned([node.input(0), node.input(1)])


@means(*_UNARY)
def unary(node: Source) -> Value:
    return _UNARY[node.kind]()(node.input(0))


@computes(*_ARITHMETIC)
def binary(node: Source) -> Value:
    node.attribute("power_of_two_scales", None)  # the scales tell
    return node.computed(_ARITHMETIC[node.kind](), *_pair(node))


@moves(*_ON_STORED)
def on_stored(node: Source) -> Value:
    return _ON_STORED[node.kind]()(*_pair(node))


@computes(*_COMPARISONS)
def compare(node: Source) -> Value:
    """LiteRT orders int16 by its stored integers. Otherwise it compares real values with 8 bits after the point."""
    (a, b), op = _pair(node), _COMPARISONS[node.kind]()
    if a.type.quantization and b.type.quantization:
        is_scaled = a.dtype.itemsize == 1 or isinstance(op, Equal)
        a, b = (
            steps.rescaled(steps.centred(x) * 256, steps.scale(x)) if is_scaled else steps.stored(x) for x in (a, b)
        )
    y: Value = op(real(a), real(b))
    return ~y if node.kind == "NOT_EQUAL" else y


@moves("NEG")
def neg(node: Source) -> Value:
    return Neg()(node.input(0))


@means("ADD_N")
def add_n(node: Source) -> Value:
    return functools.reduce(operator.add, [node.input(0), *node.all_inputs()[1:]])


@means("SQUARE")
def square(node: Source) -> Value:
    return node.input(0) * node.input(0)


@computes("SQUARED_DIFFERENCE")
def squared_difference(node: Source) -> Value:
    return node.computed(SquaredDifference(), *_pair(node))


@means("POW")
def pow_(node: Source) -> Value:
    x, exponent = _pair(node)
    if is_float(x.dtype) and exponent.data is not None and exponent.data.size == 1 and exponent.rank <= x.rank:
        return power(x, float(exponent.data.item()))
    return Pow()(x, exponent)


@moves("FLOOR_DIV")
def floor_div(node: Source) -> Value:
    a, b = _pair(node)
    if is_float(a.dtype):
        return cast(Floor()(cast(a, np.dtype(np.float64)) / cast(b, np.dtype(np.float64))), a.dtype)
    return a / b - cast(~Equal()(Mod()(a, b), Mod(fmod=True)(a, b)), a.dtype)


@means("ATAN2")
def atan2(node: Source) -> Value:
    y, x = _pair(node)
    angle = Where()(Equal()(y, 0), y, Atan()(y / x))
    half_turn = Sign()(Where()(Equal()(y, 0), 1 / y, y)) * math.pi  # 1 / y tells the sign of a zero
    return Where()((x < 0) | (1 / x < 0), angle + half_turn, angle)


@moves("SELECT", "SELECT_V2")
def select(node: Source) -> Results:
    condition, a, b = (node.input(position) for position in range(3))
    if node.kind == "SELECT" and condition.rank == 1 and a.rank > 1:  # it picks whole rows
        condition = reshaped(condition, (*condition.shape, *[1] * (a.rank - 1)))
    return Where()(*aligned([condition, a, b]))


@moves("CAST")
def cast_(node: Source) -> Value:
    return cast(node.input(0), node.dtype())


@moves("BITCAST")
def bitcast(node: Source) -> Value:
    """Between widths, the parts of a wide element lie along a last axis."""
    x, dtype = node.input(0), node.dtype()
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


@moves("DENSIFY")
def densify(node: Source) -> Value:
    return node.input(0)


@computes("DEQUANTIZE")
def dequantize(node: Source) -> Value:
    return cast(real(node.labelled(0)), node.dtype())


@computes("QUANTIZE")
def quantize(node: Source) -> Value:
    x, output = node.labelled(0), node.result.quantization
    if output is None:
        raise Error(f"its output {node.result.name!r} has no scale")
    if x.type.quantization:
        return quantized(real(x), node.dtype(), output, node.rounding)
    return Quantize(dtype=node.dtype().name, quantization=output, rounding=node.rounding)(x)


@means("FAKE_QUANT")
def fake_quant(node: Source) -> Value:
    low, high = (FLOAT32.type(node.attribute(name)) for name in ("min", "max"))
    bits, first = node.attribute("bits"), int(node.attribute("narrow_range"))
    if not (-math.inf < low < high < math.inf and 2 <= bits <= 16):
        raise Error(f"it needs a finite range and 2 to 16 bits, not {low} to {high} and {bits}")
    steps = FLOAT32.type(2**bits - 1 - first)
    scale = (high - low) / steps
    zero = np.clip(np.floor(0.5 - low / scale), 0, steps)
    low, high = -zero * scale, (steps - zero) * scale
    return Floor()((Minimum()(Maximum()(node.input(0), low), high) - low) * (1 / scale) + 0.5) * scale + low
