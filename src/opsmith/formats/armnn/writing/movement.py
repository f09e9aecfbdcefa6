"""Spellings of the operators that move elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.armnn import schema
from opsmith.formats.armnn.writing.elementwise import combined
from opsmith.formats.armnn.writing.layers import Layers, sizes, spells
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import INT32, TensorType
from opsmith.ops.arithmetic import Mul
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherND
from opsmith.ops.pad import Pad
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.scatter import ScatterND
from opsmith.ops.views import Expand, Reshape, Slice, Transpose

_MOST_SLICED_AXES = 4  # and padded ones
_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min"}


@spells(Reshape, takes="anything")
def reshape(layers: Layers, op: Reshape, y: TensorType, x: Value) -> Value:
    return layers.converted(layers.reshaped(x, y.shape), y)


@spells(Transpose, takes="anything")
def transpose(layers: Layers, op: Transpose, y: TensorType, x: Value) -> Value:
    return layers.converted(layers.transposed(x, op.order), y)


@spells(Slice, takes="integers")
def slice_(layers: Layers, op: Slice, y: TensorType, x: Value) -> Value:
    axis = x.type.axis(op.axis)
    ends: Any = op.start, op.stop, op.step
    picks = range(sizes(x)[axis])[slice(*ends)]
    if op.step == 1:
        return layers.converted(part(layers, x, axis, picks.start, len(picks)), y)
    x = layers.around(x, axis)
    fields = {"begin": (0, picks.start, 0), "end": (x.shape[0], picks.stop, x.shape[2]), "strides": (1, op.step, 1)}
    picked = x.type.with_shape(replaced(x.shape, 1, len(picks)))
    result = layers.add("StridedSlice", [x], picked, end_mask=2 * (picks.stop < 0), **fields)
    return layers.converted(layers.reshaped(result, y.shape), y)


def part(layers: Layers, x: Value, axis: int, start: int, count: int) -> Value:
    shape = replaced(x.shape, axis, count)
    if shape == x.shape:
        return x
    if x.rank > _MOST_SLICED_AXES:
        return layers.reshaped(part(layers, layers.around(x, axis), 1, start, count), shape)
    begin = replaced((0,) * x.rank, axis, start)
    return layers.add("Slice", [layers.whole(x)], x.type.with_shape(shape), begin=begin, size=shape)


@spells(Concat, takes="integers")
def concat(layers: Layers, op: Concat, y: TensorType, *parts: Value) -> Value:
    return joined(layers, [x for x in parts if x.type.size != 0], y.axis(op.axis), y)


def joined(layers: Layers, parts: Sequence[Value], axis: int, y: TensorType) -> Value:
    layers.require_alike(y, *(x.type for x in parts))
    if len(parts) < 2:
        return layers.converted(parts[0], y) if parts else layers.add("Concat", [], y)
    if y.rank > _MOST_SLICED_AXES:
        parts = [layers.around(x, axis) for x in parts]
        return layers.reshaped(
            joined(layers, parts, 1, y.with_shape(replaced(parts[0].shape, 1, y.shape[axis]))), y.shape
        )
    starts = itertools.accumulate((sizes(x)[axis] for x in parts[:-1]), initial=0)
    origins = [{"values": replaced((0,) * y.rank, axis, start)} for start in starts]
    return layers.add("Concat", parts, y, axis=axis, count=len(parts), rank=y.rank, origins=origins)


@spells(Pad, takes="quantized")
def pad(layers: Layers, op: Pad, y: TensorType, x: Value, fill: Value | None = None) -> Value:
    """Other modes, and more axes, are composed."""
    own, pads = layers.whole(x).type.quantization, list(itertools.chain(*op.pads))
    if not any(pads):
        return layers.converted(x, y)
    is_mirrored = op.mode == "reflect" and all(max(pair) < size for pair, size in zip(op.pads, sizes(x), strict=True))  # type: ignore[type-var,operator]
    if x.rank > _MOST_SLICED_AXES or not (op.mode == "constant" or (is_mirrored and not layers.is_old)):
        raise UnsupportedError("")
    if fill is not None and (fill.data is None or fill.type.quantization != own):
        raise UnsupportedError("")
    value = (own.zero_point if own else 0) if fill is None else np.asarray(fill.data).item()
    result = layers.add("Pad", [x], x.type.with_shape(y.shape), pads=pads, value=value, mode=op.mode.title())
    return layers.converted(result, y)


@spells(Expand, takes="integers")
def expand(layers: Layers, op: Expand, y: TensorType, x: Value) -> Value:
    x = layers.reshaped(x, (*[1] * (y.rank - x.rank), *x.shape))
    repeats = [new // old for old, new in zip(sizes(x), sizes(y), strict=True)]
    if x.shape == y.shape:
        return layers.converted(x, y)
    if y.rank > schema.MOST_AXES:
        for axis in (axis for axis, count in enumerate(repeats) if count > 1):
            shape, x = replaced(x.shape, axis, repeats[axis]), layers.around(x, axis)
            x = layers.reshaped(expand(layers, op, x.type.with_shape(replaced(x.shape, 1, shape[axis])), x), shape)
        return layers.converted(x, y)
    if not layers.is_old:
        return layers.converted(layers.add("Tile", [x], x.type.with_shape(y.shape), repeats=repeats), y)
    ones = relabelled(constant(np.ones(repeats, x.dtype)), x.type.quantization and Quantization(1))
    return combined(layers, Mul, x, ones, y)


@spells(Gather, takes="integers")
def gather(layers: Layers, op: Gather, y: TensorType, x: Value, indices: Value) -> Value:
    return layers.converted(taken(layers, x, indices, x.type.axis(op.axis)), y)


def taken(layers: Layers, x: Value, indices: Value, axis: int) -> Value:
    """Along the first axis of a matrix, which every release can do."""
    shape, size = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), sizes(x)[axis]
    if indices.data is not None:
        if ((indices.data < -size) | (indices.data >= size)).any():
            raise UnsupportedError("an index that is out of range")
        indices = constant(indices.data % size)
    indices, x = layers.reshaped(_narrow(layers, indices), (indices.type.size,)), layers.around(layers.whole(x), axis)
    before, _, after = x.shape
    rows = layers.reshaped(x if before == 1 else layers.transposed(x, (1, 0, 2)), (size, before * after))
    y = layers.add("Gather", [rows, indices], x.type.with_shape((indices.shape[0], before * after)))
    if before != 1:
        y = layers.transposed(layers.reshaped(y, (indices.shape[0], before, after)), (1, 0, 2))
    return layers.reshaped(y, shape)


@spells(GatherND, takes="integers")
def gather_nd(layers: Layers, op: GatherND, y: TensorType, x: Value, indices: Value) -> Value:
    layers.require_new()
    if op.batch_dims:
        raise UnsupportedError("batch axes")
    inputs = [layers.whole(x), _positions(layers, indices, x)]
    result = x.type.with_shape((inputs[1].shape[0], *x.shape[sizes(indices)[-1] :]))
    return layers.converted(layers.reshaped(layers.add("GatherNd", inputs, result), y.shape), y)


@spells(ScatterND, takes="integers")
def scatter_nd(layers: Layers, op: ScatterND, y: TensorType, x: Value, indices: Value, updates: Value) -> Value:
    layers.require_new()
    layers.require_alike(x.type, updates.type, y)
    if op.reduction not in _SCATTERS:
        raise UnsupportedError(f"the reduction {op.reduction!r}")
    indices = _positions(layers, indices, x)
    updates = layers.reshaped(updates, (indices.shape[0], *x.shape[sizes(indices)[1] :]))
    return layers.add("ScatterNd", [x, indices, updates], y, function=_SCATTERS[op.reduction])


def _positions(layers: Layers, indices: Value, x: Value) -> Value:
    """As a matrix, with a row for each."""
    depth = sizes(indices)[-1]
    if indices.data is not None:
        indices = constant(np.where(indices.data < 0, indices.data + sizes(x)[:depth], indices.data))
    return layers.reshaped(_narrow(layers, indices), (indices.type.size // max(depth, 1), depth))


def _narrow(layers: Layers, indices: Value) -> Value:
    if indices.data is not None:
        return constant(indices.data.clip(-1, 2**31 - 1).astype(INT32), indices.name)
    if indices.dtype == INT32 or layers.is_old:  # which holds int64 as int32
        return indices
    return layers.add("Cast", [indices], TensorType(INT32, indices.shape))
