"""Convolution, pooling and resizing."""

from typing import Any

from opsmith.formats.armnn.nodes import Source, means
from opsmith.formats.armnn.schema import SIDES
from opsmith.formats.armnn.translations.products import bias_of, weight_of
from opsmith.formats.meanings import sliding
from opsmith.formats.meanings.building import channels_last, reshaped, transposed
from opsmith.formats.meanings.indexing import positions, sliced
from opsmith.formats.meanings.rearranging import nearest_resized
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.functions import Sqrt
from opsmith.ops.logic import Where
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.resize import Coordinates, Resize
from opsmith.ops.sizes import scalar_size


@means("Convolution2d", "TransposeConvolution2d")
def conv(node: Source) -> Value:
    weight = weight_of(node, 4, lambda stored: channels_last(stored) if node.is_channels_first else stored)
    op = (Conv if node.kind == "Convolution2d" else ConvTranspose)(**_window(node, "yx"))
    return node.laid_out(op(node.image(), node.like_input(weight), *bias_of(node, weight)))


@means("Convolution3d")
def conv_3d(node: Source) -> Value:
    weight = weight_of(node, 5, lambda stored: transposed(stored, (4, 0, 1, 2, 3)))
    return node.laid_out(Conv(**_window(node, "zyx"))(node.image(5), node.like_input(weight), *bias_of(node, weight)))


@means("DepthwiseConvolution2d")
def depthwise_conv(node: Source) -> Value:
    def arranged(stored: Value) -> Value:
        if node.has_old_depthwise_weights:  # (multiplier, inputs, height, width)
            return reshaped(transposed(stored, (1, 0, 2, 3)), (-1, *stored.shape[2:], 1))
        if stored.shape[0] != 1:
            raise Error(f"the weight's first size must be 1, but it is {stored.type}")
        return transposed(stored, (3, 1, 2, 0))

    x, weight = node.image(), weight_of(node, 4, arranged)
    groups = x.shape[3] if isinstance(x.shape[3], int) else dims.typical(weight.shape[0])
    return node.laid_out(Conv(groups=groups, **_window(node, "yx"))(x, node.like_input(weight), *bias_of(node, weight)))


@means("Pooling2d", "Pooling3d")
def pool(node: Source) -> Value:
    axes, settings = "yx" if node.kind == "Pooling2d" else "zyx", node.settings
    x, window = node.image(len(axes) + 2), tuple(node.attribute(f"window_{axis}") for axis in axes)
    is_global = not any(node.attribute(f"stride_{axis}") for axis in axes)
    fields: dict[str, Any] = _window(node, axes, least_stride=int(is_global)) | {
        "window": window,
        "ceil_mode": settings.rounding == "Ceiling",
    }
    if settings.function == "Max":
        op: MaxPool | AveragePool = MaxPool(**fields)
    else:
        op = AveragePool(count_include_pad=settings.padding == "IgnoreValue", **fields)
    y: Value = Sqrt()(op(x * x)) if settings.function == "L2" else op(x)
    for number, axis in enumerate(op.window_axes(x.shape, window), 1):
        if is_global:
            y = sliced(y, number, 0, 1)
        elif max(dims.typical(axis.before), dims.typical(axis.after)) >= axis.taps:
            # A window that covers only padding gives 0, and a last one that starts past the input is dropped.
            count, within = y.shape[number], dims.ceil_divide(axis.before + axis.size, axis.stride)
            y = y if op.ceil_mode else sliced(y, number, 0, dims.minimum(count, dims.maximum(within, count - 1)))
            starts = positions(y, number) * axis.stride - scalar_size(axis.before)
            y = Where()((starts > -axis.taps) & (starts < scalar_size(axis.size)), y, 0)
    return node.laid_out(y)


def _window(node: Source, axes: str, *, least_stride: int = 0) -> dict[str, Any]:
    strides = [max(node.attribute(f"stride_{axis}"), least_stride) for axis in axes]
    dilations = [node.attribute(f"dilation_{axis}", 1) for axis in axes]
    sliding.check_steps(strides, dilations)
    pads = [tuple(map(node.attribute, SIDES[axis])) for axis in axes]
    return {"strides": strides, "dilations": dilations, "pads": pads}


@means("Resize", "ResizeBilinear")
def resize(node: Source) -> Value:
    x, settings = node.image(), node.settings
    space, corners, centres = (settings.height, settings.width), settings.align_corners, settings.half_pixel_centers
    if corners and centres:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    for size in (*space, *x.shape[1:3]):
        conditions.require_at_least(size, 1, "an image cannot be empty")
    if getattr(settings, "method", "Bilinear") == "Bilinear":
        coordinates: Coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
        return node.laid_out(Resize(shape=(x.shape[0], *space, x.shape[3]), mode="linear", coordinates=coordinates)(x))
    given = node.given[0]
    stored = reinterpreted(given, None)
    y = nearest_resized(
        channels_last(stored) if node.is_channels_first else stored, space, corners=corners, centres=centres
    )
    return reinterpreted(node.laid_out(y), given.type.quantization)
