"""Resizing images."""

from opsmith.formats.meanings.operands import image_size
from opsmith.formats.meanings.rearranging import nearest_resized
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.resize import Coordinates, Resize


@computes("RESIZE_BILINEAR")
def resize_bilinear(node: Source) -> Value:
    x, corners, centres = node.ranked(0, 4), node.attribute("align_corners"), node.attribute("half_pixel_centers")
    if corners and centres:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    coordinates: Coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    op = Resize(shape=(x.shape[0], *image_size(node, 1), x.shape[3]), mode="linear", coordinates=coordinates)
    return node.computed(op, reinterpreted(x, node.result.label))


@moves("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(node: Source) -> Value:
    x, corners, centres = node.ranked(0, 4), node.attribute("align_corners"), node.attribute("half_pixel_centers")
    return nearest_resized(x, image_size(node, 1), corners=corners, centres=centres)
