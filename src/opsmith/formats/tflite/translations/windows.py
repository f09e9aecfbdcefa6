"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats.meanings import sliding
from opsmith.formats.meanings.building import transposed
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.nodes import Source, computes, means
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.functions import Sqrt
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.quantized import reinterpreted


@computes("CONV_2D", "CONV_3D")
def conv(node: Source) -> Value:
    axes = "hw" if node.kind == "CONV_2D" else "dhw"
    x, weight = node.ranked(0, len(axes) + 2), sliding.weight_of(node, len(axes) + 2)
    weight = weight if node.kind == "CONV_2D" else transposed(weight, (4, 0, 1, 2, 3))
    groups = dims.typical(x.shape[-1] // weight.shape[-1]) if isinstance(x.shape[-1], int) else 1
    op = Conv(groups=max(groups, 1), **_window(node, x, axes, weight.shape[1:-1]))
    return _convolved(node, op, x, weight, 2, asymmetric=groups > 1 or hybrid.has_many_scales(weight))


@computes("DEPTHWISE_CONV_2D")
def depthwise_conv(node: Source) -> Value:
    x, weight = node.ranked(0, 4), sliding.weight_of(node, 4)
    if weight.shape[0] != 1:
        raise Error(f"the weight's first size must be 1, but it is {weight.type}")
    groups = x.shape[3] if isinstance(x.shape[3], int) else dims.typical(weight.shape[3])
    op = Conv(groups=groups, **_window(node, x, "hw", weight.shape[1:-1]))
    return _convolved(node, op, x, transposed(weight, (3, 1, 2, 0)), 2, asymmetric=True)


@computes("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(node: Source) -> Value:
    axes = "hw" if node.kind == "TRANSPOSE_CONV" else "dhw"
    x, weight = node.ranked(2, len(axes) + 2), sliding.weight_of(node, len(axes) + 2)
    weight = weight if node.kind == "TRANSPOSE_CONV" else transposed(weight, (3, 0, 1, 2, 4))
    shape = sliding.output_shape(node.input(0), x, weight)
    forward = Conv(**_window(node, shape, axes, weight.shape[1:-1]))
    return sliding.undone(forward, shape, x, weight, lambda op: _convolved(node, op, x, weight, 3, asymmetric=True))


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
    pads = sliding.pads_of(node.attribute("padding"), x.shape[1:4], steps[1:4], sizes[1:4])
    return (MaxPool if node.kind == "MaxPool3D" else AveragePool)(window=sizes[1:4], strides=steps[1:4], pads=pads)(x)


def _convolved(
    node: Source, op: Conv | ConvTranspose, x: Value, weight: Value, bias_position: int, *, asymmetric: bool
) -> Value:
    bias = node.bias(bias_position, x, weight)
    if hybrid.applies(x, weight):
        return node.activated(sum(bias, hybrid.convolved(op, x, weight, asymmetric=asymmetric)))
    return node.computed(op, x, weight, *bias)


def _pool(node: Source) -> dict[str, Any]:
    taps = [node.attribute(f"window_{axis}") for axis in "hw"]
    if min(taps) < 1:
        raise Error(f"the window must have sizes above zero, not {taps}")
    return {"window": tuple(taps), **_window(node, node.ranked(0, 4), "hw", taps)}


def _window(node: Source, x: Value | Sequence[Dim], axes: str, taps: Sequence[Dim]) -> dict[str, Any]:
    strides, dilations = ([node.attribute(f"{name}_{axis}", 1) for axis in axes] for name in ("stride", "dilation"))
    sliding.check_steps(strides, dilations)
    reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    space = (x.shape if isinstance(x, Value) else x)[1:-1]
    return {
        "strides": strides,
        "dilations": dilations,
        "pads": sliding.pads_of(node.attribute("padding"), space, strides, reaches),
    }
