"""Stores constant weights in fewer bits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, Array, element_type
from opsmith.ops.arithmetic import Cast
from opsmith.ops.quantized import Dequantize, real, reinterpreted
from opsmith.ops.views import Reshape
from opsmith.quantization.layers import Layer
from opsmith.quantization.schemes import FINEST, UINT8, Encoding

_BLOCK_SIZES = (32, *range(64, 15, -1))  # weights to a scale at 4 bits: the first that divides a row
_PEAK_STEPS = (-8, -7.5, -7, -8.5, -9)  # where the largest weight of a block may go


@dataclass(frozen=True)
class Storage:
    """An element type for weights, and whether each channel has a scale of its own."""

    dtype: str
    per_channel: bool = True

    def stored(self, weight: Value, axis: int) -> Value:
        """Float32 values that are computed from a smaller constant; or the weight itself, if it does not fit one."""
        assert weight.data is not None
        if self.dtype == "float32" or not weight.data.size or not abs(weight.data).max() < 1e30:
            return weight
        if self.dtype in ("float16", "bfloat16"):
            return _halved(weight, self.dtype)
        if self.dtype == "int4":
            size = _block_size(weight.data, axis)
            return _in_blocks(weight, axis, size) if size else Storage("int8", self.per_channel).stored(weight, axis)
        return real(self.integers(weight, axis))

    def integers(self, weight: Value, axis: int, finest: Array | float = 0) -> Value:
        """A quantized constant, whose scales are at least `finest`."""
        data = weight.data
        assert data is not None
        if self.dtype == "uint8":
            quantization = UINT8.covering(float(data.min()), float(data.max()))
            quantization = Quantization(max(quantization.scale, np.max(finest)), quantization.zero_point)
            return rounded(data, self.dtype, quantization, weight.name)
        peaks = abs(data).max(tuple(other for other in range(data.ndim) if other != axis)).astype(FLOAT64)
        peaks = np.where(peaks > 0, peaks, peaks.max() or 1)
        scales = np.maximum(np.maximum(peaks / np.iinfo(self.dtype).max, finest), FINEST)
        quantization = Quantization(scales, axis=axis) if self.per_channel else Quantization(scales.max())
        return rounded(data, self.dtype, quantization, weight.name)


def rounded(data: Array, dtype: str, quantization: Quantization, name: str = "") -> Value:
    """A quantized constant."""
    (scales, zeros), info = quantization.arrays(data.ndim), np.iinfo(dtype)
    steps = np.rint(data / scales.astype(data.dtype)) + zeros.astype(data.dtype)
    return reinterpreted(constant(steps.clip(info.min, info.max).astype(dtype), name), quantization)


def real_values(value: Value) -> Array:
    """What a constant stands for, or what is computed from constants alone."""
    if value.data is not None:
        quantization = value.type.quantization
        return Dequantize(quantization=quantization).reference(value.data) if quantization else value.data
    assert value.node
    inputs = [real_values(x) if x.data is None else x.data for x in value.node.inputs]
    return value.node.op.evaluate(inputs, [value.type])[0]


def summed_weight(layer: Layer, storage: Storage, x: Encoding) -> Value:
    """The weight of an integer product, in steps so coarse that neither its bias nor any sum can overflow."""
    most = 2.0 ** (30 if _sum_type(storage, x) == "int32" else 46)
    reach = 2.0**x.grid.bits * abs(layer.weight).reshape(len(layer.weight), -1).sum(1, FLOAT64)
    if layer.bias is not None:
        reach += abs(layer.bias.astype(FLOAT64)) / x.quantization.scale
    return storage.integers(layer.node.inputs[1], layer.axis, reach / most)


def summed_bias(bias: Array, weight: Value, storage: Storage, x: Encoding, name: str) -> Value:
    """In the steps of the sums."""
    assert weight.type.quantization
    scales = x.quantization.scale * np.array(weight.type.quantization.scales)
    return rounded(bias.astype(FLOAT64), _sum_type(storage, x), Quantization(scales, axis=0), name)


def _sum_type(storage: Storage, x: Encoding) -> str:
    return "int64" if "int16" in (storage.dtype, x.dtype) else "int32"


def corrected_bias(layer: Layer, weight: Value, means: Array | None, sizes: Mapping[str, int]) -> Array | None:
    """Less the mean error that rounding the weight gives each output, when the input's channels have these means."""
    node = layer.node
    if means is None or layer.biased_op is None or not sizes.keys() >= node.symbols or not np.isfinite(means).all():
        return layer.bias
    shape = layer.x.type.sized(sizes)
    shape = (1, *(shape[-1:] if layer.weight.ndim == 2 else shape[1:]))  # all rows, and all images, are alike
    error = real_values(weight) - layer.own_layout(layer.weight)
    op = node.op.sized(sizes) if node.op.symbols else node.op
    biases = [np.zeros(len(layer.weight), FLOAT32) for _ in node.inputs[2:]]
    (drift,) = op.evaluate([np.broadcast_to(means.astype(FLOAT32), shape), error, *biases], [layer.y.type])
    if not drift.size:
        return layer.bias
    drift = drift.reshape(-1, len(layer.weight)).mean(0, FLOAT64)
    return np.asarray(-drift if layer.bias is None else layer.bias - drift, FLOAT32)


def _halved(floats: Value, dtype: str) -> Value:
    """The constant itself if its numbers would overflow, or be lost among the subnormals."""
    data = real_values(floats)
    with np.errstate(over="ignore"):
        halves = data.astype(element_type(dtype))
    fits = abs(halves.astype(FLOAT32) - data).max() <= abs(data).max() / 128
    result: Value = Cast(dtype="float32")(constant(halves, floats.name)) if fits else floats
    return result


def _block_size(data: Array, axis: int) -> int | None:
    length = data.size // data.shape[axis]
    size = next((size for size in _BLOCK_SIZES if length % size == 0), length)
    return None if size < min(_BLOCK_SIZES) or 0 < axis < data.ndim - 1 else size


def _in_blocks(weight: Value, axis: int, size: int) -> Value:
    """Four bits for each weight, and a scale for each run of `size` weights of one channel."""
    data = real_values(weight)
    blocks, along = (data.reshape(-1, size, data.shape[-1]), 1) if axis else (data.reshape(len(data), -1, size), 2)
    peaks = np.take_along_axis(blocks, abs(blocks).argmax(along, keepdims=True), along)

    def steps(scales: Array) -> Array:
        return np.rint(blocks / np.where(scales == 0, 1, scales)).clip(-8, 7)

    candidates = np.stack([peaks / np.float32(step) for step in _PEAK_STEPS])
    errors = np.stack([np.square(steps(it) * it - blocks).sum(along, keepdims=True) for it in candidates])
    best = np.take_along_axis(candidates, errors.argmin(0)[None], 0)[0]
    is_normal = abs(best[best != 0]).min(initial=1) > 2**-20
    scales = _halved(constant(best), "float16") if is_normal else constant(best)
    nibbles = constant(steps(real_values(scales)).astype(np.int8).astype(element_type("int4")), weight.name)
    result: Value = Reshape(shape=weight.shape)(Cast(dtype="float32")(nibbles) * scales)
    return result
