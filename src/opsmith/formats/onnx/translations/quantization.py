"""Quantisation, composed of plain operators. Sums of products are exact, in int32."""

import dataclasses

import numpy as np

from opsmith.formats.building import cast, reshaped, scalar, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.formats.onnx.translations.casts import saturated
from opsmith.formats.onnx.translations.windows import conv
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, as_results
from opsmith.ir.layout import replaced
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    bit_width,
    common_dtype,
    is_float,
    working_type,
)
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.functions import Round
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Max, Min
from opsmith.ops.views import Expand, Slice

_UINT8 = np.dtype(np.uint8)


@translates("onnx", "QuantizeLinear")
def quantize_linear(node: SourceNode) -> Value:
    x, scale, zero = node.input(0), node.input(1), node.optional(2)
    dtype = _stated_type(node, "output_dtype", _UINT8 if zero is None else zero.dtype)
    if zero is not None and zero.dtype != dtype:
        raise Error(f"output_dtype is {dtype.name}, but the zero point is {zero.type}")
    if dtype == BOOL or dtype.itemsize > (1 if is_float(dtype) else 2):
        raise Error(f"nothing is quantised to {dtype.name}")
    usual = FLOAT64 if not is_float(scale.dtype) else FLOAT32 if scale.dtype.itemsize == 1 else scale.dtype
    precision, saturate = _stated_type(node, "precision", usual), node.attribute("saturate", 1)
    if not is_float(precision):
        raise Error(f"precision must be a float type, not {precision.name}")
    steps = widened(cast(x, precision) / _spread(node, cast(scale, precision), "scale"))
    zero = None if zero is None else _spread(node, cast(zero, steps.dtype), "zero point")
    if not is_float(dtype):
        return _rounded(steps, zero, dtype)
    return (saturated if saturate else cast)(steps if zero is None else steps + zero, dtype)


@translates("onnx", "DequantizeLinear")
def dequantize_linear(node: SourceNode) -> Value:
    x, scale, zero = node.input(0), node.input(1), node.optional(2)
    dtype = _stated_type(node, "output_dtype", scale.dtype)
    if not is_float(dtype) or dtype.itemsize == 1:
        raise Error(f"nothing is dequantised to {dtype.name}")
    steps = cast(x, working_type(dtype))
    if zero is not None:
        common_dtype(x.type, zero.type)
        steps -= _spread(node, cast(zero, steps.dtype), "zero point")
    return cast(steps * _spread(node, cast(scale, steps.dtype), "scale"), dtype)


@translates("onnx", "DynamicQuantizeLinear")
def dynamic_quantize_linear(node: SourceNode) -> Results:
    x = node.input(0)
    low, high = Minimum()(Min()(x), 0), Maximum()(Max()(x), 0)
    scale = Where()(Equal()(low, high), 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, _UINT8)
    return _rounded(x / scale, cast(zero, x.dtype), _UINT8), scale, zero


@translates("onnx", "MatMulInteger")
def matmul_integer(node: SourceNode) -> Value:
    return _product(node.input(0), node.optional(2), node.input(1), node.optional(3))


@translates("onnx", "QLinearMatMul")
def qlinear_matmul(node: SourceNode) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(node.input, range(8))
    total = _product(a, a_zero, b, b_zero)
    factor = _beside(widened(a_scale), a, -2, "scale") * _beside(widened(b_scale), b, -1, "scale")
    return _requantized(total, factor, scale, zero)


@translates("onnx", "ConvInteger")
def conv_integer(node: SourceNode) -> Value:
    return _convolution(node, node.optional(2), node.input(1), node.optional(3))


@translates("onnx", "QLinearConv")
def qlinear_conv(node: SourceNode) -> Value:
    _, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = map(node.input, range(8))
    total = _convolution(node, x_zero, weight, weight_zero, node.optional(8))
    factor = scalar(x_scale, "the input's scale") * _beside(weight_scale, total, 1, "weight's scale")
    return _requantized(total, factor, scale, zero)


def _product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


def _convolution(
    node: SourceNode, x_zero: Value | None, weight: Value, weight_zero: Value | None, bias: Value | None = None
) -> Value:
    """In floats, since those are what `Conv` takes. Doubles hold any such sum exactly. Padding is the zero point."""
    x = _centred(with_rank(node, 0, 3), None if x_zero is None else scalar(x_zero, "the input's zero point"), 1)
    operands = [x, _centred(weight, weight_zero, 0), *([] if bias is None else [bias])]
    (total,) = as_results(conv(dataclasses.replace(node, inputs=[cast(value, FLOAT64) for value in operands])))
    return cast(cast(total, INT64), INT32)


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    if x.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"element type {x.dtype.name}")
    if zero is None:
        return cast(x, INT32)
    common_dtype(x.type, zero.type)
    return cast(x, INT32) - _beside(cast(zero, INT32), x, axis, "zero point")


def _requantized(total: Value, factor: Value, scale: Value, zero: Value) -> Value:
    if zero.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"element type {zero.dtype.name}")
    factor = _beside(factor / _beside(widened(scale), total, -2, "output's scale"), total, -1, "scale")
    steps = cast(total, factor.dtype) * factor
    return _rounded(steps, _beside(cast(zero, steps.dtype), total, -2, "output's zero point"), zero.dtype)


def _rounded(steps: Value, zero: Value | None, dtype: DType) -> Value:
    """Ties go to even before the zero point is added, and the sum saturates."""
    count = 2 ** bit_width(dtype)
    low = 0 if dtype.name.startswith("u") else -count // 2
    whole = Round()(steps) if zero is None else Round()(steps) + zero
    return cast(Clip(low=low, high=low + count - 1)(whole), dtype)


def _stated_type(node: SourceNode, attribute: str, default: DType) -> DType:
    code = node.attribute(attribute, 0)
    return names.dtype(code) if code else default


def _spread(node: SourceNode, parameter: Value, what: str) -> Value:
    """A scale or a zero point, for the whole of the first input, for each position on an axis, or for each block."""
    x, axis, block = node.input(0), node.attribute("axis", 1), node.attribute("block_size", 0)
    if block < 0:
        raise Error(f"block_size cannot be negative, but is {block}")
    if not block or parameter.type.size == 1:
        return _beside(parameter, x, axis, what)
    axis = x.type.axis(axis)
    shape = replaced(x.shape, axis, dims.ceil_divide(x.shape[axis], block))
    complaint = f"the {what} for blocks of {block} in {x.type} must be {dims.show(shape)}, but is {parameter.type}"
    if parameter.rank != x.rank:
        raise Error(complaint)
    for given, wanted in zip(parameter.shape, shape, strict=True):
        conditions.require_equal(given, wanted, complaint)
    before, after, length = shape[: axis + 1], shape[axis + 1 :], dims.minimum(block, x.shape[axis])
    repeated = Expand(shape=(*before, length, *after))(reshaped(parameter, (*before, 1, *after)))
    return Slice(axis=axis, stop=x.shape[axis])(reshaped(repeated, replaced(shape, axis, shape[axis] * length)))


def _beside(parameter: Value, x: Value, axis: int, what: str) -> Value:
    """`parameter` in a shape that broadcasts to `x`. A vector lies along `axis`."""
    if parameter.type.size == 1:
        return reshaped(parameter, ())
    if parameter.rank == 1:
        parameter = reshaped(parameter, replaced((1,) * x.rank, x.type.axis(axis), parameter.shape[0]))
    pairs = zip(parameter.shape[::-1], x.shape[::-1], strict=False)
    if parameter.rank > x.rank or any(type(n) is type(size) is int and n not in (1, size) for n, size in pairs):
        raise Error(f"the {what} is {parameter.type}, which does not fit {x.type}")
    return parameter
