"""Integer arithmetic, exactly."""

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.onnx.writing.nodes import result, standard
from opsmith.formats.onnx.writing.spellings.windows import convolved
from opsmith.formats.spelling import rewrites
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import FLOAT32, INT32, INT64, TensorType
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum, Sign
from opsmith.ops.bits import BitwiseXor, LeftShift, RightShift
from opsmith.ops.functions import Floor, Round
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.pad import Pad
from opsmith.ops.random import BITS, ROUNDS, STEP, RandomUniform
from opsmith.ops.requantize import HIGHEST_SHIFT, HIGHEST_SHORT_SHIFT, LOWEST_SHIFT, Requantize
from opsmith.ops.sizes import Arange

_INT8, _UINT8, _UINT64 = map(np.dtype, (np.int8, np.uint8, np.uint64))


@rewrites("onnx", IntegerMatMul)
def integer_matmul(op: IntegerMatMul, a: Value, b: Value, a_zero: Value, b_zero: Value, *bias: Value) -> Value:
    if op.dtype != "int32" or max(a.dtype.itemsize, b.dtype.itemsize) > 1:
        raise UnsupportedError("wide integers")
    if a_zero.type.size != 1 or (b_zero.type.size != 1 and b.rank != 2):
        raise UnsupportedError("zero points that runtimes lack")
    zeros = reshaped(a_zero, ()), reshaped(b_zero, () if b_zero.type.size == 1 else b.shape[-1:])
    y = standard("MatMulInteger", [a, b, *zeros], result(op, a, b, a_zero, b_zero))
    return y + bias[0] if bias else y


@rewrites("onnx", IntegerConv)
def integer_conv(op: IntegerConv, x: Value, weight: Value, x_zero: Value, weight_zero: Value, *bias: Value) -> Value:
    """ConvInteger takes bytes, constant pads and one zero point for the weight."""
    dtype, y = np.dtype(op.dtype), result(op, x, weight, x_zero, weight_zero)
    if op.symbols:
        return op.replace(pads=())(Pad(pads=((0, 0), *op.pads, (0, 0)))(x, x_zero), weight, x_zero, weight_zero, *bias)
    if x.dtype.itemsize > 1:
        high, low = (op(part, weight, zero, weight_zero) for part, zero in zip(_bytes(x), _bytes(x_zero), strict=True))
        total = high * 256 + low
    elif weight.dtype.itemsize > 1:
        parts = zip(_bytes(weight), _bytes(weight_zero), strict=True)
        high, low = (op(x, part, x_zero, zero) for part, zero in parts)
        total = high * 256 + low
    elif weight_zero.rank:
        none = constant(np.zeros((), weight.dtype))
        sums = op(x, filled(weight.shape, 1, weight.dtype), x_zero, none)
        total = op(x, weight, x_zero, none) - sums * cast(weight_zero, dtype)
    else:
        total = cast(
            convolved("ConvInteger", op, x, weight, TensorType(INT32, y.shape), (), (x_zero, weight_zero)), dtype
        )
    return total + bias[0] if bias else total


def _bytes(x: Value) -> tuple[Value, Value]:
    """The high and the low one of an int16."""
    low = cast(x, _UINT8)
    return cast((x - cast(low, x.dtype)) / 256, _INT8), low


@rewrites("onnx", Requantize)
def requantize_(op: Requantize, x: Value, multiplier: Value, shift: Value | None = None) -> Value:
    low, high = (limit - op.zero_point for limit in op.limits)
    if shift is not None:
        steps = _scaled(op, cast(x, INT64), cast(multiplier, INT64), cast(shift, INT64))
    else:
        real = Clip(low=-(2**40), high=2**40)(cast(x, multiplier.dtype) * multiplier)
        whole = Floor()(abs(real))
        steps = cast(
            Round()(real) if op.rounding == "float32" else Sign()(real) * (whole + Floor()(2 * (abs(real) - whole))),
            INT64,
        )
    return cast(Minimum()(Maximum()(steps, low), high) + op.zero_point, np.dtype(op.dtype))


def _scaled(op: Requantize, x: Value, multiplier: Value, shift: Value) -> Value:
    shift = Minimum()(Maximum()(shift, LOWEST_SHIFT), HIGHEST_SHIFT)
    if op.rounding == "twice":
        left, right = Maximum()(shift, 0), Maximum()(-shift, 0)
        high = RightShift()(cast(cast(x * LeftShift()(1, left), INT32), INT64) * multiplier + 2**30, 31)
        divisor = LeftShift()(1, right)
        return (high + Sign()(high) * (divisor / 2)) / divisor
    if op.rounding == "short":
        multiplier = Minimum()(RightShift()(multiplier + 2**15, 16), 2**15 - 1)
        shift = Minimum()(shift, HIGHEST_SHORT_SHIFT) + 16
    return RightShift()(x * multiplier + LeftShift()(1, 30 - shift), 31 - shift)


@rewrites("onnx", RandomUniform)
def random_uniform(op: RandomUniform, key: Value) -> Value:
    """A key that is new on every run asks for any numbers. Any other stands for particular ones."""
    source = key.node and key.node.inputs and key.node.inputs[0].node
    if source and dims.symbols(dims.TICKET) <= source.op.symbols:
        return standard("RandomUniformLike", [filled(op.shape, 0, FLOAT32)], result(op, key))

    def mixed(bits: Value) -> Value:
        for shift, factor in ROUNDS:
            bits = BitwiseXor()(bits, RightShift()(bits, shift)) * factor
        return BitwiseXor()(bits, RightShift()(bits, 31))

    counters = cast(Arange(length=dims.product(op.shape))() + 1, _UINT64)
    bits = RightShift()(mixed(mixed(cast(key, _UINT64)) + counters * STEP), 64 - BITS)
    return cast(bits, FLOAT32) * 2.0**-BITS
