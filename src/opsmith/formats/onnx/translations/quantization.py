"""Quantization. Constant scales fold into tensors' types, and the operators between them into quantized nodes.

To the reader, an ONNX integer tensor stays plain. Scales that come at run time, blocks and narrow types are arithmetic.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import cast, channels_first, channels_last, reshaped, scalar, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.formats.onnx.translations.casts import saturated
from opsmith.formats.onnx.translations.windows import conv
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, ancestors, as_results, constant
from opsmith.ir.layout import replaced
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    DType,
    TensorType,
    bit_width,
    common_dtype,
    is_float,
    working_type,
)
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.conv import Conv
from opsmith.ops.functions import Round
from opsmith.ops.integer_products import IntegerMatMul
from opsmith.ops.logic import Equal, Where
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import quantized, real, reinterpreted
from opsmith.ops.quantized.products import integer_conv
from opsmith.ops.reduce import Max, Min
from opsmith.ops.requantize import Requantize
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
    _refuse_scale(scale, zero_too=True)
    usual = FLOAT64 if not is_float(scale.dtype) else FLOAT32 if scale.dtype.itemsize == 1 else scale.dtype
    precision, saturate = _stated_type(node, "precision", usual), node.attribute("saturate", 1)
    if not is_float(precision):
        raise Error(f"precision must be a float type, not {precision.name}")
    if x.dtype == precision == FLOAT32 and (folded := _static(node, TensorType(dtype, x.shape))):
        return reinterpreted(quantized(x, dtype, folded, "onnx"), None)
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
    _refuse_scale(scale, zero_too=False)
    if dtype == FLOAT32 and (folded := _static(node, x.type)):
        return real(reinterpreted(x, folded))
    steps = cast(x, working_type(dtype))
    if zero is not None:
        common_dtype(x.type, zero.type)
        steps -= _spread(node, cast(zero, steps.dtype), "zero point")
    return cast(steps * _spread(node, cast(scale, steps.dtype), "scale"), dtype)


@translates("onnx", "DynamicQuantizeLinear")
def dynamic_quantize_linear(node: SourceNode) -> tuple[Value, Value, Value]:
    x = node.input(0)
    low, high = Minimum()(Min()(x), 0), Maximum()(Max()(x), 0)
    scale = Where()(Equal()(low, high), 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, _UINT8)
    return _rounded(x / scale, cast(zero, x.dtype), _UINT8), scale, zero


@translates("onnx", "MatMulInteger")
def matmul_integer(node: SourceNode) -> Value:
    return product(node.input(0), node.optional(2), node.input(1), node.optional(3))


@translates("onnx", "QLinearMatMul")
def qlinear_matmul(node: SourceNode) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(node.input, range(8))
    if b.rank == 2 and (y := folded(node, MatMul(), a, b, 1, None, scale, zero)) is not None:
        return y
    total = product(a, a_zero, b, b_zero)
    return requantized(total, product_scale(a, a_scale, b, b_scale), scale, zero)


@translates("onnx", "ConvInteger")
def conv_integer(node: SourceNode) -> Value:
    return _convolution(node, node.optional(2), node.input(1), node.optional(3))


@translates("onnx", "QLinearConv")
def qlinear_conv(node: SourceNode) -> Value:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = map(node.input, range(8))

    def in_floats(*inputs: Value) -> Value:
        return as_results(conv(dataclasses.replace(node, inputs=inputs)))[0]

    if (y := folded(node, in_floats, x, weight, 0, node.optional(8), scale, zero)) is not None:
        return y
    total = _convolution(node, x_zero, weight, weight_zero, node.optional(8))
    factor = scalar(x_scale, "the input's scale") * _beside(weight_scale, total, 1, "weight's scale")
    return requantized(total, factor, scale, zero)


def folded(
    node: SourceNode,
    function: Callable[..., Value],
    x: Value,
    weight: Value,
    axis: int,
    bias: Value | None,
    scale: Value,
    zero: Value,
) -> Value | None:
    """A QLinear product as a quantized node, which other formats have too, if its parameters are constants.

    Those of `x` are inputs 1 and 2, and those of the weight, perhaps along `axis`, are inputs 4 and 5.
    """
    given = _stated(x.type, node.input(1), node.optional(2), None)
    weights = _stated(weight.type, node.input(4), node.optional(5), axis)
    output = _stated(TensorType(zero.dtype, ()), scale, zero, None)
    if not (given and weights and output) or {it.dtype.name for it in (x, weight, zero)} - {"int8", "uint8"}:
        return None
    inputs = [reinterpreted(x, given), reinterpreted(weight, weights)]
    if bias is not None:
        steps = constant(FLOAT32.type(given.scale) * np.array(weights.scales, FLOAT32))
        if bias.type != TensorType("int32", weight.shape[axis:][:1]) or not (own := _stated(bias.type, steps, None, 0)):
            return None
        inputs.append(reinterpreted(bias, own))
    return reinterpreted(quantized(function(*map(real, inputs)), zero.dtype, output, "onnx"), None)


def product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None, bias: Value | None = None) -> Value:
    a, b = broadcasting.aligned([a, b], 2)
    operands = a, b, _zero_point(a, a_zero, -2), _zero_point(b, b_zero, -1)
    if bias is not None and b.rank > 1 and bias.shape == b.shape[-1:]:
        return IntegerMatMul()(*operands, bias)
    return IntegerMatMul()(*operands) if bias is None else IntegerMatMul()(*operands) + bias


def product_scale(a: Value, a_scale: Value, b: Value, b_scale: Value) -> Value:
    return _beside(widened(a_scale), a, -2, "scale") * _beside(widened(b_scale), b, -1, "scale")


def _convolution(
    node: SourceNode, x_zero: Value | None, weight: Value, weight_zero: Value | None, bias: Value | None = None
) -> Value:
    """The window is that of the plain convolution that the node would be in floats."""
    x = with_rank(node, 0, 3)
    given = [Value(TensorType(FLOAT32, value.shape)) for value in (x, weight)]
    nodes = ancestors(as_results(conv(dataclasses.replace(node, inputs=given))), given, {})
    if (plain := next((it.op for it in nodes if isinstance(it.op, Conv)), None)) is None:
        raise UnsupportedError("a weight that has a free dimension")
    op = integer_conv(plain)
    x_zero = _zero_point(x, None if x_zero is None else scalar(x_zero, "the input's zero point"), 1)
    weight_zero = _zero_point(weight, weight_zero, 0)
    weight_zero = reshaped(weight_zero, (-1,)) if weight_zero.rank else weight_zero
    operands = channels_last(x), channels_last(weight), x_zero, weight_zero
    return channels_first(op(*operands) if bias is None else op(*operands, bias))


def _zero_point(x: Value, zero: Value | None, axis: int) -> Value:
    """One number if it is the same all along the axis, for which the kernels are faster."""
    if x.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"element type {x.dtype.name}")
    if zero is None:
        return constant(np.zeros((), x.dtype))
    common_dtype(x.type, zero.type)
    placed = _beside(zero, x, axis, "zero point")
    return constant(zero.data.flat[0]) if zero.data is not None and len(np.unique(zero.data)) == 1 else placed


def requantized(total: Value, factor: Value, scale: Value, zero: Value) -> Value:
    if zero.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"element type {zero.dtype.name}")
    _refuse_scale(scale, zero_too=True)
    factor = _beside(factor / _beside(widened(scale), total, -2, "output's scale"), total, -1, "scale")
    if zero.data is not None and zero.data.size == 1 and factor.dtype == FLOAT32:
        dtype: Any = zero.dtype.name
        return Requantize(dtype=dtype, rounding="float32", zero_point=zero.data.item())(total, factor)
    steps = cast(total, factor.dtype) * factor
    return _rounded(steps, _beside(cast(zero, steps.dtype), total, -2, "output's zero point"), zero.dtype)


def _static(node: SourceNode, x: TensorType) -> Quantization | None:
    """That of the node's integer tensor, if a type can say it. Whatever is wrong is for the general way to report."""
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    return None if block else _stated(x, node.input(1), node.optional(2), axis)


def _stated(x: TensorType, scale: Value, zero: Value | None, axis: int | None) -> Quantization | None:
    zeros = np.zeros((), x.dtype) if zero is None else zero.data
    if scale.data is None or zeros is None or (scale.dtype, zeros.dtype) != (FLOAT32, x.dtype):
        return None
    try:
        along = x.axis(axis) if axis is not None and max(scale.data.size, zeros.size) > 1 else None
        quantization = Quantization(scale.data, zeros, along)
        return x.with_quantization(quantization).quantization
    except Error:
        return None


def _refuse_scale(scale: Value, *, zero_too: bool) -> None:
    """To dequantize by zero has a meaning, and quantizers write it for channels of nothing but zeros."""
    if scale.data is not None:
        numbers = scale.data.astype(FLOAT64)
        if (bad := numbers[~np.isfinite(numbers) | ((numbers == 0) & zero_too)]).size:
            raise Error(f"the scale {scale.name!r} holds {bad[0]:g}")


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
