"""Quantizing and dequantizing. Constant scales fold into tensors' types.

To the reader, an ONNX integer tensor stays plain. Scales that come at run time, blocks and narrow types are arithmetic.
"""

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.translations.casts import saturated
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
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
from opsmith.ops.functions import Round
from opsmith.ops.logic import Equal, Where
from opsmith.ops.quantized import quantized, real, reinterpreted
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
    refuse_scale(scale, zero_too=True)
    usual = FLOAT64 if not is_float(scale.dtype) else FLOAT32 if scale.dtype.itemsize == 1 else scale.dtype
    precision, saturate = _stated_type(node, "precision", usual), node.attribute("saturate", 1)
    if not is_float(precision):
        raise Error(f"precision must be a float type, not {precision.name}")
    if x.dtype == precision == FLOAT32 and (folded := _static(node, TensorType(dtype, x.shape))):
        return reinterpreted(quantized(x, dtype, folded, "onnx"), None)
    steps = widened(cast(x, precision) / _spread(node, cast(scale, precision), "scale"))
    zero = None if zero is None else _spread(node, cast(zero, steps.dtype), "zero point")
    if not is_float(dtype):
        return rounded(steps, zero, dtype)
    return (saturated if saturate else cast)(steps if zero is None else steps + zero, dtype)


@translates("onnx", "DequantizeLinear")
def dequantize_linear(node: SourceNode) -> Value:
    x, scale, zero = node.input(0), node.input(1), node.optional(2)
    dtype = _stated_type(node, "output_dtype", scale.dtype)
    if not is_float(dtype) or dtype.itemsize == 1:
        raise Error(f"nothing is dequantised to {dtype.name}")
    refuse_scale(scale, zero_too=False)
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
    zero = rounded(-low / scale, None, _UINT8)
    return rounded(x / scale, cast(zero, x.dtype), _UINT8), scale, zero


def _static(node: SourceNode, x: TensorType) -> Quantization | None:
    """That of the node's integer tensor, if a type can say it. Whatever is wrong is for the general way to report."""
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    return None if block else stated(x, node.input(1), node.optional(2), axis)


def stated(x: TensorType, scale: Value, zero: Value | None, axis: int | None) -> Quantization | None:
    zeros = np.zeros((), x.dtype) if zero is None else zero.data
    if scale.data is None or zeros is None or (scale.dtype, zeros.dtype) != (FLOAT32, x.dtype):
        return None
    try:
        along = x.axis(axis) if axis is not None and max(scale.data.size, zeros.size) > 1 else None
        quantization = Quantization(scale.data, zeros, along)
        return x.with_quantization(quantization).quantization
    except Error:
        return None


def refuse_scale(scale: Value, *, zero_too: bool) -> None:
    """To dequantize by zero has a meaning, and quantizers write it for channels of nothing but zeros."""
    if scale.data is not None:
        numbers = scale.data.astype(FLOAT64)
        if (bad := numbers[~np.isfinite(numbers) | ((numbers == 0) & zero_too)]).size:
            raise Error(f"the scale {scale.name!r} holds {bad[0]:g}")


def rounded(steps: Value, zero: Value | None, dtype: DType) -> Value:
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
        return beside(parameter, x, axis, what)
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


def beside(parameter: Value, x: Value, axis: int, what: str) -> Value:
    """`parameter` in a shape that broadcasts to `x`. A vector lies along `axis`."""
    if parameter.type.size == 1:
        return reshaped(parameter, ())
    if parameter.rank == 1:
        parameter = reshaped(parameter, replaced((1,) * x.rank, x.type.axis(axis), parameter.shape[0]))
    pairs = zip(parameter.shape[::-1], x.shape[::-1], strict=False)
    if parameter.rank > x.rank or any(type(n) is type(size) is int and n not in (1, size) for n, size in pairs):
        raise Error(f"the {what} is {parameter.type}, which does not fit {x.type}")
    return parameter
