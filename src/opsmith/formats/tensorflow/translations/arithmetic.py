"""Element-wise operators, apart from activations."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from opsmith.formats.meanings import formulas, shapes
from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import is_float
from opsmith.ops import arithmetic, bits, functions, logic, trigonometry
from opsmith.ops.arithmetic import Maximum, Minimum, Mod
from opsmith.ops.logic import Equal, Where
from opsmith.ops.sizes import Sizes

_UNARY: dict[str, type[Operator]] = {
    "Abs": arithmetic.Abs,
    "Acos": trigonometry.Acos,
    "Acosh": trigonometry.Acosh,
    "Asin": trigonometry.Asin,
    "Asinh": trigonometry.Asinh,
    "Atan": trigonometry.Atan,
    "Atanh": trigonometry.Atanh,
    "Ceil": functions.Ceil,
    "Cos": trigonometry.Cos,
    "Cosh": trigonometry.Cosh,
    "Erf": functions.Erf,
    "Exp": functions.Exp,
    "Expm1": functions.Expm1,
    "Floor": functions.Floor,
    "Inv": functions.Reciprocal,
    "Invert": bits.BitwiseNot,
    "Log": functions.Log,
    "Log1p": functions.Log1p,
    "LogicalNot": logic.LogicalNot,
    "Neg": arithmetic.Neg,
    "Reciprocal": functions.Reciprocal,
    "Rint": functions.Round,
    "Round": functions.Round,
    "Rsqrt": functions.Rsqrt,
    "Sign": arithmetic.Sign,
    "Sin": trigonometry.Sin,
    "Sinh": trigonometry.Sinh,
    "Sqrt": functions.Sqrt,
    "Tan": trigonometry.Tan,
}
_BINARY: dict[str, Operator] = {
    "Add": arithmetic.Add(),
    "AddV2": arithmetic.Add(),
    "BitwiseAnd": bits.BitwiseAnd(),
    "BitwiseOr": bits.BitwiseOr(),
    "BitwiseXor": bits.BitwiseXor(),
    "Div": arithmetic.Div(),
    "Greater": logic.Greater(),
    "GreaterEqual": logic.GreaterOrEqual(),
    "Less": logic.Less(),
    "LessEqual": logic.LessOrEqual(),
    "LogicalAnd": logic.LogicalAnd(),
    "LogicalOr": logic.LogicalOr(),
    "Maximum": arithmetic.Maximum(),
    "Minimum": arithmetic.Minimum(),
    "Mod": arithmetic.Mod(fmod=True),
    "Mul": arithmetic.Mul(),
    "RealDiv": arithmetic.Div(),
    "Sub": arithmetic.Sub(),
    "TruncateMod": arithmetic.Mod(fmod=True),
}


def _pair(node: Source) -> list[Value]:
    return aligned([node.input(0), node.input(1)])


@translates(*_UNARY)
def unary(node: Source) -> Value:
    x = node.input(0)
    return x if node.kind == "Round" and x.dtype.kind in "iu" else _UNARY[node.kind]()(x)


@translates(*_BINARY)
def binary(node: Source) -> Value:
    return _BINARY[node.kind](*_pair(node))


@translates("Equal", "NotEqual")
def equal(node: Source) -> Value:
    node.attribute("incompatible_shape_error", None)
    y: Value = Equal()(*_pair(node))
    return y if node.kind == "Equal" else ~y


@translates("AddN")
def add_n(node: Source) -> Value:
    return functools.reduce(operator.add, [node.input(0), *node.all_inputs()[1:]])


@translates("Square")
def square(node: Source) -> Value:
    return node.input(0) ** 2


@translates("SquaredDifference")
def squared_difference(node: Source) -> Value:
    return operator.sub(*_pair(node)) ** 2


@translates("Pow")
def pow_(node: Source) -> Value:
    return formulas.raised(*_pair(node))


@translates("FloorDiv")
def floor_div(node: Source) -> Value:
    a, b = _pair(node)
    if is_float(a.dtype):
        return functions.Floor()(a / b)
    folded = _on_sizes(operator.floordiv, a, b)
    return formulas.floor_divided(a, b) if folded is None else folded


@translates("FloorMod")
def floor_mod(node: Source) -> Value:
    a, b = _pair(node)
    folded = _on_sizes(operator.mod, a, b)
    return Mod()(a, b) if folded is None else folded


@translates("TruncateDiv")
def truncate_div(node: Source) -> Value:
    y = operator.truediv(*_pair(node))
    return Where()(y < 0, functions.Ceil()(y), functions.Floor()(y)) if is_float(y.dtype) else y


@translates("DivNoNan", "MulNoNan")
def no_nan(node: Source) -> Value:
    a, b = _pair(node)
    return Where()(Equal()(b, 0), 0, a / b if node.kind == "DivNoNan" else a * b)


@translates("LeftShift", "RightShift")
def shift(node: Source) -> Value:
    """The count is held within the width."""
    x, count = _pair(node)
    op = bits.LeftShift() if node.kind == "LeftShift" else bits.RightShift()
    return op(x, Minimum()(Maximum()(count, 0), 8 * x.dtype.itemsize - 1))


@translates("Erfc")
def erfc(node: Source) -> Value:
    return 1 - functions.Erf()(node.input(0))


@translates("Atan2")
def atan2(node: Source) -> Value:
    return formulas.atan2(*_pair(node))


@translates("IsNan", "IsInf", "IsFinite")
def classify(node: Source) -> Value:
    x = node.input(0)
    if node.kind == "IsNan":
        return ~Equal()(x, x)
    return Equal()(abs(x), np.inf) if node.kind == "IsInf" else abs(x) < np.inf


@translates("ClipByValue")
def clip_by_value(node: Source) -> Value:
    return Maximum()(Minimum()(node.input(0), node.input(2)), node.input(1))


@translates("Select", "SelectV2")
def select(node: Source) -> Value:
    condition, a, b = (node.input(position) for position in range(3))
    if node.kind == "Select":  # it does not broadcast, but a vector picks whole rows
        return Where()(reshaped(condition, (*condition.shape, *[1] * (a.rank - condition.rank))), a, b)
    return Where()(*aligned([condition, a, b]))


@translates("Cast")
def cast_(node: Source) -> Value:
    x, dtype = node.input(0), node.dtype("DstT")
    if node.flag("Truncate") and is_float(x.dtype) and is_float(dtype) and dtype.itemsize < x.dtype.itemsize:
        raise UnsupportedError("Truncate")
    return cast(x, dtype)


@translates("Bitcast")
def bitcast(node: Source) -> Value:
    return formulas.bit_cast(node.input(0), node.dtype("type"))


def _on_sizes(function: Callable[[Dim, Dim], Dim], a: Value, b: Value) -> Value | None:
    """Integers that follow from free sizes alone, worked out as dimensions."""
    if a.dtype != b.dtype or a.dtype.kind != "i" or (a.data is not None and b.data is not None):
        return None
    first, second = shapes.known(a), shapes.known(b)
    if first is None or second is None or 0 in second or not (first and second):
        return None
    arrays = (np.array(sizes, object).reshape(x.type.sized({})) for sizes, x in ((first, a), (second, b)))
    result = np.asarray(np.frompyfunc(function, 2, 1)(*arrays), object)
    return cast(reshaped(Sizes(values=tuple(result.flat))(), result.shape), a.dtype)
