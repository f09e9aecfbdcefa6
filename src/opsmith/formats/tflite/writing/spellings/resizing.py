"""Resizing. TFLite's kernels serve where they read the same cells, and gathers do elsewhere."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.tflite.writing.builtins import builtin, ints
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import per_tensor
from opsmith.formats.tflite.writing.spellings.movement import through_integers
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.types import FLOAT32, INT32, Array
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.gather import Resample
from opsmith.ops.resize import Resize

# TFLite's ways of placing samples, by the names that `Resize` has for them.
_PLACINGS = {
    "asymmetric": {"align_corners": False, "half_pixel_centers": False},
    "half_pixel": {"align_corners": False, "half_pixel_centers": True},
    "align_corners": {"align_corners": True, "half_pixel_centers": False},
}


@spells(Resize, quantized=True)
def resize(op: Resize, call: Call, x: Value, *placing: Value) -> Value:
    is_plain = op.mode != "cubic" and not (placing or op.antialias)
    if is_plain and x.rank == 3 and op.shape[::2] == x.shape[::2]:
        scales = op.scales and (op.scales[0], 1.0, *op.scales[1:])
        shape = (op.shape[0], 1, *op.shape[1:])
        inner = Call([call.type.with_shape(shape)], call.sizes, call.spelt)
        return reshaped(resize(op.replace(shape=shape, scales=scales), inner, x[:, None]), op.shape)
    if is_plain and x.rank == 4 and op.shape[::3] == x.shape[::3] and set(op.scales[::3]) <= {1}:
        if op.mode == "linear" and x.type.quantization and per_tensor(call.type).scale < per_tensor(x).scale / 2:
            raise UnsupportedError("an output that is finer than its input")
        for name in sorted(_PLACINGS, key=lambda name: name != op.coordinates):
            if all(_places_alike(op, name, axis, x.shape[axis]) for axis in (1, 2)):
                kind = "RESIZE_BILINEAR" if op.mode == "linear" else "RESIZE_NEAREST_NEIGHBOR"
                return call.moved(kind, x, call.sizes.vector(op.shape[1:3]), **_PLACINGS[name])
    if x.type.quantization and (op.mode != "nearest" or len(placing) > 1):
        raise UnsupportedError("samples that its kernel does not take")
    return through_integers(op, x, *placing)


def _places_alike(op: Resize, name: str, axis: int, old: Dim) -> bool:
    new, scales = op.shape[axis], op.scales[axis : axis + 1]
    if isinstance(old, int) and isinstance(new, int):
        ours = _read(op.replace(shape=(new,), scales=scales), old)
        if op.mode == "nearest":
            return np.array_equal(ours, _nearest(name, old, new))
        return np.allclose(ours, _read(op.replace(shape=(new,), scales=(), coordinates=name), old), 1e-6, 1e-6)
    factor = dims.typical(new) // dims.typical(old)
    is_whole = factor > 0 and new == factor * old and scales in ((), (factor,))
    if op.mode == "linear":
        own = "half_pixel" if op.coordinates == "pytorch_half_pixel" and is_whole else op.coordinates
        return own == name and (is_whole or not scales)
    # With a whole factor, every cell's samples lie alike, so a short line shows them all.
    short = op.replace(shape=replaced(op.shape, axis, 4 * factor))
    return is_whole and "align_corners" not in (name, op.coordinates) and _places_alike(short, name, axis, 4)


def _read(op: Resize, old: int) -> Array:
    """Where on a line each of its samples lies."""
    with np.errstate(all="ignore"):
        return op.reference(np.arange(old, dtype=FLOAT32))


def _nearest(name: str, old: int, new: int) -> Array:
    ends = int(name == "align_corners" and new > 1)
    scale = FLOAT32.type(old - ends) / FLOAT32.type(max(new - ends, 1))
    sources = (np.arange(new, dtype=FLOAT32) + 0.5 * (name == "half_pixel")) * scale
    return np.floor(sources + 0.5 * (name == "align_corners")).clip(0, old - 1)


@spells(Resample, quantized=True)
def resample(op: Resample, call: Call, x: Value, *tables: Value) -> Value:
    axes = [x.type.axis(axis) for axis in op.axes]
    if (name := _nearest_placing(x, axes, tables)) and x.dtype.name in ("float32", "uint8", "int8", "int16"):
        return call.moved("RESIZE_NEAREST_NEIGHBOR", x, ints(call.type.shape[1:3]), **_PLACINGS[name])
    if x.type.quantization and len(tables) > len(axes):
        raise UnsupportedError("weights")
    for axis, positions, weights in itertools.zip_longest(axes, tables[: len(axes)], tables[len(axes) :]):
        places = cast(Minimum()(Maximum()(positions, 0), x.shape[axis] - 1), INT32)
        type = x.type.with_shape(replaced(x.shape, axis, places.shape[1]))
        taps = [builtin("GATHER", [x, places[tap]], type, axis=axis) for tap in range(dims.typical(places.shape[0]))]
        if weights is not None:
            taps = [tap * weights[n, :, *[None] * (x.rank - 1 - axis)] for n, tap in enumerate(taps)]
        x = functools.reduce(operator.add, taps)
    return x


def _nearest_placing(x: Value, axes: Sequence[int], tables: Sequence[Value]) -> str | None:
    olds, arrays = x.shape[1:3], [table.data for table in tables if table.data is not None]
    if x.rank != 4 or list(axes) != [1, 2] or not len(tables) == len(arrays) == 2 or any(map(dims.symbols, olds)):
        return None
    lines = [(old, array[0].clip(0, old - 1)) for old, array in zip(map(dims.typical, olds), arrays, strict=True)]
    alike = (name for name in _PLACINGS if all(np.array_equal(it, _nearest(name, old, len(it))) for old, it in lines))
    return next(alike, None)
