"""Dynamic-range layers: float inputs and quantized weights.

As in LiteRT, each entry of the batch is quantized by its own extremes as the model runs, and integers are multiplied.
"""

import numpy as np

from opsmith.formats.meanings import steps
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import FLOAT32, FLOAT64, Array
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.logic import Where
from opsmith.ops.quantized import real
from opsmith.ops.reduce import Max, Min

_INT8, _INT16 = np.dtype(np.int8), np.dtype(np.int16)
_NO_OFFSET = np.zeros((), _INT8)


def applies(x: Value, weight: Value) -> bool:
    return x.dtype == FLOAT32 and weight.type.quantization is not None and weight.dtype.itemsize == 1


def has_many_scales(weight: Value) -> bool:
    return weight.type.quantization is not None and len(set(weight.type.quantization.scales)) > 1


def product(x: Value, weight: Value, *, asymmetric: bool) -> Value:
    """x @ weight, for a weight that is quantized or not."""
    if not applies(x, weight) or steps.quantization(weight).axis not in (None, weight.rank - 1):
        return x @ real(weight)
    integers, scale, offset = _quantized(x, (-1,), asymmetric=asymmetric)
    total = IntegerMatMul()(integers, _signed(weight), offset, _NO_OFFSET)
    return cast(total, FLOAT32) * (scale * _scales(weight))


def convolved(op: Conv | ConvTranspose, x: Value, weight: Value, *, asymmetric: bool) -> Value:
    if steps.quantization(weight).axis not in (None, 0):
        return op(x, real(weight))
    integers, scale, offset = _quantized(x, tuple(range(1, x.rank)), asymmetric=asymmetric)
    if asymmetric and x.shape[0] != 1:  # a convolution takes one zero point for all its input
        integers, offset = cast(integers, _INT16) - cast(offset, _INT16), constant(np.zeros((), _INT16))
    if isinstance(op, ConvTranspose):
        total = op(cast(integers, FLOAT32) - cast(offset, FLOAT32), cast(_signed(weight), FLOAT32))
    else:
        integer = IntegerConv(groups=op.groups, strides=op.strides, dilations=op.dilations, pads=op.pads)
        total = cast(integer(integers, _signed(weight), reshaped(offset, ()), _NO_OFFSET), FLOAT32)
    return total * (scale * _scales(weight))


def _quantized(x: Value, axes: tuple[int, ...], *, asymmetric: bool) -> tuple[Value, Value, Value]:
    """Its int8 steps, with a scale and a zero point for each run along `axes`."""
    if not asymmetric:
        reach = Max(axes=axes, keepdims=True)(abs(x))
        reach = Where()(reach > 0, reach, 127)
        return _rounded(x * (127 / reach), -127), reach / 127, constant(_NO_OFFSET)
    low = cast(Minimum()(Min(axes=axes, keepdims=True)(x), 0), FLOAT64)
    high = cast(Maximum()(Max(axes=axes, keepdims=True)(x), 0), FLOAT64)
    step = Where()(high > low, (high - low) / 255, 1)
    offset, scale = _rounded(-128 - low / step, -128), cast(step, FLOAT32)
    return _rounded(x * (1 / scale) + cast(offset, FLOAT32), -128), scale, offset


def _rounded(x: Value, lowest: int) -> Value:
    """Ties go away from zero."""
    half = np.nextafter(x.dtype.type(0.5), 0, dtype=x.dtype)  # so that the sum cannot round up
    x = Minimum()(Maximum()(x, lowest), 127)
    return cast(x + Where()(x < 0, -half, half), _INT8)


def _signed(weight: Value) -> Value:
    """Old files call these bytes uint8, and mean int8."""
    return cast(steps.stored(weight), _INT8)


def _scales(weight: Value) -> Array:
    return np.array(steps.quantization(weight).scales, FLOAT32)
