"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats import shapes
from opsmith.formats.building import same_padding, transposed
from opsmith.formats.indexing import sliced
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.nodes import Source, computes, means
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.functions import Sqrt
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.quantized import reinterpreted

_LONGEST_STEP = 2**15


@computes("CONV_2D", "CONV_3D")
def conv(node: Source) -> Value:
    axes = "hw" if node.kind == "CONV_2D" else "dhw"
    x, weight = node.ranked(0, len(axes) + 2), _weight(node, len(axes) + 2)
    weight = weight if node.kind == "CONV_2D" else transposed(weight, (4, 0, 1, 2, 3))
    groups = dims.typical(x.shape[-1] // weight.shape[-1]) if isinstance(x.shape[-1], int) else 1
    op = Conv(groups=max(groups, 1), **_window(node, x, axes, weight.shape[1:-1]))
    return _convolved(node, op, x, weight, 2, asymmetric=groups > 1 or hybrid.has_many_scales(weight))


@computes("DEPTHWISE_CONV_2D")
def depthwise_conv(node: Source) -> Value:
    x, weight = node.ranked(0, 4), _weight(node, 4)
    if weight.shape[0] != 1:
        raise Error(f"the weight's first size must be 1, but it is {weight.type}")
    groups = x.shape[3] if isinstance(x.shape[3], int) else dims.typical(weight.shape[3])
    op = Conv(groups=groups, **_window(node, x, "hw", weight.shape[1:-1]))
    return _convolved(node, op, x, transposed(weight, (3, 1, 2, 0)), 2, asymmetric=True)


@computes("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(node: Source) -> Value:
    axes = "hw" if node.kind == "TRANSPOSE_CONV" else "dhw"
    x, weight = node.ranked(2, len(axes) + 2), _weight(node, len(axes) + 2)
    weight = weight if node.kind == "TRANSPOSE_CONV" else transposed(weight, (3, 0, 1, 2, 4))
    shape = shapes.sizes(node.input(0), "the output's shape")
    complaint = f"the output's shape, {dims.show(shape)}, does not fit the input {x.type} and the weight {weight.type}"
    if len(shape) != x.rank:
        raise Error(complaint)
    conditions.require_equal(shape[0], x.shape[0], complaint)
    conditions.require_equal(shape[-1], weight.shape[0], complaint)

    # It undoes the convolution that would take such an output to the input.
    forward = Conv(**_window(node, shape, axes, weight.shape[1:-1]))
    pads, extras, cuts = list[tuple[Dim, Dim]](), [], {}
    for number, axis in enumerate(forward.window_axes(tuple(shape), weight.shape[1:-1]), 1):
        conditions.require_equal(axis.count(), x.shape[number], complaint)
        surplus = (x.shape[number] - 1) * axis.stride + axis.reach - axis.before - axis.size
        if isinstance(surplus, int) and isinstance(axis.before, int):
            pads.append((axis.before, max(surplus, 0)))
            extras.append(max(-surplus, 0))
        else:
            pads.append((0, 0))
            extras.append(max(axis.stride - axis.reach, 0) if node.attribute("padding") == "SAME" else axis.stride - 1)
            cuts[number] = axis
    op = ConvTranspose(
        strides=forward.strides, dilations=forward.dilations, pads=tuple(pads), output_padding=tuple(extras)
    )
    y = _convolved(node, op, x, weight, 3, asymmetric=True)
    for number, axis in cuts.items():
        y = sliced(y, number, axis.before, axis.before + axis.size)
    return y


@computes("AVERAGE_POOL_2D")
def average_pool(node: Source) -> Value:
    return node.computed(AveragePool(**_pool(node)), reinterpreted(node.input(0), node.result.label))


@computes("MAX_POOL_2D")
def max_pool(node: Source) -> Value:
    return node.computed(MaxPool(**_pool(node)), reinterpreted(node.input(0), node.result.label))


@means("L2_POOL_2D")
def l2_pool(node: Source) -> Value:
    x = node.input(0)
    return node.activated(Sqrt()(AveragePool(**_pool(node))(x * x)))


@means("AveragePool3D", "MaxPool3D")
def pool_3d(node: Source) -> Value:
    x, sizes, steps = node.ranked(0, 5), node.attribute("ksize"), node.attribute("strides")
    if (layout := node.attribute("data_format", "NDHWC")) != "NDHWC":
        raise UnsupportedError(f"data_format={layout!r}")
    for name, given in ("ksize", sizes), ("strides", steps):
        is_list = isinstance(given, tuple) and all(isinstance(size, int) and size > 0 for size in given)
        if not (is_list and len(given) == 5 and given[0] == given[4] == 1):
            raise Error(f"{name} must be three positive integers between two 1s, not {given}")
    pads = _pads(node.attribute("padding"), x.shape[1:4], steps[1:4], sizes[1:4])
    return (MaxPool if node.kind == "MaxPool3D" else AveragePool)(window=sizes[1:4], strides=steps[1:4], pads=pads)(x)


def _convolved(
    node: Source, op: Conv | ConvTranspose, x: Value, weight: Value, bias_position: int, *, asymmetric: bool
) -> Value:
    bias = node.bias(bias_position, x, weight)
    if hybrid.applies(x, weight):
        return node.activated(sum(bias, hybrid.convolved(op, x, weight, asymmetric=asymmetric)))
    return node.computed(op, x, weight, *bias)


def _weight(node: Source, rank: int) -> Value:
    weight = node.ranked(1, rank)
    if not all(isinstance(size, int) and size for size in weight.shape):
        raise Error(f"the weight must have constant sizes above zero, but is {weight.type}")
    return weight


def _pool(node: Source) -> dict[str, Any]:
    taps = [node.attribute(f"window_{axis}") for axis in "hw"]
    if min(taps) < 1:
        raise Error(f"the window must have sizes above zero, not {taps}")
    return {"window": tuple(taps), **_window(node, node.ranked(0, 4), "hw", taps)}


def _window(node: Source, x: Value | Sequence[Dim], axes: str, taps: Sequence[Dim]) -> dict[str, Any]:
    strides, dilations = ([node.attribute(f"{name}_{axis}", 1) for axis in axes] for name in ("stride", "dilation"))
    if not all(0 < step <= _LONGEST_STEP for step in (*strides, *dilations)):
        raise Error(f"strides {strides} and dilations {dilations} must be from 1 to {_LONGEST_STEP}")
    reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    space = (x.shape if isinstance(x, Value) else x)[1:-1]
    return {
        "strides": strides,
        "dilations": dilations,
        "pads": _pads(node.attribute("padding"), space, strides, reaches),
    }


def _pads(
    padding: str, space: Sequence[Dim], strides: Sequence[int], reaches: Sequence[Dim]
) -> tuple[tuple[Dim, Dim], ...]:
    if padding not in ("SAME", "VALID"):
        raise UnsupportedError(f"padding {padding}")
    totals = map(same_padding, space, strides, reaches) if padding == "SAME" else [0] * len(space)
    return tuple((total // 2, total - total // 2) for total in totals)
