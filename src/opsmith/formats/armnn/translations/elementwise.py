"""Layers that work on each element, and conversions."""

from typing import Any

import numpy as np

from opsmith.formats.armnn.nodes import Source, copies, means
from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import cast
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, is_float
from opsmith.ops.activations import Clip, Elu, Gelu, HardSwish, LeakyRelu, PRelu, Relu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Abs, Add, Div, Maximum, Minimum, Mod, Mul, Neg, Sub
from opsmith.ops.functions import Ceil, Exp, Floor, Log, Pow, Rsqrt, Sqrt
from opsmith.ops.logic import Equal, Greater, GreaterOrEqual, Less, LessOrEqual, LogicalAnd, LogicalNot, LogicalOr
from opsmith.ops.quantized import Quantize, SquaredDifference, real, reinterpreted
from opsmith.ops.trigonometry import Sin

_UNARY: dict[str, Any] = {
    "Abs": Abs, "Ceil": Ceil, "Exp": Exp, "Floor": Floor, "Gelu": Gelu, "HardSwish": HardSwish, "Log": Log,
    "LogicalNot": LogicalNot, "Neg": Neg, "ReLu": Relu, "Rsqrt": Rsqrt, "Sigmoid": Sigmoid, "Sin": Sin,
    "SoftReLu": Softplus, "Sqrt": Sqrt,
}  # fmt: skip
_BINARY_LAYERS: dict[str, Any] = {
    "Addition": Add, "Subtraction": Sub, "Multiplication": Mul, "Division": Div, "Maximum": Maximum,
    "Minimum": Minimum, "Equal": Equal, "Greater": Greater, "Prelu": PRelu,
}  # fmt: skip
_BINARY: dict[str, Any] = _BINARY_LAYERS | {
    "Add": Add, "Sub": Sub, "Mul": Mul, "Div": Div, "SqDiff": SquaredDifference, "Power": Pow,
    "GreaterOrEqual": GreaterOrEqual, "Less": Less, "LessOrEqual": LessOrEqual, "LogicalAnd": LogicalAnd,
    "LogicalOr": LogicalOr,
}  # fmt: skip


@means("Activation")
def activation(node: Source) -> Value:
    x, function, a, b = node.input(0), node.settings.function, node.settings.a, node.settings.b
    match function:
        case "TanH":
            return _times(Tanh()(_times(x, b)), a)
        case "Linear":
            return _times(x, a) + b if b else _times(x, a)
        case "BoundedReLu":
            return Clip(low=min(a, b), high=a)(x)
        case "LeakyReLu":
            return LeakyRelu(alpha=a)(x)
        case "Elu":
            return Elu(alpha=a)(x)
        case "Square":
            return x * x
    return _UNARY[function]()(x)


def _times(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@means("ElementwiseUnary", "Abs", "Floor", "Rsqrt")
def unary(node: Source) -> Value:
    return _UNARY[getattr(node.settings, "function", node.kind)]()(node.input(0))


@means("ElementwiseBinary", "Comparison", "LogicalBinary", *_BINARY_LAYERS)
def binary(node: Source) -> Value:
    function, (a, b) = (
        getattr(node.settings, "function", node.kind),
        broadcasting.aligned([node.input(0), node.input(1)]),
    )
    if function == "NotEqual":
        return ~Equal()(a, b)
    if function != "FloorDiv":
        return _BINARY[function]()(a, b)
    if is_float(a.dtype):
        return Floor()(a / b)
    return a / b - cast(~Equal()(Mod()(a, b), Mod(fmod=True)(a, b)), a.dtype)


@means("Quantize", "Dequantize")
def convert(node: Source) -> Value:
    """What is left to do is done to every result."""
    x = node.input(0)
    return x if is_float(x.dtype) else cast(real(reinterpreted(x, node.operands[0].quantization())), FLOAT32)


@copies("Cast")
def cast_(node: Source) -> Value:
    """It takes no notice of scales. To 8 or 16 bits it rounds and saturates, as quantizing does."""
    x, dtype = node.input(0), node.result.dtype
    if dtype.kind in "iu" and dtype.itemsize <= 2 and not np.can_cast(x.dtype, dtype):
        return reinterpreted(Quantize(dtype=dtype.name, quantization=Quantization(1))(cast(x, FLOAT32)), None)
    return cast(x, dtype)
