"""Resizing and cropping images."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, required, reshaped
from opsmith.formats.meanings.operands import image_size
from opsmith.formats.meanings.rearranging import nearest_resized
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Floor
from opsmith.ops.logic import Where
from opsmith.ops.reduce import Min
from opsmith.ops.resize import Coordinates, Resize
from opsmith.ops.sample import Sample
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand


@translates("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
def resize(node: Source) -> Value:
    x, space = node.ranked(0, 4), image_size(node, 1)
    corners, centres = node.flag("align_corners"), node.flag("half_pixel_centers")
    if corners and centres:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    if node.kind == "ResizeNearestNeighbor":
        return nearest_resized(x, space, corners=corners, centres=centres)
    coordinates: Coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    op = Resize(shape=(x.shape[0], *space, x.shape[3]), mode="linear", coordinates=coordinates)
    if node.kind == "ResizeBicubic":  # half-pixel centres came with another filter
        op = op.replace(mode="cubic", cubic_coefficient=-0.5 if centres else -0.75, exclude_outside=centres)
    return op(cast(x, FLOAT32))


@translates("CropAndResize")
def crop_and_resize(node: Source) -> Value:
    """A box is (top, left, bottom, right), where 0 and 1 are the centres of the first and the last cell."""
    x, images, space = cast(node.ranked(0, 4), FLOAT32), node.ranked(2, 1), image_size(node, 3)
    count, method = images.shape[0], node.setting("method", str, "bilinear")
    boxes = reshaped(node.ranked(1, 2), (count, 4))
    if method not in ("bilinear", "nearest"):
        raise UnsupportedError(f"method {method}")
    x = required(x, shapes.size(Min()((images >= 0) & (images < x.shape[0]))), "a box is in no image of the batch")
    rows, columns = (_samples(boxes[:, n : n + 1], boxes[:, n + 2 : n + 3], x.shape[n + 1], space[n]) for n in range(2))
    places = [rows[:, :, None, None], columns[:, None, :, None]]
    inside = [(at >= 0) & (at <= size - 1) for at, size in zip(places, x.shape[1:3], strict=True)]
    if method == "nearest":
        places = [Floor()(at + 0.5) for at in places]
    if x.shape[0] != 1:  # the batch becomes an axis of space
        x, places = x[None], [cast(images, FLOAT32)[:, None, None, None], *places]
    points = Concat(axis=3)(*(Expand(shape=(count, *space, 1))(at) for at in places))
    y = Sample(mode="nearest" if method == "nearest" else "linear", outside="edge")(x, points[None])
    fill = np.float32(node.setting("extrapolation_value", float, 0.0))
    return Where()(inside[0] & inside[1], reshaped(y, y.shape[1:]), fill)


def _samples(start: Value, end: Value, size: Dim, count: Dim) -> Value:
    """In TensorFlow's own order, since rounding decides whether the last one is still inside."""
    last = cast(as_scalar(size - 1), FLOAT32)
    spread = start * last + cast(Arange(length=count)(), FLOAT32) * ((end - start) * last / dims.maximum(count - 1, 1))
    return Where()(as_scalar(count) > 1, spread, (start + end) * 0.5 * last)
