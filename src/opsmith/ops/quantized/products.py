"""Convolutions and matrix products on integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.integer_products import OPERANDS, IntegerConv, IntegerMatMul
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized.conversion import Dequantize
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.quantized.operations import Affine, FullyConnected
from opsmith.ops.quantized.scaling import finished
from opsmith.ops.requantize import Rule

# Given the type of the sums, the two zero points and perhaps a bias.
Product = Callable[..., Value]


@integer_form(Conv)
def _conv(op: Conv, node: Quantized, x: Value, weight: Value, bias: Value | None = None) -> Value | None:
    return _weighted(node, lambda dtype, *rest: integer_conv(op, dtype)(x, weight, *rest), x, weight, 0, bias)


@integer_form(ConvTranspose)
def _transposed(op: ConvTranspose, node: Quantized, x: Value, weight: Value, bias: Value | None = None) -> Value | None:
    def product(dtype: str, x_zero: Value, weight_zero: Value, bias: Value | None = None) -> Value:
        # The phases are filled up with zeros, so zero must stand for itself.
        zeros = np.reshape(weight_zero.data, (-1, *[1] * (weight.rank - 1)))  # type: ignore[arg-type]
        centred = weight.astype("int16") - zeros.astype("int16") if zeros.any() else weight

        def convolve(conv: Conv, x: Value, phases: Value, *biases: Value) -> Value:
            return integer_conv(conv, dtype)(x, phases, x_zero, np.zeros((), phases.dtype), *biases)

        return op.in_phases(convolve, x, centred, bias)

    return _weighted(node, product, x, weight, 0, bias) if weight.dtype.itemsize == 1 else None


def integer_conv(op: Conv, dtype: Any = "int32") -> IntegerConv:
    return IntegerConv(groups=op.groups, strides=op.strides, dilations=op.dilations, pads=op.pads, dtype=dtype)


@integer_form(MatMul, Affine)
def _matmul(op: MatMul | Affine, node: Quantized, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    return _weighted(node, _matrices(a, b), a, b, b.rank - 1 if b.rank > 1 else None, bias)


@integer_form(FullyConnected)
def _fully_connected(
    op: FullyConnected, node: Quantized, x: Value, weight: Value, bias: Value | None = None
) -> Value | None:
    in_doubles = node.rounding == "litert" and weight.dtype.itemsize == 1
    return _weighted(node, _matrices(x, weight.T), x, weight, 0, bias, "float64" if in_doubles else None)


def _matrices(a: Value, b: Value) -> Product:
    return lambda dtype, *rest: IntegerMatMul(dtype=dtype)(a, b, *rest)


def _weighted(
    node: Quantized,
    product: Product,
    x: Value,
    weight: Value,
    axis: int | None,
    bias: Value | None,
    rule: Rule | None = None,
) -> Value | None:
    """`axis` is the weight's for the output channels. A `rule` takes the place of TFLite's usual ones."""
    given, weights, biases, *_ = (*node.inputs, None)
    if not (given and weights) or given.axis is not None or weights.axis not in (None, axis):
        return None
    if x.dtype.name not in OPERANDS or weight.dtype.name not in OPERANDS:
        return None
    weight_scales, weight_zeros = (array.reshape(-1 if array.ndim else ()) for array in weights.arrays(weight.rank))
    if len(set(weights.zero_points)) == 1:
        weight_zeros = np.array(weights.zero_points[0])
    zeros = constant(np.array(given.zero_point, x.dtype)), constant(weight_zeros.astype(weight.dtype))
    steps = given.scale * weight_scales.astype(FLOAT64)

    is_summed = bias is None or (axis is not None and _is_in_steps(bias, biases, steps, weight.shape[axis]))
    if node.scales_in_floats and bias is not None:
        is_summed = is_summed and _has_room(bias, weight)
    if not is_summed or node.output is None or node.output.axis is not None or node.dtype == "int64":
        y = product(_sum_type(x, weight, None).name, *zeros).astype(FLOAT32) * steps.astype(FLOAT32)
        y = y if bias is None else y + (Dequantize(quantization=biases)(bias) if biases else bias)
        return node.rounded(y) if node.output else y
    wide = _sum_type(x, weight, None if node.scales_in_floats else bias)
    total = product(wide.name, *zeros, *([] if bias is None else [bias.astype(wide)]))
    if node.scales_in_floats:
        return finished(node, total, steps.astype(FLOAT32) / np.float32(node.output.scale), "float32")
    return finished(node, total, steps / node.output.scale, rule or ("twice" if wide == INT32 else "short"))


def _sum_type(x: Value, weight: Value, bias: Value | None) -> DType:
    """A bias of int32 asks for sums of int32, as it does in TFLite."""
    if bias is not None and bias.dtype == INT64:
        return INT64
    is_short = x.dtype.itemsize == 1 or (bias is not None and bias.dtype == INT32)
    return INT32 if is_short and weight.dtype.itemsize == 1 else INT64


def _has_room(bias: Value, weight: Value) -> bool:
    """Whether int32 holds any 8-bit sums with this bias. A quantizer gives a channel of tiny weights a huge one."""
    if bias.data is None or not isinstance(count := weight.type.size, int):
        return True
    return bool(abs(bias.data.astype(INT64)).max(initial=0) + count // max(bias.data.size, 1) * 255**2 < 2**31)


def _is_in_steps(bias: Value, quantization: Quantization | None, steps: Array, channels: object) -> bool:
    """Whether the bias counts the same steps as the sums, one for each channel."""
    if quantization is None or any(quantization.zero_points) or bias.shape != (channels,):
        return False
    return bool(np.allclose(quantization.scales, steps, rtol=1e-5, atol=0))
