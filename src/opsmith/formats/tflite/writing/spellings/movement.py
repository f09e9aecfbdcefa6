"""Operators that only move elements, and those that make tensors of sizes."""

from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped, transposed
from opsmith.formats.tflite.writing import kernels
from opsmith.formats.tflite.writing.builtins import builtin, int_type, ints
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import UINT8, per_tensor, requantized
from opsmith.formats.tflite.writing.sizes import SizeTensors
from opsmith.ir import dims
from opsmith.ir.control import Require
from opsmith.ir.dims import Expr
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.measures import Measure
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT32, INT64, TensorType
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.pad import Pad
from opsmith.ops.quantized.conversion import Reinterpret, relabelled
from opsmith.ops.sizes import Arange, Sizes
from opsmith.ops.stretch import Stretch
from opsmith.ops.views import Expand, Reshape, Slice, Transpose
from opsmith.passes.layouts import only_moves_ones


def reshape_of(x: Value, type: TensorType, sizes: SizeTensors) -> Value:
    """One free size needs no arithmetic when the model runs."""
    free = [axis for axis, size in enumerate(type.shape) if isinstance(size, Expr)]
    shape = replaced(type.shape, free[0], -1) if len(free) == 1 and 0 not in type.shape else type.shape
    return builtin("RESHAPE", [x, sizes.vector(shape)], type)


@spells(Reshape, quantized=True)
def reshape(op: Reshape, call: Call, x: Value) -> Value:
    return x if x.shape == call.type.shape else reshape_of(x, x.type.with_shape(call.type.shape), call.sizes)


@spells(Reinterpret)
def reinterpret(op: Reinterpret, call: Call, x: Value) -> Value:
    return reshape_of(x, call.type, call.sizes)


@spells(Require, quantized=True)
def require(op: Require, call: Call, x: Value) -> Value:
    return x


@spells(Transpose, quantized=True)
def transpose(op: Transpose, call: Call, x: Value) -> Value:
    if only_moves_ones(x.shape, op.order):
        return reshaped(x, call.type.shape)
    runs = _runs([axis for axis in op.order if x.shape[axis] != 1]) if x.rank > 4 else []
    if 0 < len(runs) < x.rank:  # most runtimes and accelerators stop at four axes
        merged = reshaped(x, (dims.product(x.shape[axis] for axis in run) for run in sorted(runs)))
        return reshaped(transposed(merged, map(sorted(runs).index, runs)), call.type.shape)
    if x.rank > kernels.MOST_AXES["TRANSPOSE"]:
        # First the last axis that is out of place goes where it belongs. That joins it to those after it.
        place = max(place for place, axis in enumerate(op.order) if place != axis)
        first = [*(axis for axis in range(place + 1) if axis != op.order[place]), *op.order[place:]]
        return transposed(transposed(x, first), map(first.index, op.order))
    return call.moved("TRANSPOSE", x, ints(op.order))


def _runs(axes: Sequence[int]) -> list[list[int]]:
    """The groups of axes that stay next to each other."""
    following, runs = dict(zip(sorted(axes), sorted(axes)[1:], strict=False)), list[list[int]]()
    for axis in axes:
        if runs and following.get(runs[-1][-1]) == axis:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


@spells(Slice, quantized=True)
def slice_(op: Slice, call: Call, x: Value) -> Value:
    axis = x.type.axis(op.axis)
    if op.step == 1 and x.shape == call.type.shape:
        return x
    if x.rank > kernels.MOST_AXES["STRIDED_SLICE"]:
        rows = reshaped(x, (dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])))
        return reshaped(op.replace(axis=1)(rows), call.type.shape)
    start, stop = op.start, op.stop
    if isinstance(x.shape[axis], int) and not op.symbols:
        start, count = op.bounds(x.shape[axis])
        end = dims.typical(start + count * op.step)
        start, stop = (0, 0) if count == 0 else (start, None if end < 0 else dims.minimum(end, x.shape[axis]))
    every, others = 2**x.rank - 1, 2**x.rank - 1 - 2**axis
    bounds = [call.sizes.vector(replaced((0,) * x.rank, axis, bound or 0)) for bound in (start, stop)]
    steps = ints(replaced((1,) * x.rank, axis, max(min(op.step, 2**30), -(2**30))))
    masks = {"begin_mask": every if start is None else others, "end_mask": every if stop is None else others}
    return call.moved("STRIDED_SLICE", x, *bounds, steps, **masks)


@spells(Expand, Stretch, quantized=True)
def expand(op: Operator, call: Call, x: Value) -> Value:
    if x.type.size == call.type.size:
        return reshaped(x, call.type.shape)
    return call.moved("BROADCAST_TO", x, call.sizes.vector(call.type.shape))


@spells(Concat, quantized=True)
def concat(op: Concat, call: Call, *inputs: Value) -> Value:
    parts = [x for x in inputs if x.shape[op.axis] != 0] or [inputs[0]]
    if call.type.quantization:  # only the kernel for uint8 converts its parts
        converts = call.type.dtype == UINT8 and call.rounds_as_tflite and len(parts) > 1
        parts = [x if converts and x.dtype == UINT8 and per_tensor(x) else requantized(x, call.type) for x in parts]
    return parts[0] if len(parts) == 1 else call.computed("CONCATENATION", *parts, axis=call.type.axis(op.axis))


@spells(Pad, quantized=True)
def pad(op: Pad, call: Call, x: Value, *value: Value) -> Value:
    if all(pair == (0, 0) for pair in op.pads):
        return x
    amounts = reshaped(call.sizes.vector([amount for pair in op.pads for amount in pair]), (x.rank, 2))
    if op.mode == "constant":
        fills = [requantized(it, x.type) if x.type.quantization else it for it in value]
        zero = per_tensor(x).zero_point if x.type.quantization else 0
        fills = [it for it in fills if it.data is None or it.data != zero]
        return call.moved("PADV2" if fills else "PAD", x, amounts, *fills)
    is_short = (dims.typical(size) > dims.typical(n) for size, pair in zip(x.shape, op.pads, strict=True) for n in pair)
    if op.mode == "reflect" and not op.symbols and all(is_short):
        return call.moved("MIRROR_PAD", x, amounts, mode="REFLECT")
    if op.mode == "edge" and all(amount in (0, 1) for pair in op.pads for amount in pair):
        return call.moved("MIRROR_PAD", x, amounts, mode="SYMMETRIC")
    return through_integers(op, x)


def through_integers(op: Operator, x: Value, *others: Value) -> Value:
    """What a move is composed of, which works as well on the integers of a quantized tensor."""
    assert op.compose
    return relabelled(op.compose(relabelled(x, None), *others), x.type.quantization)


@spells(Sizes)
def sizes(op: Sizes, call: Call) -> Value:
    return cast(call.sizes.vector(op.values), INT64)


@spells(Arange)
def arange(op: Arange, call: Call) -> Value:
    return cast(builtin("RANGE", [ints(0), call.sizes.scalar(op.length), ints(1)], int_type(op.length)), INT64)


@spells(Measure)
def measure(op: Measure, call: Call, number: Value) -> Value:
    return reshaped(cast(Minimum()(number, np.iinfo(INT32).max), INT32), (1,))
