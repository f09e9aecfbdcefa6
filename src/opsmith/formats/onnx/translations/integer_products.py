"""Matrix products and convolutions of integers. With constant scales, they fold into quantized nodes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import cast, channels_first, channels_last, reshaped, scalar, widened
from opsmith.formats.onnx.operands import with_rank
from opsmith.formats.onnx.translations.quantization import beside, refuse_scale, rounded, stated
from opsmith.formats.onnx.translations.windows import conv
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, ancestors, as_results, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import (
    FLOAT32,
    TensorType,
    common_dtype,
)
from opsmith.ops.conv import Conv
from opsmith.ops.integer_products import IntegerMatMul
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import quantized, real, reinterpreted
from opsmith.ops.quantized.products import integer_conv
from opsmith.ops.requantize import Requantize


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
    factor = scalar(x_scale, "the input's scale") * beside(weight_scale, total, 1, "weight's scale")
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
    given = stated(x.type, node.input(1), node.optional(2), None)
    weights = stated(weight.type, node.input(4), node.optional(5), axis)
    output = stated(TensorType(zero.dtype, ()), scale, zero, None)
    if not (given and weights and output) or {it.dtype.name for it in (x, weight, zero)} - {"int8", "uint8"}:
        return None
    inputs = [reinterpreted(x, given), reinterpreted(weight, weights)]
    if bias is not None:
        steps = constant(FLOAT32.type(given.scale) * np.array(weights.scales, FLOAT32))
        if bias.type != TensorType("int32", weight.shape[axis:][:1]) or not (own := stated(bias.type, steps, None, 0)):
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
    return beside(widened(a_scale), a, -2, "scale") * beside(widened(b_scale), b, -1, "scale")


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
    placed = beside(zero, x, axis, "zero point")
    return constant(zero.data.flat[0]) if zero.data is not None and len(np.unique(zero.data)) == 1 else placed


def requantized(total: Value, factor: Value, scale: Value, zero: Value) -> Value:
    if zero.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"element type {zero.dtype.name}")
    refuse_scale(scale, zero_too=True)
    factor = beside(factor / beside(widened(scale), total, -2, "output's scale"), total, -1, "scale")
    if zero.data is not None and zero.data.size == 1 and factor.dtype == FLOAT32:
        dtype: Any = zero.dtype.name
        return Requantize(dtype=dtype, rounding="float32", zero_point=zero.data.item())(total, factor)
    steps = cast(total, factor.dtype) * factor
    return rounded(steps, beside(cast(zero, steps.dtype), total, -2, "output's zero point"), zero.dtype)
