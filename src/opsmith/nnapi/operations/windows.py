"""Convolution, pooling and resizing. In every form, the width comes before the height."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes, sliding
from opsmith.formats.meanings.building import transposed
from opsmith.formats.meanings.rearranging import nearest_resized
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.nnapi.codes import Version
from opsmith.nnapi.forms import FLOATS, REALS, U8, Use, declare
from opsmith.nnapi.nodes import Source, means, moves
from opsmith.nnapi.operations.products import version_for_scales
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.functions import Sqrt
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.resize import Coordinates, Resize

_SCHEMES = {1: "SAME", 2: "VALID"}
_EXPLICIT = "pad_left pad_right pad_top pad_bottom"
_WEIGHTED = "x:T[4] filter:filter[4] bias:bias[1]"
_LATER = "|1.2 nchw:layout |1.2 dilation_w dilation_h"
_POOLING = "window_w window_h activation:fused |1.2 nchw:layout"


def _padded(first: str, last: str, implicit: str = "padding") -> list[str]:
    return [f"{first} {padding} stride_w stride_h {last}" for padding in (implicit, _EXPLICIT)]


def _scales_along(axis: int) -> Callable[[Use], Version | None]:
    def rule(use: Use) -> Version | None:
        if use.inputs[1].channel_scales and use.inputs[1].channel_dim != axis:
            raise Error(f"the filter's scales must lie along axis {axis}, not {use.inputs[1].channel_dim}")
        return version_for_scales(use)

    return rule


def _by_factors(use: Use) -> Version | None:
    return Version.V1_2 if use.inputs[1].type.dtype.kind == "f" else None


declare("CONV_2D", REALS, *_padded(_WEIGHTED, f"activation:fused {_LATER}"), rule=_scales_along(0))
declare("DEPTHWISE_CONV_2D", REALS, *_padded(_WEIGHTED, f"multiplier activation:fused {_LATER}"), rule=_scales_along(3))
declare("GROUPED_CONV_2D", REALS, *_padded(_WEIGHTED, "groups activation:fused nchw:layout"), rule=_scales_along(0))
declare(
    "TRANSPOSE_CONV_2D",
    REALS,
    *_padded(_WEIGHTED, "activation:fused nchw:layout", "shape:sizes[1] padding"),
    rule=_scales_along(0),
)
declare("AVERAGE_POOL_2D MAX_POOL_2D", REALS, *_padded("x:T[4]", _POOLING))
declare("L2_POOL_2D", FLOATS, *_padded("x:T[4]", _POOLING))
for _name, _layout in ("RESIZE_BILINEAR", "|1.2 nchw:layout?"), ("RESIZE_NEAREST_NEIGHBOR", "nchw:layout?"):
    _options = f"{_layout} |1.3 align_corners:bool? |1.3 half_pixel_centers:bool?"
    _forms = (f"x:T[4] {space} {_options}" for space in ("width height", "scale_w:real scale_h:real"))
    declare(_name, REALS, *_forms, later={U8: Version.V1_2}, rule=_by_factors)


@means("CONV_2D", "GROUPED_CONV_2D")
def conv(node: Source) -> Value:
    x, weight, bias = node.all_inputs()
    return Conv(groups=node.at_least(1, "groups")[0], **_window(node, weight.shape[1:3]))(x, weight, bias)


@means("DEPTHWISE_CONV_2D")
def depthwise_conv(node: Source) -> Value:
    (x, weight, bias), (multiplier,) = node.all_inputs(), node.at_least(1, "multiplier")
    complaint = f"the filter {weight.type} must be [1, height, width, {x.shape[3] * multiplier}]"
    conditions.require_equal(weight.shape[0], 1, complaint)
    conditions.require_equal(weight.shape[3], x.shape[3] * multiplier, complaint)
    op = Conv(groups=_fixed(weight.shape[3]) // multiplier, **_window(node, weight.shape[1:3]))
    return op(x, transposed(weight, (3, 1, 2, 0)), bias)


@means("TRANSPOSE_CONV_2D")
def transpose_conv(node: Source) -> Value:
    """A pad at the end may be negative, which lengthens the output."""
    x, weight, bias = map(node.input, range(3))
    strides, taps = _steps(node, "stride"), weight.shape[1:3]
    if node.optional(3) is None:
        befores = node.at_least(0, "pad_top", "pad_left")
        pads = list(zip(befores, map(node.attribute, ("pad_bottom", "pad_right")), strict=True))
    else:
        if len(shape := shapes.integers(node.input(3), "the output's shape")) != 4:
            raise Error(f"the output's shape must have 4 sizes, not {shape}")
        space, is_same, pads = shape[2:] if node.is_nchw else shape[1:3], _scheme(node) == "SAME", []
        for own, size, stride, reach in zip(x.shape[1:3], space, strides, map(_fixed, taps), strict=True):
            total = (math.ceil(size / stride) - 1) * stride + reach - size if is_same else 0
            complaint = f"the output's shape cannot be {shape}: its strides and padding do not make {size} from {own}"
            conditions.require_equal((own - 1) * stride + reach - total, size, complaint)
            pads.append((max(total, 0) // 2, total - max(total, 0) // 2))
    cut, added = tuple((before, max(after, 0)) for before, after in pads), tuple(max(-after, 0) for _, after in pads)
    return ConvTranspose(strides=strides, pads=cut, output_padding=added)(x, weight, bias)


@means("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: Source) -> Value:
    x, taps = node.input(0), _steps(node, "window")
    for side, reach in zip(("top", "left", "bottom", "right"), taps * 2, strict=True):
        if (pad := node.attribute(f"pad_{side}", 0)) >= reach:  # or a window would hold nothing
            raise Error(f"pad_{side} must be less than the window's {reach}, not {pad}")
    op = (MaxPool if node.kind == "MAX_POOL_2D" else AveragePool)(window=taps, **_window(node, taps))
    return Sqrt()(op(x * x)) if node.kind == "L2_POOL_2D" else op(x)


@means("RESIZE_BILINEAR")
def resize_bilinear(node: Source) -> Value:
    x, (corners, centres) = node.input(0), _alignment(node)
    coordinates: Coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    return Resize(shape=(x.shape[0], *_space(node), x.shape[3]), mode="linear", coordinates=coordinates)(x)


@moves("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(node: Source) -> Value:
    node.require_kept_quantization(0)
    corners, centres = _alignment(node)
    return nearest_resized(node.input(0), _space(node), corners=corners, centres=centres)


def _window(node: Source, taps: Sequence[Dim]) -> dict[str, Any]:
    strides, dilations = _steps(node, "stride"), _steps(node, "dilation")
    if "padding" in node.attributes:
        reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
        pads = sliding.pads_of(_scheme(node), node.input(0).shape[1:3], strides, reaches)
    else:
        top, bottom, left, right = node.at_least(0, "pad_top", "pad_bottom", "pad_left", "pad_right")
        pads = (top, bottom), (left, right)
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _steps(node: Source, name: str) -> tuple[int, ...]:
    """Down, then across."""
    if max(steps := node.at_least(1, f"{name}_h", f"{name}_w")) > sliding.LONGEST_STEP:
        raise UnsupportedError(f"a {name} of {max(steps)} is not supported: the most is {sliding.LONGEST_STEP}")
    return steps


def _scheme(node: Source) -> str:
    if (code := node.attribute("padding")) not in _SCHEMES:
        raise Error(f"the padding scheme must be 1 (SAME) or 2 (VALID), not {code}")
    return _SCHEMES[code]


def _alignment(node: Source) -> tuple[bool, bool]:
    corners, centres = node.attribute("align_corners", False), node.attribute("half_pixel_centers", False)
    if corners and centres:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    return corners, centres


def _space(node: Source) -> Sequence[int]:
    if "width" in node.attributes:
        return node.at_least(1, "height", "width")
    factors, old = [node.finite("scale_h"), node.finite("scale_w")], list(map(_fixed, node.input(0).shape[1:3]))
    with np.errstate(over="ignore"):
        space = np.floor(np.array(old, np.float32) * np.array(factors, np.float32))
    if not ((space >= 1) & (space < 2**31)).all():
        raise Error(f"an image of {old} cannot be scaled by {factors}")
    return [int(size) for size in space]


def _fixed(size: Dim) -> int:
    if not isinstance(size, int):
        raise UnsupportedError("a filter's or an image's size is computed while the model runs, which is not supported")
    return size
