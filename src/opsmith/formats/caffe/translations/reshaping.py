"""Layers that only move elements."""

import itertools
import math

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ir.types import INT64
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.views import Expand, Slice


@means("Split")
def split(node: Source) -> Results:
    return [node.input(0)] * node.output_count


@means("Concat", inputs=math.inf)
def concat(node: Source) -> Value:
    return Concat(axis=node.axis(node.input(0), 1, "concat_dim"))(*node.all_inputs())


@means("Slice")
def slices(node: Source) -> Results:
    x, count = node.input(0), node.output_count
    axis = node.axis(x, 1, "slice_dim")
    size, points = x.shape[axis], node.attribute("slice_point", ())
    if not points:
        conditions.require_equal(size % count, 0, f"an axis of {size} cannot be cut into {count} equal parts")
        points = [size // count * number for number in range(1, count)]
    elif len(points) != count - 1 or any(a >= b for a, b in itertools.pairwise((0, *points))):
        raise Error(f"{count} tops need {count - 1} rising slice points above 0, not {list(points)}")
    else:
        conditions.require_at_least(size, points[-1], f"an axis of {size} cannot be cut at {points[-1]}")
    return [Slice(axis=axis, start=start, stop=stop)(x) for start, stop in itertools.pairwise((0, *points, size))]


@means("Crop", inputs=2)
def crop(node: Source) -> Value:
    x = node.input(0)
    like, first, offsets = node.with_axes(1, x.rank, x.rank), node.axis(x, 2), node.attribute("offset", (0,))
    if len(offsets) not in (1, x.rank - first):
        raise Error(f"it needs one offset, or one for each axis from {first} on, but has {list(offsets)}")
    for axis, start in zip(range(first, x.rank), itertools.cycle(offsets)):
        stop = start + like.shape[axis]
        conditions.require_at_least(x.shape[axis], stop, f"axis {axis} is too short to be cropped at {start}:{stop}")
        # The reshape gives a free size the spelling that it has in `like`.
        x = reshaped(Slice(axis=axis, start=start, stop=stop)(x), replaced(x.shape, axis, like.shape[axis]))
    return x


@means("Flatten")
def flatten(node: Source) -> Value:
    x = node.input(0)
    first, end = node.axis(x, 1), x.type.axis(node.attribute("end_axis", -1)) + 1
    if end < first:
        raise Error("end_axis comes before axis")
    return reshaped(x, (*x.shape[:first], dims.product(x.shape[first:end]), *x.shape[end:]))


@means("Reshape")
def reshape(node: Source) -> Value:
    """The shape replaces `num_axes` axes from `axis` on. In it, 0 keeps a size."""
    x, first, count = node.input(0), node.attribute("axis", 0), node.attribute("num_axes", -1)
    first += x.rank + 1 if first < 0 else 0
    end, sizes = x.rank if count == -1 else first + count, node.attribute("shape", ())
    if not 0 <= first <= end <= x.rank or 0 in sizes[x.rank - first :]:
        raise Error(f"{x.type} lacks the axes that its axis, num_axes and shape speak of")
    middle = [size or x.shape[first + number] for number, size in enumerate(sizes)]
    return reshaped(x, (*x.shape[:first], *middle, *x.shape[end:]))


@means("Permute")
def permute(node: Source) -> Value:
    x, order = node.input(0), node.attribute("order", ())
    return transposed(x, (*order, *(axis for axis in range(x.rank) if axis not in order)))


@means("Tile")
def tile(node: Source) -> Value:
    x, count = node.input(0), node.count("tiles")
    axis = node.axis(x, 1)
    before, after = x.shape[:axis], x.shape[axis:]
    copies = Expand(shape=(*before, count, *after))(reshaped(x, (*before, 1, *after)))
    return reshaped(copies, replaced(x.shape, axis, count * after[0]))


@means("ShuffleChannel")
def shuffle_channel(node: Source) -> Value:
    x, groups = node.with_axes(0, 2), node.count("group", 1)
    batch, channels, *space = x.shape
    return reshaped(reshaped(x, (batch, groups, channels // groups, *space)).swapaxes(1, 2), x.shape)


@means("BatchReindex", inputs=2)
def batch_reindex(node: Source) -> Value:
    return Gather()(node.input(0), node.with_axes(1, 1, 1).astype(INT64))
