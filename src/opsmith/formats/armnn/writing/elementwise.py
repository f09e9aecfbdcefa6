"""Spellings of the operators that work on each element, and of conversions."""

import math
from typing import Any

import numpy as np

from opsmith.formats.armnn.writing.layers import LARGEST, Layers, spells
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, INT32, INT64, TensorType, is_float
from opsmith.ops import activations, arithmetic, functions, logic
from opsmith.ops.quantized import Dequantize, Quantize, SquaredDifference
from opsmith.ops.quantized.conversion import Reinterpret
from opsmith.ops.quantized.operations import Identity
from opsmith.ops.trigonometry import Cos, Sin

_ACTIVATIONS: dict[type[Operator], str] = {
    activations.Relu: "ReLu", activations.Sigmoid: "Sigmoid",
    activations.HardSwish: "HardSwish", activations.LeakyRelu: "LeakyReLu", activations.Elu: "Elu",
}  # fmt: skip
_UNARY: dict[type[Operator], str] = {
    arithmetic.Abs: "Abs", arithmetic.Neg: "Neg", functions.Sqrt: "Sqrt", functions.Rsqrt: "Rsqrt",
    functions.Exp: "Exp", functions.Log: "Log", Sin: "Sin",
}  # fmt: skip
# An operator's own layer, and its function in the one that has since replaced those.
_BINARY: dict[type[Operator], tuple[str, str]] = {
    arithmetic.Add: ("Addition", "Add"), arithmetic.Sub: ("Subtraction", "Sub"),
    arithmetic.Mul: ("Multiplication", "Mul"), arithmetic.Div: ("Division", "Div"),
    arithmetic.Maximum: ("Maximum", "Maximum"), arithmetic.Minimum: ("Minimum", "Minimum"),
}  # fmt: skip
_COMPARISONS = logic.Equal, logic.Less, logic.LessOrEqual, logic.Greater, logic.GreaterOrEqual
_MOST_POWER = 16


@spells(*_ACTIVATIONS, activations.Tanh, activations.Clip, takes="quantized")
def activation(layers: Layers, op: Any, y: TensorType, x: Value) -> Value:
    layers.require_alike(x.type, y)
    if isinstance(op, activations.Tanh):
        return layers.activated(x, "TanH", 1, 1, y)
    if isinstance(op, activations.Clip):
        return layers.activated(x, "BoundedReLu", min(op.high, LARGEST), max(op.low, -LARGEST), y)
    return layers.activated(x, _ACTIVATIONS[type(op)], getattr(op, "alpha", 0), result=y)


@spells(activations.HardSigmoid)
def hard_sigmoid(layers: Layers, op: activations.HardSigmoid, y: TensorType, x: Value) -> Value:
    return layers.activated(layers.activated(x, "Linear", op.alpha, op.beta), "BoundedReLu", 1, 0)


@spells(activations.Softplus)
def softplus(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    """Arm NN reads its own SoftReLu as a sigmoid, so this is relu(x) - log(sigmoid(|x|))."""
    rest = unary(layers, functions.Log(), y, layers.activated(layers.activated(x, "Abs"), "Sigmoid"))
    return combined(layers, arithmetic.Sub, layers.activated(x, "ReLu"), rest)


@spells(activations.Gelu)
def gelu(layers: Layers, op: activations.Gelu, y: TensorType, x: Value) -> Value:
    if op.approximate == "none":
        layers.require_new()
        return layers.activated(x, "Gelu")
    inner = combined(layers, arithmetic.Mul, layers.activated(layers.activated(x, "Square"), "Linear", 0.044715, 1), x)
    share = layers.activated(layers.activated(inner, "TanH", 0.5, math.sqrt(2 / math.pi)), "Linear", 1, 0.5)
    return combined(layers, arithmetic.Mul, share, x)


@spells(*_UNARY, takes="quantized")
def unary(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    """Release 20.08 writes the layer ElementwiseUnary, but cannot read it."""
    layers.require_alike(x.type, y)
    function = _UNARY[type(op)]
    if not layers.is_old:
        return layers.add("ElementwiseUnary", [x], y, function=function)
    if function in ("Abs", "Rsqrt"):
        return layers.add(function, [x], y)
    if function in ("Sqrt", "Neg"):
        return layers.activated(x, "Sqrt", result=y) if function == "Sqrt" else layers.activated(x, "Linear", -1, 0, y)
    if function != "Exp" or y.quantization:
        raise UnsupportedError("")
    above, below = (layers.activated(it, "Sigmoid") for it in (x, layers.activated(x, "Linear", -1)))
    return combined(layers, arithmetic.Div, above, below)


@spells(Cos)
def cos(layers: Layers, op: Cos, y: TensorType, x: Value) -> Value:
    return unary(layers, Sin(), y, layers.activated(x, "Linear", 1, math.pi / 2))


@spells(functions.Floor, functions.Ceil)
def whole(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    if isinstance(op, functions.Floor):
        return layers.add("Floor", [x], y)
    if not layers.is_old:
        return layers.add("ElementwiseUnary", [x], y, function="Ceil")
    return layers.activated(layers.add("Floor", [layers.activated(x, "Linear", -1)], y), "Linear", -1)


@spells(functions.Reciprocal)
def reciprocal(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    return combined(layers, arithmetic.Div, constant(np.ones((), x.dtype)), x)


@spells(functions.Pow)
def power(layers: Layers, op: Operator, y: TensorType, x: Value, exponent: Value) -> Value:
    """The old layout has no such layer, but products of squares and roots give any multiple of a quarter."""
    if not layers.is_old:
        layers.require_alike(x.type, exponent.type)
        return layers.add("ElementwiseBinary", _aligned(layers, y, x, exponent), y, function="Power")
    quarters = 4 * float(exponent.data.item()) if exponent.data is not None and exponent.data.size == 1 else math.nan
    if not (quarters.is_integer() and 0 < abs(quarters) <= 4 * _MOST_POWER):
        raise UnsupportedError("an exponent that is not a constant multiple of a quarter")
    times, rest = divmod(int(abs(quarters)), 4)
    root = layers.activated(x, "Sqrt")
    result, *factors = [x] * times + [root] * (rest // 2) + [layers.activated(root, "Sqrt")] * (rest % 2)
    for factor in factors:
        result = combined(layers, arithmetic.Mul, result, factor)
    return layers.reshaped(result if quarters > 0 else reciprocal(layers, op, y, result), y.shape)


@spells(*_BINARY, takes="integers")
def binary(layers: Layers, op: Operator, y: TensorType, a: Value, b: Value) -> Value:
    if y.dtype == INT32 and isinstance(op, arithmetic.Div):
        raise UnsupportedError("int32")  # Arm NN's backends round the quotient in different ways
    return combined(layers, type(op), a, b, y)


def combined(layers: Layers, op: type[Operator], a: Value, b: Value, y: TensorType | None = None) -> Value:
    y = y or a.type.with_shape(np.broadcast_shapes(a.type.sized({}), b.type.sized({})))
    layers.require_alike(a.type, b.type, y)
    (layer, function), inputs = _BINARY[op], _aligned(layers, y, a, b)
    return (
        layers.add(layer, inputs, y) if layers.is_old else layers.add("ElementwiseBinary", inputs, y, function=function)
    )


def _aligned(layers: Layers, y: TensorType, *inputs: Value) -> list[Value]:
    """Arm NN broadcasts only between equal ranks."""
    return [layers.reshaped(x, (*[1] * (y.rank - x.rank), *x.shape)) for x in inputs]


@spells(SquaredDifference)
def squared_difference(layers: Layers, op: Operator, y: TensorType, a: Value, b: Value) -> Value:
    return layers.activated(combined(layers, arithmetic.Sub, a, b), "Square")


@spells(activations.PRelu, takes="quantized")
def prelu(layers: Layers, op: Operator, y: TensorType, x: Value, slope: Value) -> Value:
    layers.require_alike(x.type, slope.type, y)
    return layers.add("Prelu", _aligned(layers, y, x, slope), y)


@spells(*_COMPARISONS, takes="integers")
def comparison(layers: Layers, op: Operator, y: TensorType, a: Value, b: Value) -> Value:
    layers.require_alike(a.type, b.type)
    return layers.add("Comparison", _aligned(layers, y, a, b), y, function=op.kind)


@spells(logic.LogicalAnd, logic.LogicalOr, logic.LogicalNot, takes="anything")
def logical(layers: Layers, op: Operator, y: TensorType, *inputs: Value) -> Value:
    if isinstance(op, logic.LogicalNot) and (test := inputs[0].node) and type(test.op) is logic.Equal:
        return layers.add("Comparison", _aligned(layers, y, *test.inputs), y, function="NotEqual")
    layers.require_new()
    kind = "ElementwiseUnary" if isinstance(op, logic.LogicalNot) else "LogicalBinary"
    return layers.add(kind, _aligned(layers, y, *inputs), y, function=op.kind)


@spells(Quantize, Identity, takes="quantized")
def quantize(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    return layers.converted(x, y)


@spells(Dequantize, takes="anything")
def dequantize(layers: Layers, op: Dequantize, y: TensorType, x: Value) -> Value:
    return layers.converted(layers.relabelled(x, op.quantization), y)


@spells(Reinterpret, takes="anything")
def reinterpret(layers: Layers, op: Reinterpret, y: TensorType, x: Value) -> Value:
    return layers.relabelled(x, op.quantization)


@spells(arithmetic.Cast, takes="anything")
def cast(layers: Layers, op: Operator, y: TensorType, x: Value) -> Value:
    if x.dtype == y.dtype or (layers.is_old and {x.dtype, y.dtype} == {INT32, INT64}):  # the one stands for the other
        return x
    if x.dtype.kind in "iu" and x.dtype.itemsize <= 2 and y.dtype == FLOAT32:
        return layers.converted(x, y)
    if np.bool_ in (x.dtype, y.dtype) or not (is_float(y.dtype) or np.can_cast(x.dtype, y.dtype) or x.dtype == INT64):
        raise UnsupportedError(f"{x.dtype.name} to {y.dtype.name}")  # it would round, or saturate
    layers.require_new(f"{x.dtype.name} to {y.dtype.name}")
    return layers.add("Cast", [x], y)
