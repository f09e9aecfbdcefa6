"""Spellings of pooling and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.armnn.schema import SIDES
from opsmith.formats.armnn.writing import movement
from opsmith.formats.armnn.writing.elementwise import combined
from opsmith.formats.armnn.writing.layers import Layers, sizes, spells
from opsmith.formats.meanings.rearranging import nearest_resized
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.ops.arithmetic import Add, Mul
from opsmith.ops.gather import Resample
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.quantized.node import evaluated
from opsmith.ops.resize import Resize
from opsmith.ops.windows import Axis

# Arm NN's ways to place samples: `align_corners` and `half_pixel_centers`.
_PLACINGS = {"asymmetric": (False, False), "half_pixel": (False, True), "align_corners": (True, False)}
_IMAGES = {"NHWC": (1, 2), "NCHW": (2, 3)}


def planar(shape: Shape) -> Shape:
    """A line of cells, as an image of one row."""
    return (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape


def path_fields(axes: Sequence[Axis], *, has_dilations: bool = True, has_window: bool = False) -> dict[str, Any]:
    axes = [Axis(1, 1, 1, 1, 0, 0), *axes] if len(axes) == 1 else axes
    fields: dict[str, Any] = {"layout": "NHWC" if len(axes) == 2 else "NDHWC"}
    for name, axis in zip("zyx"[-len(axes) :], axes, strict=True):
        fields |= {SIDES[name][0]: axis.before, SIDES[name][1]: axis.after, f"stride_{name}": axis.stride}
        fields |= {f"dilation_{name}": axis.dilation} if has_dilations else {}
        fields |= {f"window_{name}": axis.taps} if has_window else {}
    return fields


@spells(MaxPool, AveragePool, takes="quantized")
def pool(layers: Layers, op: MaxPool | AveragePool, y: TensorType, x: Value) -> Value:
    axes = op.window_axes(x.shape, op.window)
    layers.require_alike(x.type, y)
    if len(axes) > 2:
        layers.require_new("three axes")
    if len(axes) > 3 or any(axis.dilation > 1 for axis in axes):
        raise UnsupportedError("dilation, or more than three axes")
    if any(max(dims.typical(axis.before), dims.typical(axis.after)) >= axis.taps for axis in axes):
        raise UnsupportedError("a window that covers only padding")
    if any(axis.before + axis.size + axis.after < axis.taps for axis in axes):  # type: ignore[operator]
        raise UnsupportedError("a window that is larger than its input")
    result = layers.add(
        "Pooling3d" if len(axes) == 3 else "Pooling2d",
        [layers.reshaped(x, planar(x.shape))],
        y.with_shape(planar(y.shape)),
        function="Max" if isinstance(op, MaxPool) else "Average",
        rounding="Ceiling" if op.ceil_mode else "Floor",
        padding="IgnoreValue" if isinstance(op, AveragePool) and op.count_include_pad else "Exclude",
        **path_fields(axes, has_dilations=False, has_window=True),
    )
    return layers.reshaped(result, y.shape)


@spells(Resize, takes="quantized")
def resize(layers: Layers, op: Resize, y: TensorType, x: Value, *placing: Value) -> Value:
    """What the layer cannot do is composed of `Resample`."""
    layers.require_alike(x.type, y)
    old, new = sizes(x), sizes(y)
    scales = op.scales or [after / before for before, after in zip(old, new, strict=True)]
    axes = tuple(axis for axis in range(x.rank) if old[axis] != new[axis] or scales[axis] != 1)
    if placing or op.antialias or op.mode == "cubic":
        raise UnsupportedError("")
    if op.mode == "nearest":
        lines = (op.replace(shape=(new[axis],), scales=op.scales[axis : axis + 1]) for axis in axes)
        picks = {axis: line.reference(np.arange(old[axis])) for axis, line in zip(axes, lines, strict=True)}
        return layers.converted(_picked(layers, x, picks), y)
    is_halved = op.coordinates == "pytorch_half_pixel" and all(new[axis] > 1 for axis in axes)
    coordinates = "half_pixel" if is_halved else op.coordinates
    is_exact = all(scales[axis] * old[axis] == new[axis] for axis in axes) or not op.scales
    if coordinates not in _PLACINGS or not is_exact or not (layout := _layout(x, axes)):
        raise UnsupportedError("")
    return _resized(layers, x, y, layout, "Bilinear", *_PLACINGS[coordinates])


@spells(Resample, takes="anything")
def resample(layers: Layers, op: Resample, y: TensorType, x: Value, *tables: Value) -> Value:
    if any(table.data is None for table in tables):
        raise UnsupportedError("positions that are not constants")
    axes, arrays = [x.type.axis(axis) for axis in op.axes], [np.asarray(table.data) for table in tables]
    positions = {axis: array.clip(0, sizes(x)[axis] - 1) for axis, array in zip(axes, arrays, strict=False)}
    if len(arrays) == len(axes):
        return layers.converted(_picked(layers, x, {axis: taps[0] for axis, taps in positions.items()}), y)
    for (axis, taps), weights in zip(positions.items(), arrays[len(axes) :], strict=True):
        shape = replaced((1,) * x.rank, axis, -1)
        x, *terms = (
            combined(layers, Mul, movement.taken(layers, x, constant(row), axis), constant(shares.reshape(shape)))
            for row, shares in list(zip(taps, weights, strict=True))
        )
        for term in terms:
            x = combined(layers, Add, x, term)
    return x


def _picked(layers: Layers, x: Value, picks: dict[int, Array]) -> Value:
    """The entries at these positions along each axis: by one Resize, if that picks the very same."""
    if picks and (layout := _layout(x, tuple(picks))) and (x.type.quantization or x.dtype.kind == "f"):
        wanted = {axis: picks.get(axis, np.arange(sizes(x)[axis])) for axis in _IMAGES[layout]}
        y = x.type.with_shape(len(wanted[axis]) if axis in wanted else size for axis, size in enumerate(x.shape))
        for placing in _PLACINGS.values():
            if all(np.array_equal(own, _nearest(sizes(x)[axis], len(own), *placing)) for axis, own in wanted.items()):
                return _resized(layers, x, y, layout, "NearestNeighbor", *placing)
    for axis, own in picks.items():
        x = movement.taken(layers, x, constant(own), axis)
    return x


def _nearest(old: int, new: int, corners: bool, centres: bool) -> Array:
    line = np.arange(old, dtype=FLOAT32).reshape(1, 1, old, 1)
    return evaluated(lambda x: nearest_resized(x, (1, new), corners=corners, centres=centres), line).ravel()


def _layout(x: Value, axes: Sequence[int]) -> str | None:
    """That in which these are spatial axes of an image."""
    return next((layout for layout, space in _IMAGES.items() if x.rank == 4 and {*axes} <= {*space}), None)


def _resized(layers: Layers, x: Value, y: TensorType, layout: str, method: str, corners: bool, centres: bool) -> Value:
    height, width = (y.shape[axis] for axis in _IMAGES[layout])
    placing = {"align_corners": corners, "half_pixel_centers": centres}
    return layers.add("Resize", [x], y, height=height, width=width, method=method, layout=layout, **placing)
