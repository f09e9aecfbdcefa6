"""Element-wise operators, apart from activations."""

import functools
import operator

import numpy as np

from opsmith.formats.meanings import formulas, steps
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.steps import aligned
from opsmith.formats.tflite.nodes import Source, computes, means, moves
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32
from opsmith.ops import arithmetic, bits, functions, logic, trigonometry
from opsmith.ops.arithmetic import Neg
from opsmith.ops.logic import Equal, Where
from opsmith.ops.quantized import (
    Quantize,
    SquaredDifference,
    quantized,
    real,
)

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
    return formulas.raised(*_pair(node))


@moves("FLOOR_DIV")
def floor_div(node: Source) -> Value:
    return formulas.floor_divided(*_pair(node))


@means("ATAN2")
def atan2(node: Source) -> Value:
    return formulas.atan2(*_pair(node))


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
    return formulas.bit_cast(node.input(0), node.dtype())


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
    low, high = (np.array(node.attribute(name), FLOAT32) for name in ("min", "max"))
    return formulas.fake_quantized(node.input(0), low, high, node.attribute("bits"), node.attribute("narrow_range"))
