"""Operators that read an image at computed places."""

import math
from fractions import Fraction

import numpy as np

from opsmith.formats.meanings.building import cast, channels_first, channels_last, reshaped, widened
from opsmith.formats.onnx.writing.nodes import result, standard, vector
from opsmith.formats.onnx.writing.spellings.windows import first
from opsmith.formats.spelling import rewrites
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import FLOAT32, INT64
from opsmith.ops.concat import Concat
from opsmith.ops.pad import Pad
from opsmith.ops.regions import RoiAlign, RoiMaxPool
from opsmith.ops.resize import Resize
from opsmith.ops.sample import Sample

_OUTSIDES = {"zeros": "zeros", "edge": "border", "reflect": "reflection", "symmetric": "reflection"}


@rewrites("onnx", Resize)
def resize(op: Resize, x: Value, *placement: Value) -> Value:
    """What runtimes have kernels for. The rest is composed of gathers."""
    scales = op.scales or (1,) * x.rank
    changed = {axis for axis in range(x.rank) if x.shape[axis] != op.shape[axis] or scales[axis] != 1}
    if placement or op.coordinates == "tf_half_pixel_for_nn" or any(x.shape[a] == op.shape[a] for a in changed):
        raise UnsupportedError("samples that ONNX cannot place")
    if not changed:
        return x
    if x.rank > 2 and 1 in changed and changed.isdisjoint((0, x.rank - 1)):
        grows = all(dims.is_nonnegative(op.shape[axis] - x.shape[axis]) for axis in changed)
        if op.mode == "cubic" and not (grows or op.antialias):
            raise UnsupportedError("cubic shrinking")  # ONNX Runtime would cancel the transposes, and then refuse it
        turned = (first(x.type.with_shape(op.shape)).shape, op.scales and (scales[0], scales[-1], *scales[1:-1]))
        return channels_last(op.replace(shape=turned[0], scales=turned[1])(channels_first(x)))
    ranks = {"nearest": (x.rank,), "linear": (2, 3, 4, 5), "cubic": (2, 4)}[op.mode]
    is_wide = op.antialias and op.mode != "nearest"
    if x.rank not in ranks or (op.mode != "nearest" and x.rank > 3 and min(changed) < 2) or (is_wide and x.rank != 4):
        raise UnsupportedError("interpolation along these axes")
    if x.dtype.itemsize > 4 or x.dtype == np.uint32 or 0 in op.shape:
        raise UnsupportedError(f"{x.type}")

    whole = [new // old if old != 0 else 1 for old, new in zip(x.shape, op.shape, strict=True)]
    stated = op.scales or [factor for factor in whole if isinstance(factor, int)]
    operands: list[Value | None]
    if len(stated) == x.rank and tuple(map(_scaled, x.shape, stated)) == op.shape:
        operands = [constant(np.array(stated, FLOAT32))]
    elif op.scales:
        raise UnsupportedError("scales that do not give its sizes")
    else:
        operands = [None, vector(op.shape)]
    return standard(
        "Resize",
        [x, None, *operands],
        result(op, x),
        since=19 * (op.coordinates == "half_pixel_symmetric"),
        mode=op.mode,
        coordinate_transformation_mode=op.coordinates,
        nearest_mode=op.rounding if op.mode == "nearest" else None,
        cubic_coeff_a=op.cubic_coefficient if op.mode == "cubic" else None,
        exclude_outside=1 if op.exclude_outside and (is_wide or op.mode == "cubic") else None,
        antialias=1 if is_wide else None,
    )


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return math.floor(np.float32(size) * np.float32(scale))
    return size * Fraction(scale).numerator // Fraction(scale).denominator


@rewrites("onnx", Sample)
def sample(op: Sample, x: Value, points: Value) -> Value:
    """GridSample takes coordinates from -1 to 1, the last axis first, for two axes or more."""
    y, (batch, *space, channels) = result(op, x, points), x.shape
    corners, count = op.outside == "reflect", dims.product(points.shape[1:-1])
    at = reshaped(widened(points), (batch, count, len(space)))
    if corners:
        grid = 2 * at / cast(vector(dims.maximum(size - 1, 1) for size in space), at.dtype) - 1
    else:
        grid = (2 * at + 1) / cast(vector(space), at.dtype) - 1
    if len(space) == 1:
        grid, space = Pad(pads=((0, 0), (0, 0), (0, 1)))(grid), [*space, 1]
    image = channels_first(reshaped(widened(x), (batch, *space, channels)))
    cells = (count, *[1] * (len(space) - 1))
    found = standard(
        "GridSample",
        [image, reshaped(grid[..., ::-1], (batch, *cells, len(space)))],
        image.type.with_shape((batch, channels, *cells)),
        since=20 * (len(space) > 2),
        mode=op.mode if op.mode == "nearest" else f"bi{op.mode}",
        padding_mode=_OUTSIDES[op.outside],
        align_corners=corners,
    )
    return cast(channels_last(reshaped(found, first(y).shape)), x.dtype)


@rewrites("onnx", RoiAlign)
def roi_align(op: RoiAlign, x: Value, regions: Value, images: Value) -> Value:
    y = standard(
        "RoiAlign",
        [channels_first(x), regions, cast(images, INT64)],
        first(result(op, x, regions, images)),
        output_height=op.shape[0],
        output_width=op.shape[1],
        spatial_scale=op.scale,
        sampling_ratio=op.samples,
        mode="avg" if op.mode == "mean" else "max",
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
    )
    return channels_last(y)


@rewrites("onnx", RoiMaxPool)
def roi_max_pool(op: RoiMaxPool, x: Value, regions: Value, images: Value) -> Value:
    inputs = [channels_first(x), Concat(axis=1)(cast(images, regions.dtype)[:, None], regions)]
    y = first(result(op, x, regions, images))
    return channels_last(standard("MaxRoiPool", inputs, y, pooled_shape=op.shape, spatial_scale=op.scale))
