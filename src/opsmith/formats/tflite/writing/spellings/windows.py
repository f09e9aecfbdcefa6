"""Convolution and pooling. TFLite has them in two dimensions, with no padding or with that which it calls SAME."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import reshaped, same_padding, transposed
from opsmith.formats.meanings.indexing import filled, sliced
from opsmith.formats.meanings.sliding import padded_space
from opsmith.formats.tflite.writing.builtins import Option, builtin, ints, made_by, stored_weights
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import INT8, labelled, per_tensor
from opsmith.formats.tflite.writing.spellings.products import weighted
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import is_float
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.pool import AveragePool, MaxPool, Pool
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.reduce import extreme
from opsmith.ops.windows import Axis, Windowed

_MOST_SPREAD = 1 << 22  # weights, once zeros stand between the groups and the taps of a transposed convolution


@spells(Conv, quantized=True)
def conv(op: Conv, call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if x.rank == 3:
        return _as_image(conv, op, call, x, weight, bias)
    if x.rank > 5:
        raise UnsupportedError("more than three spatial axes")
    if x.rank == 5 and op.groups > 1 and not call.type.quantization:
        return _by_group(op, x, weight, bias)
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    weight, bias, options = weighted(x, weight, bias, call.type)
    padding = _padding(axes, call.type.shape[1:-1])
    x = x if padding else padded_space(x, [(axis.before, axis.after) for axis in axes])
    options |= {"padding": padding or "VALID", **_each("stride", axes), **_each("dilation", axes)}
    if x.rank == 5:
        return call.computed("CONV_3D", x, transposed(weight, (1, 2, 3, 4, 0)), bias, **options)
    if op.groups == 1 or weight.shape[-1] != 1:
        return call.computed("CONV_2D", x, weight, bias, **options)
    if options.pop("bias_type", None):
        bias = labelled(bias.data.astype(np.int64), bias.type.quantization)  # type: ignore[union-attr]
    options["depth_multiplier"] = dims.typical(weight.shape[0]) // op.groups
    return call.computed("DEPTHWISE_CONV_2D", x, transposed(weight, (3, 1, 2, 0)), bias, **options)


@spells(ConvTranspose, quantized=True)
def conv_transpose(op: ConvTranspose, call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if x.rank == 3:
        return _as_image(conv_transpose, op, call, x, weight, bias)
    if x.rank != 4:
        raise UnsupportedError("more than two spatial axes")
    axes, space = op.window_axes(x.shape, weight.shape[1:-1]), call.type.shape[1:-1]
    weight, bias, options = weighted(x, _spread(weight, axes, op.groups), bias, call.type)
    pairs = list(zip(axes, space, strict=True))
    # It undoes the convolution that would take its output to its input.
    padding = _padding([dataclasses.replace(axis, size=size) for axis, size in pairs], x.shape[1:-1])
    whole = [size if padding else dims.maximum(_full(axis), axis.before + size) for axis, size in pairs]
    if any(dims.typical(size - _full(axis)) >= axis.stride for axis, size in zip(axes, whole, strict=True)):
        raise UnsupportedError("output padding of a whole stride")
    type = call.type.with_shape((x.shape[0], *whole, call.type.shape[-1]))
    options |= {"padding": padding or "VALID", **_each("stride", axes)}
    y = builtin("TRANSPOSE_CONV", [call.sizes.vector(type.shape), weight, x, bias], type, **options)
    for number, (axis, size) in enumerate(() if padding else pairs, 1):
        y = sliced(y, number, axis.before, axis.before + size)
    return reshaped(y, call.type.shape)


def _full(axis: Axis) -> Dim:
    return (axis.size - 1) * axis.stride + axis.reach


def _spread(weight: Value, axes: Sequence[Axis], groups: int) -> Value:
    """With zeros in place of groups and dilation."""
    if groups == 1 and all(axis.taps == axis.reach for axis in axes):
        return weight
    if weight.data is None and (stored := stored_weights(weight)) is not None:
        spread = _spread(stored, axes, groups)
        return builtin("DEQUANTIZE", [spread], weight.type.with_shape(spread.shape))
    if weight.data is None:
        raise UnsupportedError("groups or dilation with computed weights")
    outputs, *_, inputs = weight.data.shape
    shape = (outputs, *(axis.reach for axis in axes), groups * inputs)
    if math.prod(shape) > _MOST_SPREAD:
        raise UnsupportedError("so many groups")
    given = weight.type.quantization
    dense = np.broadcast_to(given.arrays(4)[1] if given else 0, shape).astype(weight.dtype)
    for group, rows in enumerate(np.split(np.arange(outputs), groups)):
        dense[rows, :: axes[0].dilation, :: axes[1].dilation, group * inputs : (group + 1) * inputs] = weight.data[rows]
    return labelled(dense, given, weight.name)


@spells(MaxPool, AveragePool, quantized=True)
def pool(op: Pool, call: Call, x: Value) -> Value:
    axes, space = op.window_axes(x.shape, op.window), call.type.shape[1:-1]
    if x.rank == 3:
        return _as_image(pool, op, call, x)
    is_max, padding = isinstance(op, MaxPool), _padding(axes, space)
    counts_pads = isinstance(op, AveragePool) and op.count_include_pad and any(a.before or a.after for a in axes)
    if counts_pads and padding != "VALID":
        return _with_counted_pads(op, call, x, axes)
    if x.rank != 4 or any(axis.taps != axis.reach for axis in axes) or not (is_float(x.dtype) or x.type.quantization):
        return _by_axis(op, call, x, axes)
    pads = [(axis.before, _end(axis, op.ceil_mode)) for axis in axes]
    if not is_max and not padding and call.type.quantization:
        return _among_all_averages(op, call, x, axes)
    if not is_max and padding and call.type.quantization not in (None, x.type.quantization):
        return _rescaling_average(call, x, axes, padding)
    options = {"padding": padding or "VALID", **_each("stride", axes), **_each("window", axes, "taps")}
    if is_max:
        return call.moved("MAX_POOL_2D", x if padding else padded_space(x, pads, _lowest(x)), **options)
    if padding:
        return call.moved("AVERAGE_POOL_2D", x, **options)
    ones = filled((1, *x.shape[1:-1], 1), 1, x.dtype)
    unpadded = AveragePool(window=op.window, strides=op.strides)
    return reshaped(unpadded(padded_space(x, pads)) / unpadded(padded_space(ones, pads)), call.type.shape)


def _with_counted_pads(op: Any, call: Call, x: Value, axes: Sequence[Axis]) -> Value:
    x = padded_space(x, [(axis.before, axis.after) for axis in axes])
    bare = op.replace(pads=(), count_include_pad=False)
    if (shape := bare.infer(x.type).shape) == call.type.shape:
        return pool(bare, call, x)
    y = pool(bare, dataclasses.replace(call, types=[call.type.with_shape(shape)]), x)
    return reshaped(y[:, *(slice(size) for size in call.type.shape[1:-1])], call.type.shape)


def _among_all_averages(op: Pool, call: Call, x: Value, axes: Sequence[Axis]) -> Value:
    """SAME padding at a stride of 1 has a window around every cell, and those that are wanted are picked."""
    picks = []
    for axis, count in zip(axes, call.type.shape[1:-1], strict=True):
        first = (axis.taps - 1) // 2 - axis.before
        end = first + (count - 1) * axis.stride + 1
        if not (dims.is_nonnegative(first) and dims.is_nonnegative(axis.size - end)):
            raise UnsupportedError("padding of half a window that does not count")
        picks.append(slice(first, end, axis.stride))
    around = AveragePool(window=op.window, pads=tuple(((axis.taps - 1) // 2, axis.taps // 2) for axis in axes))
    y = pool(around, dataclasses.replace(call, types=[call.type.with_shape(x.shape)]), x)
    return reshaped(y[:, *picks], call.type.shape)


def _rescaling_average(call: Call, x: Value, axes: Sequence[Axis], padding: str) -> Value:
    """The pooling kernel keeps its input's scale, but a mean and a convolution need not."""
    if padding != "VALID":
        if per_tensor(call.type).scale < per_tensor(x).scale / 2:
            raise UnsupportedError("padding and a finer output")
        options = {"padding": padding, **_each("stride", axes), **_each("window", axes, "taps")}
        return call.moved("AVERAGE_POOL_2D", x, **options)
    if all(axis.taps == axis.size for axis in axes):
        return call.computed("MEAN", x, ints([1, 2]), keep_dims=True)
    channels, taps = dims.typical(x.shape[-1]), [axis.taps for axis in axes]
    ones = labelled(np.ones((channels, *taps, 1), INT8), Quantization(1 / math.prod(taps)))
    return conv(Conv(groups=channels, strides=tuple(axis.stride for axis in axes)), call, x, ones)


def _by_axis(op: Pool, call: Call, x: Value, axes: Sequence[Axis]) -> Value:
    """One axis at a time, and for dilation one tap at a time."""
    if call.type.quantization and not isinstance(op, MaxPool):
        raise UnsupportedError("dilation or more than two spatial axes")
    given, x = x.type.quantization, relabelled(x, None)
    for number, axis in enumerate(axes, 1):
        before, after, count = x.shape[:number], x.shape[number + 1 :], call.type.shape[number]
        rows = reshaped(x, (dims.product(before), axis.size, dims.product(after)))
        if axis.taps == axis.reach and is_float(x.dtype):
            line = {"window": axis.taps, "strides": axis.stride, "dilations": 1, "pads": [(axis.before, axis.after)]}
            y = op.replace(**line)(rows)
        elif isinstance(op, MaxPool):
            y = functools.reduce(Maximum(), _taps(rows, axis, op.ceil_mode, extreme(x.dtype, highest=False)))
        else:
            ones = filled((1, axis.size, 1), 1, x.dtype)
            total, weight = (functools.reduce(operator.add, _taps(it, axis, op.ceil_mode, 0)) for it in (rows, ones))
            y = total / weight
        x = reshaped(y, (*before, count, *after))
    return relabelled(x, given)


def _taps(rows: Value, axis: Axis, ceil_mode: bool, fill: float) -> list[Value]:
    rows = padded_space(rows, [(axis.before, _end(axis, ceil_mode))], labelled(np.array(fill, rows.dtype), None))
    length = (axis.count(ceil_mode) - 1) * axis.stride + 1
    taps = (rows[:, start : start + length : axis.stride] for start in range(0, axis.reach, axis.dilation))
    return [reshaped(tap, (rows.shape[0], axis.count(ceil_mode), rows.shape[2])) for tap in taps]


def _end(axis: Axis, ceil_mode: bool) -> Dim:
    """The padding at the end with which rounding down gives as many positions."""
    if not ceil_mode:
        return axis.after
    if isinstance(axis.size, int) or dims.typical(axis.after) >= axis.reach:
        return dims.maximum((axis.count(True) - 1) * axis.stride + axis.reach - axis.before - axis.size, 0)
    return dims.minimum(axis.after + axis.stride - 1, axis.reach - 1)


def _lowest(x: Value) -> Value:
    """A value that no element is under. Zero is best, since every runtime can pad with that."""
    if x.type.quantization:
        return labelled(np.array(np.iinfo(x.dtype).min, x.dtype), x.type.quantization)
    return labelled(np.array(0 if made_by(x, "RELU", "RELU6") else extreme(x.dtype, highest=False), x.dtype), None)


def _padding(axes: Sequence[Axis], space: Sequence[Dim]) -> str | None:
    """The name of the padding under which the windows lie where they should, if there is one."""
    pairs = list(zip(axes, space, strict=True))
    if all(axis.before == 0 and count == (axis.size - axis.reach) // axis.stride + 1 for axis, count in pairs):
        return "VALID"
    return "SAME" if all(_is_same(axis, count) for axis, count in pairs) else None


def _is_same(axis: Axis, count: Dim) -> bool:
    total = same_padding(axis.size, axis.stride, axis.reach)
    if (axis.before, axis.after) == (total // 2, total - total // 2) and isinstance(total, dims.Expr):
        return count in (axis.count(), dims.ceil_divide(axis.size, axis.stride))
    starts_alike = axis.before == total // 2 or (axis.before == 0 and axis.reach <= 2)
    return starts_alike and count == dims.ceil_divide(axis.size, axis.stride)


def _each(name: str, axes: Sequence[Axis], field: str = "") -> dict[str, Option]:
    return {f"{name}_{letter}": getattr(axis, field or name) for letter, axis in zip("whd", axes[::-1], strict=False)}


def _as_image(spelling: Any, op: Windowed, call: Call, x: Value, *parameters: Value | None) -> Value:
    """One spatial axis is a width, under a height of 1."""
    starts = {"strides": 1, "dilations": 1, "window": 1, "pads": (0, 0), "output_padding": 0}
    op = op.replace(**{name: (one, *own) for name, one in starts.items() if (own := getattr(op, name, ()))})
    inputs = [it[:, None] if it is not None and it.rank == 3 else it for it in (x, *parameters)]
    batch, *rest = call.type.shape
    y = spelling(op, dataclasses.replace(call, types=[call.type.with_shape((batch, 1, *rest))]), *inputs)
    return reshaped(y, call.type.shape)


def _by_group(op: Conv, x: Value, weight: Value, bias: Value | None) -> Value:
    inputs, outputs = weight.shape[-1], weight.shape[0] // op.groups
    parts = (
        op.replace(groups=1)(x[..., n * inputs : (n + 1) * inputs], weight[n * outputs : (n + 1) * outputs])
        for n in range(op.groups)
    )
    y: Value = Concat(axis=-1)(*parts)
    return y if bias is None else y + bias
