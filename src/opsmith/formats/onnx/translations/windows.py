"""Convolution and pooling. ONNX has the channels first, and our operators have them last."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import (
    cast,
    channels_first,
    channels_last,
    power,
    required,
    reshaped,
    same_padding,
    transposed,
    widened,
)
from opsmith.formats.onnx.operands import choice, with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.pool import ArgMaxPool, AveragePool, MaxPool
from opsmith.ops.scatter import ScatterElements
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand


@translates("onnx", "Conv")
def conv(node: SourceNode) -> Value:
    x, weight = _convolution_inputs(node)
    if not all(isinstance(size, int) for size in weight.shape):
        return _conv_as_product(node, x, weight)
    op = Conv(groups=node.attribute("group", 1), **_Window(node, weight.shape[2:]).attributes(x))
    return channels_first(op(channels_last(x), channels_last(weight), *node.all_inputs()[2:]))


def _conv_as_product(node: SourceNode, x: Value, weight: Value) -> Value:
    """For a weight of free sizes, such as a template to search for: gather the windows, and multiply."""
    (outputs, inputs, *taps), groups, rank = weight.shape, node.attribute("group", 1), x.rank - 2
    if groups < 1:
        raise Error(f"group must be at least 1, not {groups}")
    window = _Window(node, taps)
    x = required(x, shapes.equal(x.shape[1], inputs * groups), "the input and the weight differ in their channels")
    x = Pad(pads=((0, 0), (0, 0), *window.attributes(x)["pads"]))(x)
    for axis in reversed(range(rank)):
        count = (x.shape[2 + axis] - window.reaches[axis]) // window.strides[axis] + 1
        x = required(x, dims.minimum(dims.maximum(count, 0), 1), "the window does not fit the input and its padding")
        offsets = Arange(length=taps[axis])()[:, None] * window.dilations[axis]
        x = Gather(axis=2 + axis)(x, offsets + Arange(length=dims.maximum(count, 0))() * window.strides[axis])
    batch, space, depth = x.shape[0], x.shape[3::2], inputs * dims.product(taps)
    x = transposed(x, (0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)))
    y = reshaped(weight, (groups, outputs // groups, depth)) @ reshaped(x, (batch, groups, depth, dims.product(space)))
    y, bias = reshaped(y, (batch, outputs, *space)), node.optional(2)
    return y if bias is None else y + reshaped(bias, (outputs, *[1] * rank))


@translates("onnx", "ConvTranspose")
def conv_transpose(node: SourceNode) -> Value:
    x, weight = _convolution_inputs(node)
    if not all(isinstance(size, int) for size in weight.shape):
        raise UnsupportedError("a weight that has a free dimension")
    groups, (inputs, outputs, *taps) = node.attribute("group", 1), weight.shape
    if groups < 1 or inputs % groups:
        raise Error(f"{inputs} input channels cannot be split into {groups} groups")
    window = _Window(node, taps)
    pads, extras = window.pads, window.per_axis("output_padding", 0)

    target: Sequence[Dim] = node.attribute("output_shape", ())
    if target and len(target) not in (len(taps), x.rank):
        raise Error(f"output_shape must have {len(taps)} sizes, but is {list(target)}")
    if not target and window.is_same:
        target = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    for axis, wanted in enumerate(target[-len(taps) :]):
        surplus = (x.shape[2 + axis] - 1) * window.strides[axis] + window.reaches[axis] + extras[axis] - wanted
        if isinstance(surplus, int) and surplus < 0:
            extras[axis], surplus = extras[axis] - surplus, 0
        pads[axis] = window.shared(surplus)

    weight = reshaped(weight, (groups, inputs // groups, outputs, *taps))
    weight = reshaped(transposed(weight, (0, *range(2, weight.rank), 1)), (groups * outputs, *taps, inputs // groups))
    op = ConvTranspose(
        groups=groups,
        strides=tuple(window.strides),
        dilations=tuple(window.dilations),
        pads=tuple(pads),
        output_padding=tuple(extras),
    )
    return channels_first(op(channels_last(x), weight, *node.all_inputs()[2:]))


@translates("onnx", "MaxPool")
def max_pool(node: SourceNode) -> list[Value]:
    x, attributes, column_major = node.input(0), _pool_attributes(node), node.attribute("storage_order", 0)
    y = channels_first(MaxPool(**attributes)(channels_last(x)))
    if node.output_count == 1:
        return [y]
    cells = channels_first(ArgMaxPool(**attributes)(channels_last(x)))
    if column_major:
        numbers = reshaped(Arange(length=dims.product(x.shape[2:]))(), x.shape[:1:-1]).T
        cells = Gather()(reshaped(numbers, (numbers.type.size,)), cells)
    planes = reshaped(Arange(length=dims.product(x.shape[:2]))(), (*x.shape[:2], *[1] * (x.rank - 2)))
    return [y, cells + planes * dims.product(x.shape[2:])]


@translates("onnx", "MaxUnpool")
def max_unpool(node: SourceNode) -> Value:
    x, indices, taps = with_rank(node, 0, 3), node.input(1), _kernel_shape(node)
    window = _Window(node, taps)
    paths = zip(x.shape[2:], window.strides, taps, window.pads, strict=True)
    shape = [*x.shape[:2], *((size - 1) * stride + count - sum(pads) for size, stride, count, pads in paths)]
    if (given := node.optional(2)) is not None:
        shape = shapes.sizes(given, "output_shape")
    if len(shape) != x.rank or indices.rank != x.rank:
        raise Error(f"the indices and output_shape must have the {x.rank} dimensions of the input")
    for size, other in zip(x.shape, indices.shape, strict=True):
        indices = required(indices, shapes.equal(size, other), "the indices must have the shape of the input")
    zeros = Expand(shape=(dims.product(shape),))(constant(np.zeros((), x.dtype)))
    indices = Where()(indices < 0, zeros.shape[0], indices)  # these do not count from the end
    return reshaped(ScatterElements()(zeros, *(reshaped(v, (x.type.size,)) for v in (indices, x))), shape)


@translates("onnx", "AveragePool")
def average_pool(node: SourceNode) -> Value:
    op = AveragePool(count_include_pad=node.attribute("count_include_pad", 0), **_pool_attributes(node))
    x = channels_last(node.input(0))
    if op.count_include_pad and op.ceil_mode:
        for axis in op.window_axes(x.shape, op.window):
            # The official tests count the cells that such a window has beyond the padding; ONNX Runtime does not.
            if axis.dilation > 1 and axis.stride > 1 and axis.count(ceil_mode=True) != axis.count():
                raise UnsupportedError("count_include_pad=1 and a dilated window that ceil_mode takes past the padding")
    return channels_first(op(x))


@translates("onnx", "LpPool")
def lp_pool(node: SourceNode) -> Value:
    op, p = AveragePool(count_include_pad=True, **_pool_attributes(node)), node.attribute("p", 2)
    if p < 1:
        raise Error(f"p must be at least 1, not {p}")
    x = channels_last(widened(node.input(0)))
    if op.ceil_mode:  # pad the last window to its end, so that every mean is over the same count
        axes = op.window_axes(x.shape, op.window)
        pads = [(a.before, dims.maximum(a.source(a.count(True) - 1, 0) + a.reach - a.size, 0)) for a in axes]
        op = op.replace(pads=pads, ceil_mode=False)
    return cast(channels_first(power(op(power(abs(x), p)) * math.prod(op.window), 1 / p)), node.input(0).dtype)


def _convolution_inputs(node: SourceNode) -> tuple[Value, Value]:
    x = with_rank(node, 0, 3)
    weight = with_rank(node, 1, x.rank, x.rank)
    if 0 in weight.shape:
        raise Error(f"the weight must have sizes above zero, but is {weight.type}")
    if taps := node.attribute("kernel_shape", ()):
        complaint = f"kernel_shape is {list(taps)}, but the weight is {weight.type}"
        agrees = len(taps) == x.rank - 2 and dims.product(map(shapes.equal, taps, weight.shape[2:]))
        weight = reshaped(required(weight, agrees or 0, complaint), (*weight.shape[:2], *taps))
    return x, weight


def _kernel_shape(node: SourceNode) -> tuple[int, ...]:
    count, taps = with_rank(node, 0, 3).rank - 2, tuple(node.attribute("kernel_shape"))
    if len(taps) != count:
        raise Error(f"kernel_shape must have {count} sizes, but is {list(taps)}")
    return taps


def _pool_attributes(node: SourceNode) -> dict[str, Any]:
    x, taps = node.input(0), _kernel_shape(node)
    window = _Window(node, taps)
    ceil_mode = node.attribute("ceil_mode", 0) and window.auto_pad == "NOTSET"  # otherwise auto_pad sets the size
    return {"window": taps, "ceil_mode": ceil_mode, **window.attributes(x)}


class _Window:
    """The attributes that all these operators share."""

    def __init__(self, node: SourceNode, taps: Sequence[Dim]) -> None:
        self._node, self._rank = node, len(taps)
        self.auto_pad = choice(node, "auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        self.is_same = self.auto_pad.startswith("SAME")
        self.strides, self.dilations = self.per_axis("strides", 1), self.per_axis("dilations", 1)
        self.reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, self.dilations, strict=True)]
        flat = self.per_axis("pads", 0, each=2)
        if any(flat) and self.auto_pad != "NOTSET":
            raise Error(f"pads {flat} and auto_pad={self.auto_pad!r} cannot both be given")
        self.pads: list[tuple[Dim, Dim]] = list(zip(flat, flat[self._rank :], strict=False))

    def per_axis(self, name: str, least: int, each: int = 1) -> list[int]:
        count = each * self._rank
        values = list(self._node.attribute(name, ())) or [least] * count
        if len(values) != count or not all(least <= value < 2**31 for value in values):
            raise Error(f"{name} must be {count} integers from {least} up, not {values}")
        return values

    def shared(self, total: Dim) -> tuple[Dim, Dim]:
        """Padding split between the two ends."""
        half = total // 2
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def attributes(self, x: Value) -> dict[str, Any]:
        totals = map(same_padding, x.shape[2:], self.strides, self.reaches)
        pads = list(map(self.shared, totals)) if self.is_same else self.pads
        return {"strides": self.strides, "dilations": self.dilations, "pads": pads}
