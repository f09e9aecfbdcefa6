"""Operators that move elements, or pick them by index."""

from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped, widened
from opsmith.formats.onnx.writing.nodes import result, spelt_as, standard, vector
from opsmith.formats.spelling import TargetNode, rewrites, spells
from opsmith.ir import dims
from opsmith.ir.dims import Expr
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.types import BOOL, INT32, INT64
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherElements, GatherND, Resample
from opsmith.ops.lookup import Lookup
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Sum
from opsmith.ops.resize import LongResample
from opsmith.ops.scatter import ScatterElements, ScatterND
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.stretch import Stretch
from opsmith.ops.views import Expand, Reshape, Slice, Transpose

_FARTHEST = 2**63 - 1


@spells("onnx", Reshape)
def reshape(node: Node) -> list[TargetNode]:
    """With a constant shape where -1, or 0 for "as before", can stand for the free sizes."""
    x, shape = node.inputs[0], node.outputs[0].shape
    free = [axis for axis, size in enumerate(shape) if isinstance(size, Expr)]
    if 0 not in shape and all(x.shape[axis : axis + 1] == shape[axis : axis + 1] for axis in free):
        return spelt_as(node, "Reshape", x, vector(0 if axis in free else size for axis, size in enumerate(shape)))
    if 0 not in shape and len(free) == 1:
        return spelt_as(node, "Reshape", x, vector(replaced(shape, free[0], -1)))
    return spelt_as(node, "Reshape", x, vector(shape), allowzero=1)


@spells("onnx", Transpose)
def transpose(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, "Transpose", *node.inputs, perm=op.order or None)


@spells("onnx", Slice)
def slice_(node: Node) -> list[TargetNode]:
    op: Any = node.op
    x, (start, stop) = node.inputs[0], (op.start, op.stop)
    if op.step > 0:
        start, stop = start or 0, _FARTHEST if stop is None else stop
    else:
        # ONNX moves a start that is before the first element onto it, so the stop is set by the count.
        first, count = op.bounds(x.shape[op.axis])
        start = dims.maximum(first, 0)
        stop = start + count * op.step - x.shape[op.axis]
        if op.start is None and op.stop is None:
            start, stop = -1, -_FARTHEST
    bounds = (
        max(min(it, _FARTHEST), -_FARTHEST) if isinstance(it, int) else it for it in (start, stop, op.axis, op.step)
    )
    return spelt_as(node, "Slice", x, *(vector([it]) for it in bounds))


@spells("onnx", Expand, Stretch)
def expand(node: Node) -> list[TargetNode]:
    x, shape = node.inputs[0], node.outputs[0].shape
    own = (1,) * (len(shape) - x.rank) + x.shape
    return spelt_as(node, "Expand", x, vector(1 if a == b else b for a, b in zip(own, shape, strict=True)))


@spells("onnx", Concat)
def concat(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, "Concat", *node.inputs, axis=op.axis)


@spells("onnx", Pad)
def pad(node: Node) -> list[TargetNode]:
    op: Any = node.op
    x, *value = node.inputs
    if not op.pads:
        return spelt_as(node, "Identity", x)
    if op.mode != "constant" and not all(map(_is_within, x.shape, op.pads)):
        raise UnsupportedError("pads that may be longer than the input")
    pads = vector(pair[side] for side in range(2) for pair in op.pads)
    operands = value if op.mode == "constant" else []
    return spelt_as(node, "Pad", x, pads, *operands, mode=op.mode, since=19 * (op.mode == "wrap"))


def _is_within(size: dims.Dim, pads: tuple[dims.Dim, dims.Dim]) -> bool:
    """Runtimes mirror an axis only once. As in the file that it came from, a free one is taken to be long enough."""
    return not any(amount != 0 and isinstance(room := size - amount, int) and room <= 0 for amount in pads)


@spells("onnx", Gather)
def gather(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, "Gather", *node.inputs, axis=op.axis)


@spells("onnx", ScatterElements, ScatterND)
def scatter(node: Node) -> list[TargetNode]:
    op: Any = node.op
    reduction, since = None if op.reduction == "none" else op.reduction, 18 * (op.reduction in ("max", "min"))
    return spelt_as(node, op.kind, *node.inputs, since=since, reduction=reduction, axis=getattr(op, "axis", None))


@rewrites("onnx", Gather, GatherElements, GatherND, ScatterElements, ScatterND)
def indexed(op: Any, x: Value, indices: Value, *updates: Value) -> Value | None:
    if x.dtype == BOOL and updates and op.reduction != "none":
        reduction = "max" if op.reduction in ("add", "max") else "min"
        return cast(op.replace(reduction=reduction)(cast(x, INT32), indices, cast(updates[0], INT32)), BOOL)
    if updates and op.reduction != "none" and widened(x).dtype != x.dtype:
        return cast(op(widened(x), indices, widened(updates[0])), x.dtype)
    if indices.dtype == INT64 or (indices.dtype == INT32 and not isinstance(op, GatherND | ScatterND)):
        return None
    return op(x, cast(indices, INT64), *updates)


@rewrites("onnx", Lookup)
def lookup(op: Lookup, x: Value, table: Value) -> Value:
    lowest = np.iinfo(x.dtype).min
    return Gather()(table, cast(x, INT32) - lowest if lowest else cast(x, INT32))


@rewrites("onnx", Resample, LongResample)
def resample(op: Resample | LongResample, x: Value, *tables: Value) -> Value:
    y, weights = x, tables[len(op.axes) :]
    for number, (axis, positions) in enumerate(zip(map(x.type.axis, op.axes), tables, strict=False)):
        positions = Maximum()(Minimum()(positions, scalar_size(y.shape[axis] - 1)), 0)
        if not weights:
            y = Gather(axis=axis)(y, positions[0])
        else:
            factors = reshaped(widened(weights[number]), (*positions.shape, *[1] * (x.rank - 1 - axis)))
            y = Sum(axes=(axis,))(Gather(axis=axis)(widened(y), positions) * factors)
    return cast(y, x.dtype)


@rewrites("onnx", Arange)
def arange(op: Arange) -> Value:
    zero, one = (constant(np.array(number, INT64)) for number in (0, 1))
    return standard("Range", [zero, scalar_size(op.length), one], result(op))
