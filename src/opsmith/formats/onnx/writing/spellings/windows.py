"""Convolution and pooling. Our operators have the channels last, and ONNX has them first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import (
    cast,
    channels_first,
    channels_last,
    reshaped,
    same_padding,
    transposed,
    widened,
)
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.meanings.sliding import padded_space
from opsmith.formats.onnx.writing.nodes import number, result, standard, vector
from opsmith.formats.spelling import rewrites
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import TensorType, is_float
from opsmith.ops.arithmetic import Mod
from opsmith.ops.conv import Conv, Convolution, ConvTranspose
from opsmith.ops.overlap_add import OverlapAdd
from opsmith.ops.pad import Pad
from opsmith.ops.pool import ArgMaxPool, AveragePool, MaxPool, Pool
from opsmith.ops.sizes import scalar_size
from opsmith.ops.windows import Axis


def first(type: TensorType) -> TensorType:
    """With the channels first."""
    return type.with_shape((type.shape[0], type.shape[-1], *type.shape[1:-1]))


@rewrites("onnx", Conv)
def conv(op: Conv, x: Value, weight: Value, *bias: Value) -> Value:
    if _padding(op.window_axes(x.shape, weight.shape[1:-1])) is None:
        return op.replace(pads=())(padded_space(x, op.pads), weight, *bias)
    return convolved("Conv", op, x, weight, result(op, x, weight), (), bias)


def convolved(
    kind: str, op: Convolution, x: Value, weight: Value, y: TensorType, between: Sequence[Value], after: Sequence[Value]
) -> Value:
    """A node whose inputs are `x`, those `between`, the weight and those `after`."""
    axes, inputs = op.window_axes(x.shape, weight.shape[1:-1]), [channels_first(x), *between, channels_first(weight)]
    return channels_last(standard(kind, [*inputs, *after], first(y), group=op.groups, **_window(axes)))


@rewrites("onnx", ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Value, weight: Value, *bias: Value) -> Value:
    y, (outputs, *taps, inputs) = result(op, x, weight), weight.shape
    axes = op.window_axes(x.shape, taps)
    extras = op.output_padding or (0,) * len(axes)
    if op.symbols or any(extra >= axis.stride for extra, axis in zip(extras, axes, strict=True)):
        raise UnsupportedError("free pads, or output padding of a stride or more")
    if op.groups == 1:
        weight = transposed(weight, (weight.rank - 1, *range(weight.rank - 1)))
    else:
        weight = reshaped(weight, (op.groups, outputs // op.groups, *taps, inputs))
        weight = transposed(weight, (0, weight.rank - 1, *range(1, weight.rank - 1)))
        weight = reshaped(weight, (op.groups * inputs, outputs // op.groups, *taps))
    settings = {"group": op.groups, "output_padding": extras if any(extras) else None, **_window(axes)}
    return channels_last(standard("ConvTranspose", [channels_first(x), weight, *bias], first(y), **settings))


@rewrites("onnx", MaxPool, AveragePool)
def pool(op: MaxPool | AveragePool, x: Value) -> Value:
    if (settings := _pooling(op, x)) is None:
        return _pool_of_padded(op, x)
    if isinstance(op, AveragePool):
        settings["count_include_pad"] = op.count_include_pad
    return channels_last(standard(op.kind, [channels_first(x)], first(result(op, x)), **settings))


@rewrites("onnx", ArgMaxPool)
def argmax_pool(op: ArgMaxPool, x: Value) -> Value:
    if (settings := _pooling(op, x)) is None:
        raise UnsupportedError("pads that are free, or as long as the window")
    y = first(result(op, x))
    _, cells = standard("MaxPool", [channels_first(x)], [TensorType(x.dtype, y.shape), y], **settings)
    return channels_last(Mod()(cells, scalar_size(dims.product(x.shape[1:-1]))))


def _pooling(op: Pool, x: Value) -> dict[str, Any] | None:
    """A pooling's attributes, if they can say where its windows lie."""
    axes = op.window_axes(x.shape, op.window)
    if (padding := _padding(axes)) is None:
        return None
    if any(amount >= taps for amount, taps in zip(padding.get("pads", ()), op.window * 2, strict=False)):
        return None
    if all(axis.count(op.ceil_mode) == axis.count() for axis in axes):
        return _window(axes)
    if "auto_pad" in padding or (isinstance(op, AveragePool) and op.count_include_pad and set(op.dilations) - {1}):
        return None
    # Only from opset 22 does ONNX drop a window that would start in the padding.
    rooms = [axis.before + axis.size + axis.after - axis.reach for axis in axes]
    drops = any(a.count(True) != dims.ceil_divide(room, a.stride) + 1 for a, room in zip(axes, rooms, strict=True))
    return _window(axes) | {"ceil_mode": 1, "since": 22 * drops}


def _pool_of_padded(op: MaxPool | AveragePool, x: Value) -> Value:
    """The input is padded as far as the last window reaches. A mean is divided by the share of cells that count."""
    axes, bare = op.window_axes(x.shape, op.window), op.replace(pads=(), ceil_mode=False)
    ends = [dims.maximum(a.source(a.count(op.ceil_mode) - 1, 0) + a.reach - a.size, 0) for a in axes]
    pads = [(axis.before, end) for axis, end in zip(axes, ends, strict=True)]
    if isinstance(op, MaxPool):
        return bare(padded_space(x, pads, number(-math.inf if is_float(x.dtype) else np.iinfo(x.dtype).min, x)))
    wide = widened(x)
    beyond: Sequence[tuple[dims.Dim, dims.Dim]]
    if op.count_include_pad:
        space = [a.before + a.size + dims.minimum(a.after, end) for a, end in zip(axes, ends, strict=True)]
        beyond = [(0, dims.maximum(end - a.after, 0)) for a, end in zip(axes, ends, strict=True)]
    else:
        space, beyond = [axis.size for axis in axes], pads
    return cast(
        bare(padded_space(wide, pads)) / bare(padded_space(filled((1, *space, 1), 1, wide.dtype), beyond)), x.dtype
    )


def _window(axes: Sequence[Axis]) -> dict[str, Any]:
    dilations = [axis.dilation for axis in axes]
    return {
        "kernel_shape": [axis.taps for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": dilations if max(dilations) > 1 else None,
        **(_padding(axes) or {}),
    }


def _padding(axes: Sequence[Axis]) -> dict[str, Any] | None:
    """Free pads can be an attribute only if they are ONNX's "same", where all runtimes agree on what that is."""
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    if all(isinstance(amount, int) for amount in pads):
        return {"pads": pads}
    if all(axis.dilation == 1 and axis.taps >= axis.stride for axis in axes):
        totals = [same_padding(axis.size, axis.stride, axis.reach) for axis in axes]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        for name, same in ("SAME_UPPER", less + more), ("SAME_LOWER", more + less):
            if pads == same:
                return {"auto_pad": name}
    return None


@rewrites("onnx", OverlapAdd)
def overlap_add(op: OverlapAdd, x: Value) -> Value:
    """Col2Im works out the count of windows from the image, so it gets one that they just fill, of two axes or more."""
    rank, batch = len(op.shape), x.shape[0]
    taps, counts = x.shape[1 : 1 + rank], x.shape[1 + rank :]
    if 0 in x.shape:
        return filled((batch, *op.shape), 0, x.dtype)
    paths = zip(taps, op.dilations, counts, op.strides, strict=True)
    image = [(size - 1) * apart + (count - 1) * stride + 1 for size, apart, count, stride in paths]
    one = (1,) * (rank == 1)
    inputs = [
        reshaped(x, (batch, dims.product(taps), dims.product(counts))),
        vector((*image, *one)),
        vector(taps + one),
    ]
    settings: dict[str, Any] = {"strides": op.strides + one, "dilations": op.dilations + one}
    y = standard("Col2Im", inputs, TensorType(x.dtype, (batch, 1, *image, *one)), **settings)
    y, pads = reshaped(y, (batch, *image)), [(0, whole - size) for whole, size in zip(op.shape, image, strict=True)]
    return Pad(pads=((0, 0), *pads))(y) if any(after != 0 for _, after in pads) else y
