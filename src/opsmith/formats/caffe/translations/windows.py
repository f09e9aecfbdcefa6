"""Convolution and pooling."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import channels_first, channels_last, reshaped
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import FLOAT32, INT64
from opsmith.ops.concat import Concat
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.pad import Pad
from opsmith.ops.pool import ArgMaxPool, AveragePool, MaxPool
from opsmith.ops.reduce import Max, Mean
from opsmith.ops.regions import RoiMaxPool

_MOST_LEVELS = 16


@means("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", inputs=math.inf)
def convolution(node: Source) -> Results:
    """Each bottom gives a top, by the same weights."""
    x, outputs, groups, window = _convolution_sizes(node)
    if node.kind == "ConvolutionDepthwise" and "group" not in node.attributes:
        groups = outputs
    weight = node.weight(0, outputs, x.shape[1] // groups, *window)
    return _convolved(node, Conv(groups=groups), np.moveaxis(weight, 1, -1))


@means("Deconvolution", inputs=math.inf)
def deconvolution(node: Source) -> Results:
    x, outputs, groups, window = _convolution_sizes(node)
    weight = node.weight(0, x.shape[1], outputs // groups, *window)
    weight = np.moveaxis(weight.reshape(groups, -1, *weight.shape[1:]), 1, -1).reshape(outputs, *window, -1)
    return _convolved(node, ConvTranspose(groups=groups), weight)


@means("Pooling")
def pooling(node: Source) -> Results:
    x, method = node.with_axes(0, 3), _method(node)
    strides, pads = _per_axis(node, "stride", 1), _per_axis(node, "pad", 0)
    rounding, rounds_up = node.attribute("round_mode", "CEIL"), node.attribute("ceil_mode", True)
    if rounding not in ("CEIL", "FLOOR"):
        raise UnsupportedError(f"round_mode {rounding}")
    if node.attribute("global_pooling", False):
        if any(pads):
            raise Error("global pooling cannot have padding")
        _per_axis(node, "kernel", 1)
        return _pooled_whole(x, method)
    window = _per_axis(node, "kernel")
    if "round_mode" in node.attributes and not node.file.is_text:
        up, down = (_pooled_shape(x, window, strides, pads, way) for way in (True, False))
        if up != down:
            node.file.doubtful_pools.append(node.layer.name)
    return _pooled(x, method, window, strides, pads, rounds_up and rounding == "CEIL", has_mask=node.output_count > 1)


@means("SPP")
def spatial_pyramid_pooling(node: Source) -> Value:
    x, method, height = node.with_axes(0, 4, 4), _method(node), node.count("pyramid_height")
    if height == 1:
        return _pooled_whole(x, method)
    if height > _MOST_LEVELS:
        raise Error(f"pyramid_height can be {_MOST_LEVELS} at most, not {height}")
    sizes = [size for size in x.shape[2:] if isinstance(size, int)]
    if len(sizes) < 2:
        raise UnsupportedError("a free height or width")
    levels = []
    for bins in (2**level for level in range(height)):
        window = [-(-size // bins) for size in sizes]
        pads = [(taps * bins - size + 1) // 2 for taps, size in zip(window, sizes, strict=True)]
        [y] = _pooled(x, method, window, window, pads, rounds_up=True)
        levels.append(reshaped(y, (y.shape[0], dims.product(y.shape[1:]))))
    return Concat(axis=1)(*levels)


@means("ROIPooling", inputs=2)
def region_pooling(node: Source) -> Value:
    x, given = node.with_axes(0, 4, 4), node.with_axes(1, 2)
    regions = reshaped(given, (given.shape[0], 5))
    pool = RoiMaxPool(shape=(node.count("pooled_h"), node.count("pooled_w")), scale=node.number("spatial_scale", 1))
    return channels_first(pool(channels_last(x), regions[:, 1:], regions[:, 0].astype(INT64)))


def _convolution_sizes(node: Source) -> tuple[Value, int, int, tuple[int, ...]]:
    x, outputs, groups = node.with_axes(0, 3), node.count("num_output"), node.count("group", 1)
    if node.axis(x, 1) != 1:
        raise UnsupportedError("channels on another axis than 1")
    for channels in x.shape[1], outputs:
        conditions.require_equal(channels % groups, 0, f"{channels} channels cannot be split into {groups} groups")
    return x, outputs, groups, _per_axis(node, "kernel")


def _convolved(node: Source, op: Conv | ConvTranspose, weight: np.ndarray) -> list[Value]:
    pads = tuple((pad, pad) for pad in _per_axis(node, "pad", 0))
    op = op.replace(strides=_per_axis(node, "stride", 1), dilations=_per_axis(node, "dilation", 1), pads=pads)
    operands = np.ascontiguousarray(weight), *node.bias(1, len(weight))
    return [channels_first(op(channels_last(node.with_axes(n, 3)), *operands)) for n in range(len(node.inputs))]


def _per_axis(node: Source, stem: str, default: int | None = None) -> tuple[int, ...]:
    """A size that is given once, once for each axis, or as `_h` and `_w`."""
    name, rank = "kernel_size" if stem == "kernel" else stem, node.input(0).rank - 2
    sizes, pair = node.attribute(name, ()), [node.attribute(f"{stem}_{side}", None) for side in "hw"]
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    if pair != [None, None]:
        if sizes or rank != 2 or (None in pair and stem != "pad"):
            raise Error(f"it must have either {name}, or for two axes both {stem}_h and {stem}_w")
        return tuple(size or 0 for size in pair)
    if not sizes and default is None:
        raise Error(f"it has no {name}")
    if len(sizes) not in (0, 1, rank):
        raise Error(f"{name} must be given once or {rank} times, but is {list(sizes)}")
    return sizes if len(sizes) == rank else (sizes or (default,)) * rank


def _method(node: Source) -> str:
    if (method := node.attribute("pool", "MAX")) not in ("MAX", "AVE"):
        raise UnsupportedError(f"pool {method}")
    return method


def _pooled_whole(x: Value, method: str) -> Value:
    return (Max if method == "MAX" else Mean)(axes=tuple(range(2, x.rank)), keepdims=True)(x)


def _pooled_shape(
    x: Value, window: Sequence[int], strides: Sequence[int], pads: Sequence[int], rounds_up: bool
) -> Shape | None:
    """None if it has no result. What it would require of free sizes is forgotten."""
    with conditions.collecting(), suppress(Error):
        return _pooled(x, "MAX", window, strides, pads, rounds_up)[0].shape
    return None


def _pooled(
    x: Value,
    method: str,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    rounds_up: bool,
    has_mask: bool = False,
) -> list[Value]:
    if any(pad >= taps for pad, taps in zip(pads, window, strict=True)):
        raise Error(f"the padding {list(pads)} must be smaller than the window {list(window)}")
    paths: dict[str, Any] = {
        "window": tuple(window),
        "strides": tuple(strides),
        "pads": tuple((pad, pad) for pad in pads),
    }
    x = channels_last(x)
    if method == "AVE":
        results = [(AveragePool(**paths, ceil_mode=rounds_up, count_include_pad=True)(x), 0.0)]
    else:
        results = [(MaxPool(**paths, ceil_mode=rounds_up)(x), float(np.finfo(FLOAT32).min))]
        if has_mask:
            results.append((ArgMaxPool(**paths, ceil_mode=rounds_up)(x).astype(FLOAT32), -1.0))
    # Only with padding does Caffe drop a last window that starts outside. A stride wider than the window can make one.
    extras = [
        dims.ceil_divide(size - taps, stride) + 1 - count if rounds_up and stride > taps and not any(pads) else 0
        for size, taps, stride, count in zip(x.shape[1:], window, strides, results[0][0].shape[1:], strict=False)
    ]
    longer = Pad(pads=((0, 0), *((0, extra) for extra in extras), (0, 0)))
    return [channels_first(longer(y, fill) if any(extra != 0 for extra in extras) else y) for y, fill in results]
