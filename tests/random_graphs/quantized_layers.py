"""Layers on quantized tensors. Only nodes with an integer form are kept: the others round floats, and may be 1 off."""

import numpy as np

from opsmith import ops
from opsmith.ir import dims
from opsmith.ir.graph import constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import is_float
from opsmith.ops.quantized import Quantized, quantized, real, reinterpreted
from opsmith.ops.quantized.node import forms_of
from tests.random_graphs import layers
from tests.random_graphs.draft import SIZES, need

DTYPES = ("int8", "int8", "int8", "uint8", "uint8", "int16")
_ROUNDINGS = ("litert", "litert", "micro", "onnx", "armnn")


def quantization(d, dtype):
    """It spans a few units."""
    limits = np.iinfo(dtype)
    zero = 0 if limits.bits == 16 else limits.min + d.pick([0, 128, d.between(64, 192)])
    return Quantization(d.between(300, 1200) / 100 / 2**limits.bits, zero)


def quantize(d, x):
    need(is_float(x.dtype))
    dtype = d.pick(DTYPES)
    return ops.quantize(x, dtype, quantization(d, dtype), d.pick(_ROUNDINGS))


def dequantize(d, x):
    return real(x) if d.chance(0.6) else reinterpreted(x, None)


def _rounded(d, y, x, output=None):
    y = d.pick([y, y, ops.relu(y), ops.clip(y, 0, 6)])
    y = quantized(y, x.dtype, output or quantization(d, x.dtype), d.pick(_ROUNDINGS))
    need(y.node and isinstance(node := y.node.op, Quantized))
    integers = [reinterpreted(value, None) for value in y.node.inputs]
    need(any(form(node.op, node, *integers) is not None for form in forms_of(node.op)))
    return y


def _parameters(d, x, shape, axis):
    """Real weights and a real bias, both stored as integers."""
    count, dtype = shape[axis], "uint8" if x.dtype == "uint8" else "int8"
    steps = d.integers(50, 200, (count if dtype == "int8" and d.chance(0.6) else 1,), "float64")
    scales = (steps / 8000 / (dims.product(shape) / count) ** 0.5).astype(np.float32)
    own = Quantization(scales, d.between(100, 150) if dtype == "uint8" else 0, axis)
    weights = d.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    bias = d.integers(-3000, 3000, (count,), "int64" if x.dtype == "int16" else "int32")
    sums = Quantization(scales * np.float32(x.type.quantization.scale), 0, 0)
    return real(reinterpreted(constant(weights), own)), real(reinterpreted(constant(bias), sums))


def convolution(d, x):
    shape, attributes = layers.filters(d, x)
    return _rounded(d, ops.conv(real(x), *_parameters(d, x, shape, 0)[: d.between(1, 2)], **attributes), x)


def product(d, x):
    need(x.rank > 1 and isinstance(x.shape[-1], int) and x.shape[-1])
    if d.chance(0.2):
        return _rounded(d, real(x) @ real(x).swapaxes(-1, -2), x)
    weights, bias = _parameters(d, x, (x.shape[-1], d.pick(SIZES)), 1)
    return _rounded(d, real(x) @ weights + bias if d.chance(0.6) else real(x) @ weights, x)


def _partner(d, x, shape):
    earlier = [y for y in d.values if y.type.quantization and (y.dtype, y.shape) == (x.dtype, shape)]
    is_earlier = earlier and d.chance(0.7)
    return real(d.pick(earlier) if is_earlier else d.input(x.dtype, shape, quantization(d, x.dtype)))


def binary(d, x):
    other = _partner(d, x, d.pick([x.shape, x.shape, x.shape[-1:]]))
    return _rounded(d, d.pick([ops.add, ops.add, ops.sub, ops.mul, ops.maximum])(real(x), other), x)


def concat(d, x):
    output = d.pick([x.type.quantization, None])
    return _rounded(d, ops.concat(real(x), _partner(d, x, x.shape), axis=d.axis(x)), x, output)


def unary(d, x):
    return _rounded(d, d.pick([ops.sigmoid, ops.tanh, ops.hard_swish, ops.leaky_relu, ops.abs, ops.relu])(real(x)), x)


def pool(d, x):
    return _rounded(d, layers.pool(d, real(x)), x, x.type.quantization)


def reduce(d, x):
    need(all(dims.evaluate(x.type.size, sizes) for sizes in d.runs))
    if d.chance(0.3):
        limits = np.iinfo(x.dtype)
        fixed = Quantization(2.0**-15, 0) if limits.bits == 16 else Quantization(1 / 256, limits.min)
        return _rounded(d, ops.softmax(real(x)), x, fixed)
    return _rounded(d, layers.reduce(d, real(x)), x)


def move(d, x):
    return d.pick([layers.transpose, layers.reshape, layers.cut, layers.gather, _pad])(d, x)


def _pad(d, x):
    return ops.pad(
        x, pads=[(d.between(0, 1), d.between(0, 2)) if 0 < n < x.rank - 1 else (0, 0) for n in range(x.rank)]
    )
