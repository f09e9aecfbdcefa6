"""Layers that move elements, or make them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats import limits
from opsmith.formats.armnn.nodes import Source, copies, means, moves
from opsmith.formats.meanings import rearranging, shapes, slicing
from opsmith.formats.meanings.building import cast, reshaped, transposed
from opsmith.formats.meanings.indexing import filled, forwards, sliced, tiled
from opsmith.formats.meanings.slicing import reversed_along
from opsmith.formats.tables import Record
from opsmith.ir import conditions
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.layout import inverse
from opsmith.ir.types import INT32, Array, DType
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherND
from opsmith.ops.pad import Pad
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.scatter import ScatterND
from opsmith.ops.sizes import Sizes
from opsmith.ops.views import Expand

_SCATTERS: dict[str, Any] = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


@copies("Constant")
def constant_(node: Source) -> Value:
    return reinterpreted(node.parameter("value")[0], node.result.label)


@copies("Reshape")
def reshape(node: Source) -> Value:
    return reshaped(node.input(0), node.settings.shape.tolist() or node.result.shape or ())


@copies("Transpose", "Permute")
def transpose(node: Source) -> Value:
    x, order = node.input(0), tuple(node.settings.order.tolist())
    if sorted(order) != list(range(x.rank)):
        raise Error(f"{list(order[:20])} is no order of {x.rank} axes")
    return transposed(x, order if node.kind == "Transpose" else inverse(order))


@means("Concat", "Merger")
def concat(node: Source) -> Value:
    """Each input has an origin in the output. Old files leave the axis to be told from those."""
    settings, parts = node.settings, [node.input(0), *node.all_inputs()[1:]]
    origins = [origin.values.tolist() for origin in settings.origins]
    if len(origins) != len(parts) or any(len(origin) != parts[0].rank for origin in origins):
        raise Error(f"it needs an origin of {parts[0].rank} numbers for each of its {len(parts)} inputs")
    axes = {axis for origin in origins for axis, start in enumerate(origin) if start}
    if len(axes) > 1:
        return _mosaic(list(zip(origins, parts, strict=True)), dict.fromkeys(axes, 0))
    if len(parts) == 1:
        return parts[0]
    axis = min(axes, default=settings.axis)
    return Concat(axis=axis)(*(parts[n] for n in sorted(range(len(parts)), key=lambda n: origins[n])))


def _mosaic(tiles: Sequence[tuple[list[int], Value]], corner: dict[int, int], depth: int = 0) -> Value:
    """Parts that are placed along the axes of `corner`, from there on. It is cut where no part lies across."""
    limits.check_nesting(depth)
    if any(min(origin[axis] for origin, _ in tiles) != start for axis, start in corner.items()):
        raise Error("its inputs leave a gap")
    if len(tiles) == 1:
        return tiles[0][1]
    for axis, end in corner.items():
        bands: dict[int, list[tuple[list[int], Value]]] = {}
        for origin, part in sorted(tiles, key=lambda tile: tile[0][axis]):
            if not isinstance(size := part.shape[axis], int):
                raise UnsupportedError("inputs of free sizes, placed along several axes")
            if origin[axis] >= end:
                band = bands.setdefault(end, [])
            band.append((origin, part))
            end = max(end, origin[axis] + size)
        if len(bands) > 1:
            return Concat(axis=axis)(*(_mosaic(band, corner | {axis: at}, depth + 1) for at, band in bands.items()))
    raise UnsupportedError("inputs that overlap or interlock")


@moves("Splitter")
def splitter(node: Source) -> Results:
    origins: Sequence[Record] = node.settings.views.origins if node.settings.views else []
    if not len(origins) == len(node.settings.sizes) == node.output_count:
        raise Error(f"it needs an origin and a size for each of its {node.output_count} outputs")
    return [_box(node, start.values, size.values) for start, size in zip(origins, node.settings.sizes, strict=True)]


@copies("Slice")
def slice_(node: Source) -> Value:
    return _box(node, node.settings.begin, node.settings.size)


def _box(node: Source, starts: Array, lengths: Array) -> Value:
    """An axis that is taken whole stays so, if the caller gives it another size."""
    x, declared = node.input(0), node.operands[0].shape or ()
    if not x.rank == len(starts) == len(lengths):
        raise Error(f"a part of {x.type} needs {x.rank} starts and sizes")
    for axis, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        if start or declared[axis : axis + 1] != (length,):
            conditions.require_at_least(x.shape[axis], start + length, f"the part does not lie within axis {axis}")
            x = sliced(x, axis, start, start + length)
    return x


@copies("StridedSlice")
def strided_slice(node: Source) -> Value:
    settings = node.settings
    masks = slicing.Masks(*(node.attribute(f"{name}_mask") for name in slicing.Masks._fields))
    starts, ends, steps = (it.tolist() for it in (settings.begin, settings.end, settings.strides))
    return slicing.strided_slice(node.input(0), starts, ends, steps, masks)


@means("Stack")
def stack(node: Source) -> Value:
    return rearranging.stacked([node.input(0), *node.all_inputs()[1:]], node.settings.axis)


@copies("Pad")
def pad(node: Source) -> Value:
    x, settings = node.input(0), node.settings
    if len(pads := _pairs(settings.pads)) != x.rank:
        raise Error(f"{x.type} needs {x.rank} pairs of pads, not {len(pads)}")
    if settings.mode != "Constant":
        return rearranging.mirrored(x, pads, repeats_edge=settings.mode == "Symmetric")
    return Pad(pads=pads)(x, _number(settings.value, x.dtype))


@moves("SpaceToBatchNd")
def space_to_batch(node: Source) -> Value:
    x, settings, label = node.image(3, 4), node.settings, node.given[0].type.quantization
    zero = _number(label.zero_point if label else 0, x.dtype)
    return node.laid_out(rearranging.space_to_batch(x, settings.blocks.tolist(), _pairs(settings.pads), zero))


@moves("BatchToSpaceNd")
def batch_to_space(node: Source) -> Value:
    blocks, crops = node.settings.blocks.tolist(), _pairs(node.settings.crops)
    return node.laid_out(rearranging.batch_to_space(node.image(3, 4), blocks, crops))


@moves("SpaceToDepth")
def space_to_depth(node: Source) -> Value:
    return node.laid_out(rearranging.space_to_depth(node.image(), node.settings.block))


@copies("DepthToSpace")
def depth_to_space(node: Source) -> Value:
    return node.laid_out(rearranging.depth_to_space(node.image(), node.settings.block))


@moves("ChannelShuffle")
def channel_shuffle(node: Source) -> Value:
    x, groups = node.input(0), node.settings.groups
    if groups < 1:
        raise Error("it needs at least one group")
    axis = x.type.axis(node.settings.axis)
    y = reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    return reshaped(y.swapaxes(axis, axis + 1), x.shape)


@moves("ReverseV2")
def reverse(node: Source) -> Value:
    return reversed_along(node.input(0), shapes.integers(node.input(1), "axes"))


@moves("Tile")
def tile(node: Source) -> Value:
    return tiled(node.input(0), node.settings.repeats.tolist())


@moves("Gather")
def gather(node: Source) -> Value:
    return Gather(axis=node.settings.axis)(node.input(0), node.input(1))


@moves("GatherNd")
def gather_nd(node: Source) -> Value:
    return GatherND()(node.input(0), node.input(1))


@means("ScatterNd")
def scatter_nd(node: Source) -> Value:
    """Without a tensor to start from, its first input is the shape of one that is all zeros."""
    settings, x, updates = node.settings, node.input(0), node.input(2)
    if settings.has_axis:
        raise UnsupportedError("an axis, which no backend of Arm NN defines")
    x = x if settings.has_input else filled(tuple(shapes.sizes(x, "a shape")), 0, updates.dtype)
    op = ScatterND(reduction=_SCATTERS[settings.function])
    return op(x, forwards(node.input(1)), -updates if settings.function == "Sub" else updates)


@means("Fill")
def fill(node: Source) -> Value:
    shape = node.result.shape if shapes.known(node.input(0)) is None else None
    dtype = np.dtype(np.float32) if node.result.label else node.result.dtype
    return Expand(shape=shape or tuple(shapes.sizes(node.input(0), "a shape")))(_number(node.settings.value, dtype))


@copies("Shape")
def shape_(node: Source) -> Value:
    return cast(Sizes(values=node.input(0).shape)(), INT32)


@copies("Rank")
def rank(node: Source) -> Value:
    return constant(np.array(node.input(0).rank, INT32))


def _pairs(flat: Array) -> tuple[tuple[int, int], ...]:
    if len(flat) % 2:
        raise Error(f"amounts come in pairs, but there are {len(flat)}")
    return tuple(map(tuple, flat.reshape(-1, 2).tolist()))


def _number(value: float, dtype: DType) -> Value:
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise Error(f"the value {value} is outside the range of {dtype.name}")
    with np.errstate(over="ignore"):
        return constant(np.array(value).astype(dtype))
