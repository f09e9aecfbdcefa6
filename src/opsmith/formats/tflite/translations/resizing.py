"""Resizing images."""

from opsmith.formats import shapes
from opsmith.formats.building import as_scalar, cast
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, INT64
from opsmith.ops.functions import Floor
from opsmith.ops.gather import Resample
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.resize import Coordinates, Resize
from opsmith.ops.sizes import Arange


@computes("RESIZE_BILINEAR")
def resize_bilinear(node: Source) -> Value:
    x, corners, centres = node.ranked(0, 4), node.attribute("align_corners"), node.attribute("half_pixel_centers")
    if corners and centres:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    coordinates: Coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    op = Resize(shape=(x.shape[0], *_space(node), x.shape[3]), mode="linear", coordinates=coordinates)
    return node.computed(op, reinterpreted(x, node.result.label))


@moves("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(node: Source) -> Value:
    """The positions are worked out in LiteRT's own order, since float32's rounding decides the ties."""
    x, corners, centres = node.ranked(0, 4), node.attribute("align_corners"), node.attribute("half_pixel_centers")
    tables = []
    for old, new in zip(x.shape[1:3], _space(node), strict=True):
        ends = dims.minimum(new - 1, 1) if corners else 0
        scale = cast(as_scalar(old - ends), FLOAT32) / cast(as_scalar(new - ends), FLOAT32)
        sources = (cast(Arange(length=new)(), FLOAT32) + 0.5 * centres) * scale
        tables.append(cast(Floor()(sources + 0.5 * corners), INT64)[None])
    return Resample(axes=(1, 2))(x, *tables)


def _space(node: Source) -> list[Dim]:
    space = shapes.sizes(node.input(1), "a size")
    if len(space) != 2:
        raise Error(f"the size must be a height and a width, not {dims.show(space)}")
    for size in (*space, *node.input(0).shape[1:3]):
        conditions.require_at_least(size, 1, "an image cannot be empty")
    return space
