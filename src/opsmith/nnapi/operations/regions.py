"""Operations on regions of an image. A region is a row of (left, top, right, bottom)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.indexing import forwards
from opsmith.formats.meanings.rearranging import stacked
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.nnapi.codes import OperandType
from opsmith.nnapi.forms import REALS, declare
from opsmith.nnapi.nodes import Source, means
from opsmith.ops.arithmetic import Abs, Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Exp
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import ArgMax
from opsmith.ops.regions import RoiAlign, RoiMaxPool
from opsmith.ops.sizes import Sizes

_POOLED = "x:T[4] regions:box[2] images:indices[1] height width stride_h:real stride_w:real"
_LONGEST_SHIFT = 1.5  # of a keypoint from its cell

declare("ROI_ALIGN", REALS, f"{_POOLED} samples_h samples_w nchw:layout")
declare("ROI_POOLING", REALS, f"{_POOLED} nchw:layout")
declare("AXIS_ALIGNED_BBOX_TRANSFORM", REALS, "regions:box[2] deltas:T[2] images:indices[1] extents:box[2] -> y:box")
declare("HEATMAP_MAX_KEYPOINT", REALS, "heatmaps:T[4] regions:box[2] nchw:layout -> scores:T keypoints:box")


class UnevenRoiAlign(RoiAlign, register=False):
    """With `counts` in the place of `samples`: one for each axis."""

    counts: tuple[int, ...] = ()

    def infer(self, x: TensorType, regions: TensorType, images: TensorType) -> TensorType:
        return RoiAlign(shape=self.shape, samples=max(self.counts)).infer(x, regions, images)

    def _bin_of_array(self, image: Array, sides: Sequence[Any]) -> Any:
        return super()._bin_of_array(image, [*zip(sides, self.counts, strict=True)])

    def _bin_of_buffer(self, image: lang.Buffer, sides: Sequence[Any], span: lang.Span) -> lang.Traced:
        return super()._bin_of_buffer(image, [*zip(sides, self.counts, strict=True)], span)

    def _extent(self, side: Any, size: Any, maths: Any) -> tuple[Any, Any, Any, Any]:
        start, length, count, is_bounded = super()._extent(side[0], size, maths)
        return start, length, 0 * count + side[1] if side[1] else count, is_bounded  # still of its own type


@means("ROI_ALIGN")
def roi_align(node: Source) -> Value:
    x, counts = node.input(0), node.at_least(0, "samples_h", "samples_w")
    # A region that is widened to one cell may not pass the edge, where Android repeats the last cell.
    edges = Sizes(values=(x.shape[2] - 1, x.shape[1] - 1, x.shape[2], x.shape[1]))()
    regions = Minimum()(_in_cells(node), cast(edges, FLOAT32))
    if counts[0] == counts[1]:
        return RoiAlign(shape=_bins(node), aligned=False, samples=counts[0])(x, regions, node.input(2))
    return UnevenRoiAlign(shape=_bins(node), aligned=False, counts=counts)(x, regions, node.input(2))


@means("ROI_POOLING")
def roi_pooling(node: Source) -> Value:
    return RoiMaxPool(shape=_bins(node))(node.input(0), _in_cells(node), node.input(2))


@means("AXIS_ALIGNED_BBOX_TRANSFORM")
def bbox_transform(node: Source) -> Value:
    regions, deltas, images, extents = node.all_inputs()
    count, classes = regions.shape[0], deltas.shape[1] // 4
    require_shapes(node, (count, 4), (count, 4 * classes), (count,), (extents.shape[0], 2))
    y = moved(regions[:, None], reshaped(deltas, (count, classes, 4)), Gather()(extents, forwards(images))[:, None])
    return reshaped(y, deltas.shape)


@means("HEATMAP_MAX_KEYPOINT")
def heatmap_max_keypoint(node: Source) -> Results:
    """The peak of the quadratic that fits the 3x3 cells around the largest one."""
    heatmaps, regions = node.all_inputs()
    count, size, _, keypoints = heatmaps.shape
    require_shapes(node, (count, size, size, keypoints), (count, 4))
    if not isinstance(size, int) or size < 2:
        raise Error(f"a heat map needs a fixed size of at least 2, but they are {heatmaps.type}")
    peak = ArgMax(axis=1, keepdims=True)(reshaped(heatmaps, (count, size * size, keypoints)))
    row, column = peak / size, peak - peak / size * size
    mirrored = Pad(pads=((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")(heatmaps)
    offsets = (np.arange(3)[:, None] * (size + 2) + np.arange(3)).reshape(9, 1)
    cells = reshaped(mirrored, (count, (size + 2) ** 2, keypoints))
    near = GatherElements(axis=1)(cells, row * (size + 2) + column + offsets)
    scores, shift_x, shift_y = _peak(*(near[:, n] for n in range(9)))
    places = [cast(cell[:, 0], FLOAT32) + shift + 0.5 for cell, shift in ((column, shift_x), (row, shift_y))]
    corner = regions[:, None, :2]
    return scores, stacked(places, 2) / size * (regions[:, None, 2:] - corner) + corner


def moved(regions: Value, deltas: Value, extents: Value) -> Value:
    """Shifted and scaled by (dx, dy, log dw, log dh), and kept within images of (height, width)."""
    low, high, ends = regions[..., :2], regions[..., 2:], extents[..., ::-1]
    centres = (low + high) / 2 + deltas[..., :2] * (high - low)
    halves = Exp()(deltas[..., 2:]) * (high - low) / 2
    return Concat(axis=-1)(*(Minimum()(Maximum()(corner, 0), ends) for corner in (centres - halves, centres + halves)))


def require_shapes(node: Source, *wanted: tuple[Dim, ...]) -> None:
    """Of the inputs, whose ranks are right. Quantized boxes count eighths of a pixel."""
    for x, shape, slot, operand in zip(node.all_inputs(), wanted, node.slots, node.operands, strict=True):
        for sizes in zip(x.shape, shape, strict=True):
            conditions.require_equal(*sizes, f"{slot.name} must be {dims.show(shape)}, not {dims.show(x.shape)}")
        if operand.type == OperandType.TENSOR_QUANT16_ASYMM and (operand.scale, operand.zero_point) != (0.125, 0):
            raise Error(f"{slot.name} must have scale 0.125 and zero point 0")


def _bins(node: Source) -> tuple[int, int]:
    height, width = node.at_least(1, "height", "width")
    return height, width


def _in_cells(node: Source) -> Value:
    regions, strides = node.input(1), [node.finite("stride_w"), node.finite("stride_h")]
    if min(strides) <= 0:
        raise Error(f"the strides must be above zero, not {strides}")
    conditions.require_equal(regions.shape[1], 4, f"a region has 4 coordinates, but they are {regions.type}")
    return regions * (1 / np.array(strides * 2, FLOAT32))


def _peak(*cells: Value) -> tuple[Value, Value, Value]:
    """Its height, and how far across and down from the middle cell it is. A flat fit leaves the cell as it is."""
    up_left, up, up_right, left, middle, right, down_left, down, down_right = cells
    slope_x, slope_y = (right - left) / 2, (down - up) / 2
    bend_x, bend_y = left - 2 * middle + right, up - 2 * middle + down
    twist = (down_right - down_left - up_right + up_left) / 4
    determinant = bend_x * bend_y - twist * twist
    is_flat = Abs()(determinant) < 1e-5 + 1e-5 * bend_x * bend_y
    x = Where()(is_flat, 0, (twist * slope_y - bend_y * slope_x) / determinant)
    y = Where()(is_flat, 0, (twist * slope_x - bend_x * slope_y) / determinant)
    shrink = _LONGEST_SHIFT / Maximum()(Maximum()(Abs()(x), Abs()(y)), _LONGEST_SHIFT)
    x, y = x * shrink, y * shrink
    return middle + slope_x * x + slope_y * y + (bend_x * x * x + bend_y * y * y) / 2 + twist * x * y, x, y
