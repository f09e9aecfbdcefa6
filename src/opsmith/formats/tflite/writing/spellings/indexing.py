"""Operators that read or write at positions that are data, or that find such positions."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.indexing import positions
from opsmith.formats.tflite.writing.builtins import builtin, builtins, int_type, ints, stored_weights
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.sizes import FIX
from opsmith.ir import dims, measures
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import BOOL, FLOAT32, INT32, INT64, TensorType
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import BitCast
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherElements, GatherND
from opsmith.ops.logic import Where
from opsmith.ops.nonzero import NonZero
from opsmith.ops.pad import Pad
from opsmith.ops.quantized import real
from opsmith.ops.reduce import Max
from opsmith.ops.scatter import Scatter, ScatterElements, ScatterND
from opsmith.ops.sizes import Arange
from opsmith.ops.suppression import NonMaxSuppression

_SEGMENTS = {"add": "SUM", "mul": "PROD", "max": "MAX", "min": "MIN"}
_MOST_SUPPRESSIONS = 1024


def _forwards(indices: Value, size: Dim) -> Value:
    """TFLite has no negative indices."""
    if indices.data is not None and isinstance(size, int):
        return ints(np.where(indices.data < 0, indices.data.astype(INT64) + size, indices.data))
    if indices.data is not None and (indices.data >= 0).all():
        return ints(indices.data)
    indices = cast(indices, INT32)
    return Where()(indices < 0, indices + size, indices)


def _taken(x: Value, places: Value, axis: int = 0) -> Value:
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    return builtin("GATHER", [x, places], x.type.with_shape(shape), axis=axis)


@spells(Gather, quantized=True)
def gather(op: Gather, call: Call, x: Value, indices: Value) -> Value:
    axis, table = x.type.axis(op.axis), stored_weights(x)
    places = _forwards(indices, x.shape[axis])
    place, size = -1 if places.data is None or places.data.size != 1 else int(places.data.item()), x.shape[axis]
    if isinstance(size, int) and 0 <= place < size:  # accelerators know slices better
        return reshaped(x[*[slice(None)] * axis, place : place + 1], call.type.shape)
    given = None if table is None else table.type.quantization
    if table is None or table.data is None or given is None or given.axis not in (None, axis):
        return _taken(x, places, axis)
    if given.axis is None:  # only the rows that are taken become floats
        return _taken(x, places, axis) if table is x else real(_taken(table, places, axis))
    if table is x:
        raise UnsupportedError("a scale for each row")
    scales, zeros = (constant(it.astype(FLOAT32)) for it in given.arrays(x.rank))
    steps = cast(_taken(constant(table.data, table.name), places, axis), FLOAT32)
    return (steps - _taken(zeros, places) if any(given.zero_points) else steps) * _taken(scales, places)


def _numbers(places: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """The number of each element that has these positions along the axes."""
    terms = (cast(place, INT32) * dims.product(shape[axis + 1 :]) for axis, place in enumerate(places))
    return functools.reduce(operator.add, terms)


def _element_numbers(x: Value, indices: Value, axis: int) -> Value:
    places = [positions(indices, other) for other in range(x.rank)]
    places[axis] = _forwards(indices, x.shape[axis])
    return _numbers(places, x.shape)


def _row_numbers(x: Value, indices: Value, batch: int = 0) -> tuple[Value, Value]:
    """`x` as a list of what a row of indices names, and each row's place in that list."""
    depth = batch + dims.typical(indices.shape[-1])
    if depth == 0:
        raise UnsupportedError("empty rows of indices")
    own = [_forwards(indices[..., axis - batch], x.shape[axis]) for axis in range(batch, depth)]
    numbers = _numbers([*(positions(indices, axis)[..., 0] for axis in range(batch)), *own], x.shape[:depth])
    return reshaped(x, (dims.product(x.shape[:depth]), *x.shape[depth:])), numbers


@spells(GatherElements, quantized=True)
def gather_elements(op: GatherElements, call: Call, x: Value, indices: Value) -> Value:
    return reshaped(_taken(x.reshape(-1), _element_numbers(x, indices, op.axis)), call.type.shape)


@spells(GatherND, quantized=True)
def gather_nd(op: GatherND, call: Call, x: Value, indices: Value) -> Value:
    return reshaped(_taken(*_row_numbers(x, indices, op.batch_dims)), call.type.shape)


@spells(ScatterElements, ScatterND)
def scatter(op: Scatter, call: Call, x: Value, indices: Value, updates: Value) -> Value:
    """The old entries and the updates are one list, in which each has the number of the entry that it goes to."""
    if isinstance(op, ScatterElements):
        entries, targets = x.reshape(-1), _element_numbers(x, indices, op.axis)
    else:
        entries, targets = _row_numbers(x, indices)
    count, added = entries.shape[0], targets.type.size
    listed = Concat(axis=0)(entries, reshaped(updates, (added, *entries.shape[1:])))
    numbers = Concat(axis=0)(cast(Arange(length=count)(), INT32), reshaped(targets, (added,)))
    operands = numbers, call.sizes.scalar(count)
    if op.reduction != "none":
        y = builtin(f"UNSORTED_SEGMENT_{_SEGMENTS[op.reduction]}", [listed, *operands], entries.type)
    else:
        order = cast(Arange(length=count + added)(), INT32)
        y = _taken(listed, builtin("UNSORTED_SEGMENT_MAX", [order, *operands], int_type(count)))
    return reshaped(y, x.shape)


@spells(NonZero)
def nonzero(op: NonZero, call: Call, x: Value) -> Value:
    if not x.rank:
        raise UnsupportedError("no axes")
    found = builtin("WHERE", [cast(x, BOOL)], TensorType(INT64, (measures.fresh(), x.rank)))
    return reshaped(Pad(pads=((0, op.count), (0, 0)))(found)[: op.count], (op.count, x.rank)).T


@spells(NonMaxSuppression)
def suppression(
    op: NonMaxSuppression, call: Call, boxes: Value, scores: Value, overlap: Value, *least: Value
) -> Results:
    """TFLite's takes one class of one image."""
    images, classes, _ = scores.shape
    if not (isinstance(images, int) and isinstance(classes, int)):
        raise UnsupportedError(f"a free number of images or classes; {FIX}")
    if not 0 < images * classes <= _MOST_SUPPRESSIONS:
        raise UnsupportedError(f"{images} images of {classes} classes")
    # To it, an overlap that equals the threshold counts. So the float just above takes its place.
    above = Maximum()(BitCast(dtype="float32")(BitCast(dtype="int32")(overlap) + 1), np.finfo(FLOAT32).tiny)
    thresholds = Minimum()(above, 1), least[0] if least else constant(FLOAT32.type(-np.inf))
    places, picks, counts = cast(Arange(length=op.limit)(), INT32), [], []
    for image in range(images):
        corners = _with_areas(boxes[image])
        for label in range(classes):
            inputs = [corners, scores[image, label], call.sizes.scalar(op.limit), *thresholds]
            found, count = builtins("NON_MAX_SUPPRESSION_V4", inputs, [int_type(op.limit), int_type()])
            picks.append(Where()(places < count, found, -1))
            counts.append(count[None])
    return [
        reshaped(Concat(axis=0)(*parts), type.shape) for parts, type in zip((picks, counts), call.types, strict=True)
    ]


def _with_areas(boxes: Value) -> Value:
    """LiteRT picks a box with no area again and again. So each is moved to a place of its own, beyond all others."""
    numbers = cast(Arange(length=boxes.shape[0])(), FLOAT32)[:, None]
    apart = (numbers * np.array([2, 0, 2, 0], FLOAT32) + np.array([2, 0, 3, 1], FLOAT32)) * (Max()(abs(boxes)) + 1)
    sides = boxes[:, 2:] - boxes[:, :2]
    return Where()((sides[:, :1] > 0) & (sides[:, :1] * sides[:, 1:] > 0), boxes, apart)
