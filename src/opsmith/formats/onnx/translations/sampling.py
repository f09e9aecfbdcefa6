"""Operators that read or write an image at computed places."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, channels_first, channels_last, reshaped, transposed, widened
from opsmith.formats.meanings.indexing import positions
from opsmith.formats.onnx.operands import choice, with_rank
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import INT64
from opsmith.ops.concat import Concat
from opsmith.ops.conv import Conv
from opsmith.ops.overlap_add import OverlapAdd
from opsmith.ops.regions import RoiAlign, RoiMaxPool
from opsmith.ops.sample import Sample
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.views import Expand


@translates("onnx", "GridSample")
def grid_sample(node: SourceNode) -> Value:
    x = with_rank(node, 0, 3)
    grid, corners = widened(with_rank(node, 1, x.rank, x.rank)), node.attribute("align_corners", 0)
    mode: Any = choice(node, "mode", ("linear", "nearest", "cubic", "bilinear", "bicubic")).removeprefix("bi")
    outsides: Any = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if corners else "symmetric"}
    op = Sample(mode=mode, outside=outsides[choice(node, "padding_mode", outsides)])
    flat = reshaped(grid, (grid.shape[0], dims.product(grid.shape[1:-1]), x.rank - 2))
    coordinates = []
    for axis, cells in enumerate(x.shape[2:]):
        at, size = flat[..., -1 - axis] + 1, cast(scalar_size(cells), grid.dtype)
        coordinates.append(at / 2 * (size - 1) if corners else (at * size - 1) / 2)
    y = op(cast(channels_last(x), grid.dtype), _stacked(coordinates))
    return cast(channels_first(reshaped(y, (*grid.shape[:-1], x.shape[1]))), x.dtype)


@translates("onnx", "AffineGrid")
def affine_grid(node: SourceNode) -> Value:
    """Not by the specification's function, whose ranks depend on the values in `size`."""
    theta, size = with_rank(node, 0, 3, 3), shapes.sizes(node.input(1), "size")
    rank, corners = len(size) - 2, node.attribute("align_corners", 0)
    if rank not in (2, 3):
        raise Error(f"size must be 4 or 5 integers, not {len(size)}")
    matrix = reshaped(widened(_required(theta, (size[0], rank, rank + 1))), (size[0], *[1] * rank, rank, rank + 1))
    grid = matrix[..., rank]
    for column, cells in enumerate(reversed(size[2:])):
        steps = cast(reshaped(Arange(length=cells)(), (cells, *[1] * (column + 1))), matrix.dtype)
        length = cast(scalar_size(dims.maximum(cells - 1, 1) if corners else cells), matrix.dtype)
        grid = grid + ((2 * steps if corners else 2 * steps + 1) / length - 1) * matrix[..., column]
    return cast(grid, theta.dtype)


@translates("onnx", "RoiAlign")
def roi_align(node: SourceNode) -> Value:
    spacings = ("output_half_pixel",) if node.version < 16 else ("half_pixel", "output_half_pixel")
    op = RoiAlign(
        shape=(node.attribute("output_height", 1), node.attribute("output_width", 1)),
        scale=node.attribute("spatial_scale", 1.0),
        samples=node.attribute("sampling_ratio", 0),
        mode="mean" if choice(node, "mode", ("avg", "max")) == "avg" else "max",
        aligned=choice(node, "coordinate_transformation_mode", spacings) == "half_pixel",
    )
    return channels_first(op(channels_last(with_rank(node, 0, 4, 4)), node.input(1), node.input(2)))


@translates("onnx", "MaxRoiPool")
def max_roi_pool(node: SourceNode) -> Value:
    x, rois = with_rank(node, 0, 4, 4), with_rank(node, 1, 2, 2)
    op = RoiMaxPool(shape=node.attribute("pooled_shape"), scale=node.attribute("spatial_scale", 1.0))
    return channels_first(op(channels_last(x), rois[:, 1:], cast(rois[:, 0], INT64)))


@translates("onnx", "DeformConv")
def deform_conv(node: SourceNode) -> Value:
    """Every tap of every window is sampled, and a plain convolution then runs over each window's taps."""
    x = with_rank(node, 0, 3)
    weight, offsets = (with_rank(node, position, x.rank, x.rank) for position in (1, 2))
    bias, mask, groups = node.optional(3), node.optional(4), node.attribute("offset_group", 1)
    (batch, channels, *space), window = x.shape, weight.shape[2:]
    if node.attribute("kernel_shape", window) != window:
        raise Error(f"kernel_shape is {list(node.attribute('kernel_shape'))}, but the weight is {weight.type}")
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise Error(f"{channels} channels cannot be split into {groups} groups of offsets")
    path, rank = _Path(node, space, window), len(space)
    images, taps, places = batch * groups, dims.product(window), dims.product(path.counts)
    offsets = _required(offsets, (batch, groups * taps * rank, *path.counts))

    offsets, coordinates = reshaped(widened(offsets), (images * taps, rank, places)), []
    for axis in range(rank):
        shifts = reshaped(offsets[:, axis], (images, *window, *path.counts))
        cells = positions(shifts, 1 + axis) * path.dilations[axis] - path.pads[axis]
        cells = cells + positions(shifts, 1 + rank + axis) * path.strides[axis]
        coordinates.append(reshaped(cast(cells, shifts.dtype) + shifts, (images, taps, places)).swapaxes(1, 2))
    samples = Sample()(channels_last(reshaped(widened(x), (images, channels // groups, *space))), _stacked(coordinates))
    if mask is not None:
        mask = _required(mask, (batch, groups * taps, *path.counts))
        samples = samples * reshaped(widened(mask), (images, taps, places, 1)).swapaxes(1, 2)
    samples = transposed(reshaped(samples, (batch, groups, places, taps, channels // groups)), (0, 2, 3, 1, 4))
    samples = cast(reshaped(samples, (batch, places, taps, channels)), x.dtype)
    weight = reshaped(channels_last(weight), (weight.shape[0], 1, taps, weight.shape[1]))
    y = Conv(groups=node.attribute("group", 1))(samples, weight, *([] if bias is None else [bias]))
    return channels_first(reshaped(y, (batch, *path.counts, weight.shape[0])))


@translates("onnx", "Col2Im")
def col2im(node: SourceNode) -> Value:
    x = with_rank(node, 0, 3, 3)
    space, window = shapes.sizes(node.input(1), "image_shape"), shapes.sizes(node.input(2), "block_shape")
    path = _Path(node, space, window)
    batch, channels = x.shape[0], x.shape[1] // dims.product(window)
    op = OverlapAdd(shape=path.padded, strides=path.strides, dilations=path.dilations)
    y = op(reshaped(x, (batch * channels, *window, *path.counts)))
    inside = (slice(before, before + size) for size, before in zip(space, path.pads, strict=False))
    return reshaped(y[:, *inside], (batch, channels, *space))


class _Path:
    """How a window moves over an image. Its size may be free, which that of a plain convolution may not."""

    def __init__(self, node: SourceNode, space: Sequence[Dim], window: Sequence[Dim]) -> None:
        rank = len(space)
        self.strides, self.dilations = (node.attribute(name, (1,) * rank) for name in ("strides", "dilations"))
        self.pads = node.attribute("pads", (0,) * 2 * rank)
        if not rank or {len(window), len(self.strides), len(self.dilations), len(self.pads) / 2} != {rank}:
            raise Error(f"the window, strides, dilations and pads must all be for {rank} axes")
        if min(*self.strides, *self.dilations) < 1 or min(self.pads) < 0:
            raise Error("strides and dilations must be positive, and pads cannot be negative")
        self.padded = tuple(self.pads[axis] + size + self.pads[rank + axis] for axis, size in enumerate(space))
        self.counts: list[Dim] = []
        for axis, taps in enumerate(window):
            room = self.padded[axis] - (taps - 1) * self.dilations[axis] - 1
            conditions.require_at_least(dims.minimum(room, taps - 1), 0, f"the window does not fit axis {axis}")
            self.counts.append(dims.maximum(room, 0) // self.strides[axis] + 1)


def _required(x: Value, shape: Shape) -> Value:
    if x.rank != len(shape) or any(isinstance(a - b, int) and a != b for a, b in zip(x.shape, shape, strict=True)):
        raise Error(f"{x.type} must have shape {dims.show(shape)}")
    return x if x.shape == shape else Expand(shape=shape)(x)  # it checks each free size when the model runs


def _stacked(coordinates: Sequence[Value]) -> Value:
    """Along a new last axis; but each is contiguous in memory, so that both sides work in whole vectors."""
    joined = Concat(axis=0)(*(at[None] for at in coordinates))
    return transposed(joined, (*range(1, joined.rank), 0))
