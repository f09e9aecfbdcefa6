"""Element-wise operators that TFLite has, and conversions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast
from opsmith.formats.tflite.writing import integers
from opsmith.formats.tflite.writing.builtins import builtin, ints, made_by
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import INT8, INT16, UINT8, labelled, per_tensor
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32, TensorType, is_float, is_half
from opsmith.ops import activations, arithmetic, bits, functions, logic, trigonometry
from opsmith.ops.activations import Clip, Gelu, LeakyRelu, PRelu, Relu, Sigmoid, Tanh
from opsmith.ops.arithmetic import Add, Cast, Div, Maximum, Minimum, Mul, Sub
from opsmith.ops.functions import Floor, Round
from opsmith.ops.logic import Equal, Where
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized import Dequantize, Quantize, Quantized, SquaredDifference
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.quantized.operations import Identity
from opsmith.passes.matching import number_in

_PLAIN: dict[type[Operator], str] = {
    arithmetic.Neg: "NEG", arithmetic.Sign: "SIGN", functions.Ceil: "CEIL", Floor: "FLOOR", Round: "ROUND",
    trigonometry.Cos: "COS", trigonometry.Sin: "SIN", logic.Less: "LESS",
    logic.LessOrEqual: "LESS_EQUAL", logic.Greater: "GREATER", logic.GreaterOrEqual: "GREATER_EQUAL",
    logic.LogicalAnd: "LOGICAL_AND", logic.LogicalOr: "LOGICAL_OR", logic.LogicalXor: "NOT_EQUAL",
    logic.LogicalNot: "LOGICAL_NOT", Where: "SELECT_V2", bits.BitwiseXor: "BITWISE_XOR",
}  # fmt: skip
_FUNCTIONS: dict[type[Operator], str] = {
    arithmetic.Abs: "ABS", functions.Exp: "EXP", functions.Log: "LOG", functions.Rsqrt: "RSQRT",
    functions.Sqrt: "SQRT", activations.HardSwish: "HARD_SWISH",
}  # fmt: skip
_RANGES = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1", (0.0, 1.0): "RELU_0_TO_1"}
_FEWEST_PACKED = 64  # fewer quantized weights are stored as their real values


@spells(*_PLAIN)
def plain(op: Operator, call: Call, *inputs: Value) -> Value:
    return call.computed(_PLAIN[type(op)], *inputs)


@spells(Equal)
def equal(op: Equal, call: Call, a: Value, b: Value) -> Value:
    if made_by(a, "REDUCE_MAX") and number_in(b) == -math.inf:  # that kernel starts from the lowest finite number
        return call.computed("LESS_EQUAL", a, constant(np.full_like(b.data, np.finfo(FLOAT32).min)))
    return call.computed("EQUAL", a, b)


@spells(*_FUNCTIONS, quantized=True)
def function(op: Operator, call: Call, x: Value) -> Value:
    kind = _FUNCTIONS[type(op)]
    if x.type.quantization and x.dtype != INT16 and kind in ("HARD_SWISH", "ABS"):
        given, wanted = per_tensor(x), per_tensor(call.type)
        if given.scale >= 128 * wanted.scale:
            raise UnsupportedError("an output that is far finer than its input")
    if kind.endswith("SQRT") and x.type.quantization and per_tensor(x).zero_point > np.iinfo(x.dtype).min:
        x = clamped(x, 0, math.inf)  # LiteRT stops at a negative value
    return call.computed(kind, x)


@spells(Gelu, quantized=True)
def gelu(op: Gelu, call: Call, x: Value) -> Value:
    return call.computed("GELU", x, approximate=op.approximate == "tanh")


@spells(LeakyRelu, quantized=True)
def leaky_relu(op: LeakyRelu, call: Call, x: Value) -> Value:
    return call.computed("LEAKY_RELU", x, alpha=op.alpha)


@spells(Sigmoid, Tanh, quantized=True)
def squashed(op: Operator, call: Call, x: Value) -> Value:
    """The kernels have an output scale of their own. A table does better where a finer one is wanted."""
    kind, type = "TANH" if isinstance(op, Tanh) else "LOGISTIC", call.type
    if x.dtype == INT16 and type.quantization:
        type = type.with_quantization(Quantization(2**-15))
    elif type.quantization:
        lowest = np.iinfo(x.dtype).min
        type = type.with_quantization(Quantization(*((2**-7, lowest + 128) if kind == "TANH" else (2**-8, lowest))))
        if per_tensor(call.type).scale < 0.99 * per_tensor(type).scale:
            raise UnsupportedError("a fine output")
    return builtin(kind, [x], type)


@spells(Relu, Clip, quantized=True)
def clip(op: Relu | Clip, call: Call, x: Value) -> Value:
    low, high = (op.low, op.high) if isinstance(op, Clip) else (0, math.inf)
    if not call.type.quantization or call.type == x.type:
        return clamped(x, low, high)
    if (low, high) in _RANGES and (x.dtype != INT16 or low == 0 < high - 1):
        return call.computed(_RANGES[low, high], x)
    return clamped(integers.requantized(x, call.type), low, high)


def clamped(x: Value, low: float, high: float, rounding: Any = "litert") -> Value:
    """Within these real bounds, by an operator that can be fused if there is one."""
    ends, limits = np.array([low, high]), (-math.inf, math.inf)
    if given := x.type.quantization:
        with np.errstate(over="ignore"):
            ends = Quantize(dtype=x.dtype.name, quantization=given, rounding=rounding).reference(ends)
        limits = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        if tuple(ends) == limits:
            return x
    kind = _RANGES.get((low, high))
    if kind and (x.dtype == FLOAT32 or (given and (x.dtype != INT16 or kind in ("RELU", "RELU6")))):
        return builtin(kind, [x], x.type)
    for kind, end, limit in zip(("MAXIMUM", "MINIMUM"), ends, limits, strict=True):
        if end != limit:
            with np.errstate(over="ignore"):
                x = builtin(kind, [x, labelled(np.array(end, x.dtype), given)], x.type)
    return x


@spells(Add, Sub, SquaredDifference, quantized=True)
def sum_(op: Operator, call: Call, a: Value, b: Value) -> Value:
    kind = "ADD" if isinstance(op, Add) else "SUB" if isinstance(op, Sub) else "SQUARED_DIFFERENCE"
    if not (output := call.type.quantization):
        return call.computed(kind, a, b)
    is_squared = isinstance(op, SquaredDifference)
    a, b = (integers.operand(x, call.type.dtype, 0 if is_squared else output.scale / 2) for x in (a, b))
    scales = [per_tensor(a).scale, per_tensor(b).scale, output.scale]
    step = 2 * max(scales[:2]) / 2 ** (7 if is_squared else 15 if a.dtype == INT16 else 20)
    if step ** (1 + is_squared) >= output.scale or (a.dtype == INT16 and per_tensor(b).zero_point):
        raise UnsupportedError("scales that its kernel cannot bridge")
    if is_squared or a.dtype != INT16:
        return call.computed(kind, a, b)
    by_shifts = all(math.frexp(scale)[0] == 0.5 for scale in scales) and max(scales[:2]) == output.scale
    return call.computed(kind, a, b, power_of_two_scales=by_shifts and call.rounds_as_tflite)


@spells(Mul, PRelu, quantized=True)
def product(op: Operator, call: Call, a: Value, b: Value) -> Value:
    if isinstance(op, PRelu) and a.dtype == INT16 and integers.unwidened(b).dtype == INT8 and per_tensor(b):
        return call.computed("PRELU", a, integers.unwidened(b))
    if output := call.type.quantization:
        tolerances = [output.scale / 2 / (integers.reach(x) or 1) for x in (b, a)]
        a, b = map(integers.operand, (a, b), [call.type.dtype] * 2, tolerances)
        if a.dtype == INT16 and per_tensor(b).zero_point:
            raise UnsupportedError("a zero point in 16 bits")
    if isinstance(op, Mul):
        return call.computed("MUL", a, b)
    if output and a.dtype == INT16:  # its kernel has 8-bit slopes; of these two terms, one is zero
        leak = call.computed("MUL", clamped(a, -math.inf, 0), b)
        return call.computed("ADD", call.computed("RELU", a), leak, power_of_two_scales=False)
    if output or (a.dtype == FLOAT32 and a.rank <= 4 and a.shape == call.type.shape):
        return call.computed("PRELU", a, b)
    return Where()(a < 0, a * b, a)


@spells(Div, quantized=True)
def quotient(op: Div, call: Call, a: Value, b: Value) -> Value:
    if not call.type.quantization:
        return unless_by_zero(lambda divisor: call.computed("DIV", a, divisor), b)
    if b.data is not None and not (b.type.quantization and call.rounds_as_tflite and a.dtype == b.dtype):
        with np.errstate(divide="ignore"):
            return product(Mul(), call, a, constant(1 / integers.reals(b)))
    if not call.rounds_as_tflite or a.dtype != b.dtype:
        raise UnsupportedError("a divisor that may be zero")
    return call.computed("DIV", a, b)


def unless_by_zero(divided: Callable[[Value], Value], divisor: Value) -> Value:
    """LiteRT stops at an integer divisor of zero, where opsmith gives 0."""
    if is_float(divisor.dtype) or (divisor.data is not None and divisor.data.all()):
        return divided(divisor)
    is_zero = Equal()(divisor, 0)
    return Where()(is_zero, 0, divided(Where()(is_zero, 1, divisor)))


@spells(Maximum, Minimum, quantized=True)
def extreme(op: Operator, call: Call, *inputs: Value) -> Value:
    if call.type.quantization:
        inputs = tuple(integers.requantized(x, call.type) for x in inputs)
    return call.computed("MAXIMUM" if isinstance(op, Maximum) else "MINIMUM", *inputs)


@spells(Cast)
def cast_(op: Cast, call: Call, x: Value) -> Value:
    if x.dtype == call.type.dtype:
        return x
    if "int4" in (x.dtype.name, op.dtype):
        raise UnsupportedError("element type int4")
    if FLOAT32 not in (x.dtype, call.type.dtype) and (is_half(x.dtype) or is_half(call.type.dtype)):
        return cast(cast(x, FLOAT32), call.type.dtype)
    return call.computed("CAST", x)


@spells(Identity, quantized=True)
def identity(op: Identity, call: Call, x: Value) -> Value:
    return x


@spells(Quantize)
def quantize(op: Quantize, call: Call, x: Value) -> Value:
    x, given, dtype = cast(x, FLOAT32), op.quantization, call.type.dtype
    if given.axis is None and (dtype in (INT8, UINT8) or (dtype == INT16 and not given.zero_point)):
        return call.computed("QUANTIZE", x)
    (scales, zeros), limits = given.arrays(x.rank), np.iinfo(dtype)
    steps = x / scales
    steps = Round()(steps) if op.rounding == "onnx" else arithmetic.Sign()(steps) * Floor()(abs(steps) + 0.5)
    highest = min(limits.max, float(np.nextafter(FLOAT32.type(limits.max + 1), 0)))
    return relabelled(cast(Clip(low=limits.min, high=highest)(steps + zeros.astype(FLOAT32)), dtype), given)


@spells(Dequantize)
def dequantize(op: Dequantize, call: Call, x: Value) -> Value:
    x, given = relabelled(x, op.quantization), op.quantization
    assert given
    has_kernel = x.dtype in (INT8, UINT8) or (x.dtype == INT16 and given.axis is None and not given.zero_point)
    if x.data is not None and (not has_kernel or x.data.size < _FEWEST_PACKED):
        return constant(integers.reals(x), x.name)
    if has_kernel and (given.axis is None or x.data is not None):
        return call.computed("DEQUANTIZE", x)
    return op.compose(x)


def looked_up(op: Quantized, x: Value) -> Value:
    """Any function of an 8-bit input, exactly and with no floats."""
    limits = np.iinfo(x.dtype)
    table = op.reference(np.arange(limits.min, limits.max + 1).astype(x.dtype))
    return _entries(labelled(table, op.output), x)


@spells(Lookup)
def lookup(op: Lookup, call: Call, x: Value, table: Value) -> Value:
    return _entries(table, x)


def _entries(table: Value, x: Value) -> Value:
    places = builtin("CAST", [x], TensorType(INT32, x.shape))
    if lowest := np.iinfo(x.dtype).min:
        places = builtin("ADD", [places, ints(-lowest)], places.type)
    return builtin("GATHER", [table, places], table.type.with_shape(x.shape), axis=0)
