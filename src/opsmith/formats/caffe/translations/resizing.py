"""Resizing, which only forks have."""

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import channels_first, channels_last
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.resize import Resize


@means("Upsample")
def upsample(node: Source) -> Value:
    """By the nearest neighbour, as in ports of YOLO. Forks differ on the default scale."""
    x, scale = channels_last(node.with_axes(0, 4, 4)), node.attribute("scale", None)
    if scale is None or scale < 1 or not scale.is_integer():
        raise UnsupportedError("no scale, or one that is not a whole number")
    batch, height, width, channels = x.shape
    shape = batch, height * int(scale), width * int(scale), channels
    return channels_first(Resize(shape=shape, coordinates="asymmetric", rounding="floor")(x))


@means("Interp", inputs=2)
def interp(node: Source) -> Value:
    """Bilinear with aligned corners, as in DeepLab and PSPNet."""
    x = channels_last(node.with_axes(0, 4, 4))
    before, after = node.attribute("pad_beg", 0), node.attribute("pad_end", 0)
    if max(before, after) > 0:
        raise Error("pad_beg and pad_end can only crop, so they cannot be above 0")
    if before or after:
        x = x[:, -before : after or None, -before : after or None]
    if node.optional(1) is not None:
        space = list(node.with_axes(1, 4, 4).shape[2:])
    elif node.attributes.keys() & {"zoom_factor", "shrink_factor"}:
        zoom, shrink = node.count("zoom_factor", 1), node.count("shrink_factor", 1)
        space = [(size - 1) // shrink * zoom + 1 for size in x.shape[1:3]]
    else:
        space = [node.count("height"), node.count("width")]
    return channels_first(Resize(shape=(x.shape[0], *space, x.shape[3]), mode="linear", coordinates="align_corners")(x))
