"""Spellings of reductions and normalisation."""

import math
from typing import Any

import numpy as np

from opsmith.formats.armnn import schema
from opsmith.formats.armnn.writing.layers import Layers, sizes, spells
from opsmith.formats.armnn.writing.windows import pool
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.layout import inverse
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import TensorType, normalize_axes
from opsmith.ops.pool import MaxPool
from opsmith.ops.quantized import TemperedSoftmax
from opsmith.ops.reduce import ArgExtreme, ArgMax, ArgMin, Max, Mean, Min, Prod, Reduction, Sum
from opsmith.ops.softmax import LogSoftmax, Softmax


@spells(Softmax, TemperedSoftmax, LogSoftmax, takes="quantized")
def softmax(layers: Layers, op: Any, y: TensorType, x: Value) -> Value:
    """Over the last axis of a matrix, on which all releases and backends agree."""
    layers.require_alike(x.type, y)
    is_log, axis = isinstance(op, LogSoftmax), x.type.axis(op.axis)
    if y.quantization and (is_log or (y.dtype == np.uint8 and y.quantization != Quantization(schema.SOFTMAX_SCALE))):
        raise UnsupportedError("this quantization")
    order = (0, 1, 2) if math.prod(sizes(x)[axis + 1 :]) == 1 else (0, 2, 1)
    x = layers.transposed(layers.around(x, axis), order)
    rows = layers.reshaped(x, (x.type.size // y.shape[axis], y.shape[axis]))
    result = layers.add(
        "LogSoftmax" if is_log else "Softmax", [rows], y.with_shape(rows.shape), beta=getattr(op, "beta", 1)
    )
    return layers.reshaped(layers.transposed(layers.reshaped(result, x.shape), inverse(order)), y.shape)


@spells(Mean, Sum, Max, Min, Prod, takes="quantized")
def reduce(layers: Layers, op: Reduction, y: TensorType, x: Value) -> Value:
    layers.require_alike(x.type, y)
    axes = sorted(normalize_axes(range(x.rank) if op.axes is None else op.axes, x.rank))
    count = math.prod(sizes(x)[axis] for axis in axes)
    if not axes:
        return layers.converted(x, y)
    if x.rank > 4 or (layers.is_old and isinstance(op, Max | Min)):  # as one axis, the third of an image
        outer = [axis for axis in range(axes[-1]) if axis not in axes]
        x = layers.transposed(x, (*outer, *axes, *range(axes[-1] + 1, x.rank)))
        shape = sizes(x)
        x, axes = layers.reshaped(x, (math.prod(shape[: len(outer)]), 1, count, math.prod(shape[axes[-1] + 1 :]))), [2]
    kept = y.with_shape(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if isinstance(op, Mean):
        result = layers.add("Mean", [x], kept, axes=axes, keep_dims=True)
    elif not layers.is_old:
        result = layers.add("Reduce", [x], kept, axes=axes, keep_dims=True, function=op.kind)
    elif isinstance(op, Max):
        result = pool(layers, MaxPool(window=(1, count)), kept, x)
    elif y.quantization or isinstance(op, Prod):
        raise UnsupportedError("")
    elif isinstance(op, Sum):
        result = layers.activated(layers.add("Mean", [x], kept, axes=axes, keep_dims=True), "Linear", count)
    else:
        result = pool(layers, MaxPool(window=(1, count)), kept, layers.activated(x, "Linear", -1))
        result = layers.activated(result, "Linear", -1)
    return layers.reshaped(result, y.shape)


@spells(ArgMax, ArgMin, takes="integers")
def arg_extreme(layers: Layers, op: ArgExtreme, y: TensorType, x: Value) -> Value:
    if op.select_last_index:
        raise UnsupportedError("select_last_index")
    # Shaped so that taking the axis away leaves the result, since few layers can move integers.
    axis, function = x.type.axis(op.axis), "Max" if isinstance(op, ArgMax) else "Min"
    shape = y.shape or (1,)
    x = layers.reshaped(layers.whole(x), (*shape[:axis], x.shape[axis], *shape[axis:]))
    return layers.add("ArgMinMax", [x], y, function=function, axis=axis)
