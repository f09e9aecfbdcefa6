"""Integer sums of products, and scaling them: what integer LSTMs and dynamically quantized layers are made of."""

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.tflite.writing.builtins import builtin, int_type, ints
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import INT8, UINT8, labelled
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32, INT64, Array
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.functions import Round
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.reduce import Sum
from opsmith.ops.requantize import HIGHEST_SHIFT, LOWEST_SHIFT, Requantize

_EXACT = 2**24  # float32 holds every integer up to here


@spells(IntegerMatMul)
def integer_matmul(
    op: IntegerMatMul, call: Call, a: Value, b: Value, a_zero: Value, b_zero: Value, *bias: Value
) -> Value:
    """The stored integers are multiplied, and the zero points' share is taken off after."""
    if {a.dtype, b.dtype} - {INT8, UINT8} or op.dtype != "int32" or b.rank < 2:
        raise UnsupportedError("more than 8 bits")
    (a, a_zero), (b, b_zero) = _signed(a[None] if a.rank == 1 else a, a_zero), _signed(b, b_zero)
    shape = (*call.type.shape[: max(a.rank, b.rank) - 2], a.shape[-2], b.shape[-1])
    y = builtin("BATCH_MATMUL", [relabelled(x, Quantization(1)) for x in (a, b)], int_type(*shape))
    if a_zero.data is None or a_zero.data.any():
        y -= a_zero * Sum(axes=(-2,), keepdims=True)(cast(b, INT32))
    if b_zero.data is None or b_zero.data.any():
        y -= b_zero * Sum(axes=(-1,), keepdims=True)(cast(a, INT32) - a_zero)
    return sum(bias, reshaped(y, call.type.shape))


def _signed(x: Value, zero: Value) -> tuple[Value, Value]:
    if x.dtype == INT8:
        return x, cast(zero, INT32) if zero.data is None else labelled(zero.data.astype(INT32), None)
    return cast(cast(x, INT32) - 128, INT8), cast(zero, INT32) - 128


@spells(IntegerConv)
def integer_conv(
    op: IntegerConv, call: Call, x: Value, weight: Value, x_zero: Value, zero: Value, *bias: Value
) -> Value:
    """In float32, where that is exact."""
    if weight.data is None or zero.data is None:
        raise UnsupportedError("computed weights")
    steps = weight.data.astype(FLOAT32) - zero.data.reshape(-1, *[1] * (weight.rank - 1))
    if abs(steps).reshape(len(steps), -1).sum(1).max() * 256**x.dtype.itemsize > _EXACT:
        raise UnsupportedError("sums that float32 cannot hold")
    total = op.plain(cast(x, FLOAT32) - cast(x_zero, FLOAT32), steps)
    return sum(bias, cast(Round()(total), call.type.dtype))


@spells(Requantize)
def requantize(op: Requantize, call: Call, x: Value, multiplier: Value, shift: Value | None = None) -> Value:
    low, high = (limit - op.zero_point for limit in op.limits)
    if op.rounding == "float32" and op.dtype != "int32":
        steps = cast(Clip(low=low, high=high)(Round()(cast(x, FLOAT32) * multiplier)), INT32)
    elif op.rounding == "twice" and shift is not None and shift.data is not None:
        shifts = shift.data.clip(LOWEST_SHIFT, HIGHEST_SHIFT).astype(INT64)
        x = cast(x, INT32) * (1 << shifts.clip(0)).astype(INT32) if (shifts > 0).any() else x
        steps = _halved(_upper_word(cast(x, INT64) * (cast(multiplier, INT64) * 2) + 2**31), (-shifts).clip(0))
        steps = Minimum()(Maximum()(steps, max(low, -(2**31))), min(high, 2**31 - 1))
    else:
        raise UnsupportedError(f"rounding {op.rounding!r}")
    return cast(steps + op.zero_point if op.zero_point else steps, call.type.dtype)


def _upper_word(x: Value) -> Value:
    """No kernel shifts 64 bits."""
    return builtin("BITCAST", [x], int_type(*x.shape, 2))[..., 1]


def _halved(x: Value, times: Array) -> Value:
    """Ties go away from zero."""
    if not times.any():
        return x
    whole = builtin("RIGHT_SHIFT", [x, ints(times)], x.type)
    rest = x - whole * (1 << times).astype(INT32)
    return whole + cast(rest > cast(x < 0, INT32) + ((1 << times) - 1 >> 1).astype(INT32), INT32)
