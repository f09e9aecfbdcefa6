"""Operators that write into a copy of a tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped, widened
from opsmith.formats.meanings.indexing import filled, positions
from opsmith.formats.onnx.operands import choice, with_rank
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, INT64, Array, is_float
from opsmith.ops.concat import Concat
from opsmith.ops.gather import GatherElements, GatherND
from opsmith.ops.indices import require_indices, row_key
from opsmith.ops.logic import Where
from opsmith.ops.scatter import Scatter, ScatterElements, ScatterND
from opsmith.ops.sizes import scalar_size
from opsmith.ops.views import Expand, Slice

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@translates("onnx", "Scatter", "ScatterElements")
def scatter_elements(node: SourceNode) -> Results:
    reduction: Any = choice(node, "reduction", _REDUCTIONS)
    axis, operands = node.attribute("axis", 0), [node.input(position) for position in range(3)]
    if reduction == "mean":
        return _mean(ScatterElements(axis=axis, reduction="add"), GatherElements(axis=axis), *operands)
    return _scattered(ScatterElements(axis=axis, reduction=reduction), *operands)


@translates("onnx", "ScatterND")
def scatter_nd(node: SourceNode) -> Results:
    reduction: Any = choice(node, "reduction", _REDUCTIONS)
    x, indices, updates = (node.input(position) for position in range(3))
    if reduction == "mean":
        return _mean(ScatterND(reduction="add"), GatherND(), x, indices, updates)
    y = _scattered(ScatterND(reduction=reduction), x, indices, updates)
    if reduction != "none" or indices.data is None or (box := _box(x, indices.data)) is None:
        return y
    return _assigned(x, box, reshaped(updates, (*map(len, box), *x.shape[len(box) :])))


@translates("onnx", "TensorScatter")
def tensor_scatter(node: SourceNode) -> Results:
    cache, update, starts = with_rank(node, 0, 2), with_rank(node, 1, 2), node.optional(2)
    axis, mode = cache.type.axis(node.attribute("axis", -2)), choice(node, "mode", ("linear", "circular"))
    if axis == 0 or update.rank != cache.rank:
        raise Error(f"{cache.type} cannot be updated by {update.type} along axis {axis}")
    size, length = scalar_size(cache.shape[axis]), update.shape[axis]
    conditions.require_at_least(cache.shape[axis], length, f"the update {update.type} is longer than {cache.type}")
    indices = positions(update, axis)
    if starts is not None:
        require_indices(starts.type)
        indices = indices + reshaped(cast(starts, INT64), replaced((1,) * cache.rank, 0, cache.shape[0]))
        # A negative index counts from the end, which is right for a remainder and wrong otherwise.
        indices = indices - indices / size * size if mode == "circular" else Where()(indices < 0, size, indices)
    indices = Expand(shape=replaced(cache.shape, axis, length))(indices)
    return ScatterElements(axis=axis)(cache, indices, update)


def _scattered(op: Scatter, x: Value, indices: Value, updates: Value) -> Value:
    """Sums and products of halves are rounded once, and not after each update."""
    y = op(x, indices, updates)
    return cast(op(widened(x), indices, widened(updates)), y.dtype) if op.reduction in ("add", "mul") else y


def _box(x: Value, indices: Array) -> list[range] | None:
    """The range on each of the first axes, if the indices list a box in order. Exporters write `x[a:b] = u` so."""
    sizes = [size for size in x.shape[: indices.shape[-1]] if isinstance(size, int)]
    if not indices.size or len(sizes) < indices.shape[-1]:
        return None
    columns = np.reshape(row_key(sizes, indices), (len(sizes), -1))
    box = [range(int(column[0]), int(column[-1]) + 1) for column in columns]
    shape = tuple(map(len, box))
    if math.prod(shape) != columns.shape[1]:
        return None
    return box if (np.indices(shape).reshape(columns.shape) + columns[:, :1] == columns).all() else None


def _assigned(x: Value, box: Sequence[range], updates: Value, axis: int = 0) -> Value:
    """As concatenations, so that whatever makes the updates can write them in place."""
    if axis == len(box):
        return updates
    start, stop = box[axis].start, box[axis].stop
    before, middle, after = (Slice(axis=axis, start=a, stop=b)(x) for a, b in ((0, start), (start, stop), (stop, None)))
    if before.shape[axis] == after.shape[axis] == 0:
        return _assigned(x, box, updates, axis + 1)
    parts = before, _assigned(middle, box, updates, axis + 1), after
    return Concat(axis=axis)(*(part for part in parts if part.shape[axis] != 0))


def _mean(add: Callable[..., Value], gather: Callable[..., Value], x: Value, indices: Value, updates: Value) -> Value:
    """The mean of each element and its updates. For integers it rounds down."""
    dtype = add(x, indices, updates).dtype
    if dtype == BOOL:
        raise Error("Booleans have no mean")
    counts = add(filled(x.shape, 1, INT64), indices, filled(updates.shape, 1, INT64))
    if is_float(dtype):
        total = add(widened(x), indices, widened(updates))
        return cast(total / cast(counts, total.dtype), dtype)
    # Each number is divided by itself, since their sum might overflow.
    wide = np.dtype(f"{dtype.kind}8")
    x, updates, counts = (cast(value, wide) for value in (x, updates, counts))
    shares = gather(counts, indices)
    whole = add(x / counts, indices, updates / shares)
    rest = add(x - x / counts * counts, indices, updates - updates / shares * shares)
    return cast(whole + rest / counts - cast(rest / counts * counts > rest, wide), dtype)
