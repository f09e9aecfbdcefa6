"""Spellings of convolutions and matrix products."""

import math
from typing import Any

import numpy as np

from opsmith.formats.armnn.writing import movement
from opsmith.formats.armnn.writing.elementwise import combined
from opsmith.formats.armnn.writing.layers import Layers, sizes, spells
from opsmith.formats.armnn.writing.windows import path_fields, planar
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, TensorType
from opsmith.ops.arithmetic import Add
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import FullyConnected
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.quantized.operations import Affine


@spells(Conv, takes="quantized")
def conv(layers: Layers, op: Conv, y: TensorType, x: Value, weight: Value, bias: Value | None = None) -> Value:
    axes, constants = op.window_axes(x.shape, weight.shape[1:-1]), _constants(x, y, weight, bias)
    if len(axes) > 2:
        layers.require_new("three axes")
        if len(axes) > 3 or op.groups > 1 or (weight.type.quantization and weight.type.quantization.axis is not None):
            raise UnsupportedError("groups, many scales or more than three axes")
        constants["weight"] = layers.transposed(weight, (1, 2, 3, 4, 0))
        return _weighted(layers, "Convolution3d", x, y, constants, **path_fields(axes))
    constants["weight"] = weight = _planar_weight(weight)
    x, result, fields = layers.reshaped(x, planar(x.shape)), y.with_shape(planar(y.shape)), path_fields(axes)
    if op.groups > 1 and weight.shape[-1] == 1:
        constants["weight"] = layers.transposed(weight, (3, 1, 2, 0))
        return layers.reshaped(_weighted(layers, "DepthwiseConvolution2d", x, result, constants, **fields), y.shape)
    inputs, outputs, parts = sizes(weight)[-1], sizes(weight)[0] // op.groups, []
    for group in range(op.groups):
        own = {name: _rows(it, group * outputs, outputs) for name, it in constants.items()}
        part = movement.part(layers, x, 3, group * inputs, inputs)
        parts.append(
            _weighted(layers, "Convolution2d", part, y.with_shape((*result.shape[:3], outputs)), own, **fields)
        )
    return layers.reshaped(movement.joined(layers, parts, 3, result), y.shape)


@spells(ConvTranspose, takes="quantized")
def conv_transpose(
    layers: Layers, op: ConvTranspose, y: TensorType, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    pads = [(it.before, it.after - extra) for it, extra in zip(axes, op.output_padding or [0] * len(axes), strict=True)]
    is_plain = op.groups == 1 and len(axes) <= 2 and all(axis.dilation == 1 for axis in axes)
    if not is_plain or any(int(after) < 0 for _, after in pads):  # type: ignore[arg-type]
        raise UnsupportedError("groups, dilation or output padding")
    if layers.is_old and x.shape[0] != 1:  # release 20.08 divides the output's channels by the batch size
        raise UnsupportedError("a batch")
    constants = _constants(x, y, weight, bias) | {"weight": _planar_weight(weight)}
    fields = path_fields(op.replace(pads=pads).window_axes(x.shape, weight.shape[1:-1]), has_dilations=False)
    x, result = layers.reshaped(x, planar(x.shape)), y.with_shape(planar(y.shape))
    return layers.reshaped(_weighted(layers, "TransposeConvolution2d", x, result, constants, **fields), y.shape)


@spells(FullyConnected, takes="quantized")
def fully_connected(
    layers: Layers, op: Operator, y: TensorType, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    if weight.data is None:
        return matmul(layers, op, y, x, layers.transposed(weight, (1, 0)), bias)
    (outputs, inputs), rows, own = sizes(weight), math.prod(sizes(x)[:-1]), weight.type.quantization
    constants, fields = _constants(x, y, weight, bias), dict[str, Any](is_transposed=True)
    kind, outer = "FullyConnected", [rows]
    if own and (own.axis is not None or weight.dtype != x.dtype):  # only convolutions take such weights everywhere
        constants["weight"] = _planar_weight(weight)
        kind, outer, fields = "Convolution2d", [1, 1, rows], {"stride_x": 1, "stride_y": 1, "layout": "NHWC"}
    x, result = layers.reshaped(x, (*outer, inputs)), y.with_shape((*outer, outputs))
    return layers.reshaped(_weighted(layers, kind, x, result, constants, **fields), y.shape)


@spells(MatMul, Affine, takes="quantized")
def matmul(layers: Layers, op: Operator, y: TensorType, a: Value, b: Value, bias: Value | None = None) -> Value:
    is_row = bias is None or (bias.data is not None and bias.shape == b.shape[-1:])
    if bias is not None and not (is_row and b.data is not None and b.rank == 2):
        if y.quantization:
            raise UnsupportedError("a bias that is not a constant row")
        return combined(layers, Add, matmul(layers, op, MatMul().infer(a.type, b.type), a, b), bias)
    if b.data is not None and b.rank <= 2:
        weight = layers.reshaped(b, (1, *b.shape)) if b.rank == 1 else layers.transposed(b, (1, 0))
        return fully_connected(layers, op, y, a, weight, bias)
    layers.require_new("a right operand that is not a constant matrix")
    layers.require_alike(a.type, b.type, y)
    a, b = layers.reshaped(a, (*a.shape[:-2], *(1, *a.shape)[-2:])), layers.reshaped(b, b.shape + (1,) * (b.rank == 1))
    result = y.with_shape(MatMul().infer(*(TensorType(FLOAT32, x.shape) for x in (a, b))).shape)
    inputs = [layers.reshaped(x, (*[1] * (result.rank - x.rank), *x.shape)) for x in (a, b)]
    return layers.reshaped(layers.add("BatchMatMul", inputs, result), y.shape)


def _weighted(layers: Layers, kind: str, x: Value, y: TensorType, constants: dict[str, Value], **fields: Any) -> Value:
    if layers.is_old or kind == "TransposeConvolution2d":
        return layers.add(kind, [x], y, has_bias="bias" in constants, **fields, **constants)
    return layers.add(kind, [x, *constants.values()], y, has_bias="bias" in constants, **fields)


def _constants(x: Value, y: TensorType, weight: Value, bias: Value | None) -> dict[str, Value]:
    """As a layer takes them. The weight has its output channels first."""
    if weight.data is None or (bias is not None and bias.data is None):
        raise UnsupportedError("weights that are not constants")
    given, own = x.type.quantization, weight.type.quantization
    if not (given or own or y.quantization):
        return {"weight": weight} | ({} if bias is None else {"bias": bias})
    fits = x.dtype == y.dtype and (weight.dtype == x.dtype or weight.dtype.itemsize == x.dtype.itemsize == 1)
    if not (given and own and fits and given.axis is None):
        raise UnsupportedError("tensors of different types")
    if own.axis is not None and (own.axis or any(own.zero_points) or weight.dtype != np.int8):
        raise UnsupportedError("many scales, on weights that are not symmetric int8")
    if bias is None or bias.data is None:
        return {"weight": weight}
    steps = np.array(own.scales, FLOAT32) * FLOAT32.type(given.scale)
    scales, zeros = (bias.type.quantization or Quantization(1)).arrays(1)
    with np.errstate(all="ignore"):
        ratios = scales.astype(FLOAT64) / steps
        integers = np.rint((bias.data.astype(FLOAT64) - zeros) * np.where(abs(ratios - 1) < 1e-5, 1, ratios))
    if not (abs(integers) < 2**31).all():
        raise UnsupportedError("a bias past int32")
    return {
        "weight": weight,
        "bias": relabelled(constant(integers.astype(INT32), bias.name), Quantization(steps, 0, 0)),
    }


def _planar_weight(weight: Value) -> Value:
    outputs, *window, inputs = sizes(weight)
    array = np.asarray(weight.data).reshape(outputs, *(1, 1, *window)[-2:], inputs)
    return relabelled(constant(array, weight.name), weight.type.quantization)


def _rows(x: Value, start: int, count: int) -> Value:
    own, rows = x.type.quantization, slice(start, start + count)
    own = Quantization(own.scales[rows], 0, 0) if own and own.axis is not None else own
    return relabelled(constant(np.asarray(x.data)[rows], x.name), own)
