"""Pieces of graph that take parts of a tensor, as TensorFlow and its heirs define them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, required, reshaped
from opsmith.formats.meanings.indexing import positions, sliced, sliced_by_data
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.measures import measured
from opsmith.ir.types import INT64, normalize_axes
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand, Slice

_ENDLESS = 2**62

Entries = Sequence[Dim | Value]


class Masks(NamedTuple):
    """Each has a bit for every entry of a strided slice."""

    begin: int = 0
    end: int = 0
    ellipsis: int = 0
    new_axis: int = 0
    shrink: int = 0


def strided_slice(
    x: Value, starts: Entries, ends: Entries, steps: Entries, masks: Masks, *, is_offset: bool = False
) -> Value:
    """With `is_offset`, the ends count from the starts."""
    if not len(starts) == len(ends) == len(steps):
        raise Error("begin, end and strides must be equally long")
    no_start, no_end, ellipsis, new, shrunk = (
        {entry for entry in range(len(starts)) if mask >> entry & 1} for mask in masks
    )
    spare = x.rank - len(starts) + len(ellipsis | new)
    if spare < 0 or len(ellipsis) > 1:
        raise Error(f"its entries and masks do not fit the {x.rank} axes of the input")
    axis, shape = 0, list[Dim]()
    for entry, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if entry in ellipsis:
            shape += x.shape[axis : axis + spare]
            axis += spare
        elif entry in new:
            shape.append(1)
        elif entry in shrunk:
            x, axis = _picked(x, axis, 0 if entry in no_start else start), axis + 1
        else:
            if is_offset:
                end = as_scalar(start) + as_scalar(end) if Value in (type(start), type(end)) else start + end
            x = _stepped(x, axis, None if entry in no_start else start, None if entry in no_end else end, step)
            shape.append(x.shape[axis])
            axis += 1
    return reshaped(x, (*shape, *x.shape[axis:]))


def _picked(x: Value, axis: int, index: Dim | Value) -> Value:
    """With one entry left along `axis`."""
    if not isinstance(index, int):
        return Gather(axis=axis)(x, as_scalar(index).reshape(1))
    conditions.require_at_least(x.shape[axis], max(index + 1, -index), f"index {index} is outside axis {axis}")
    return reshaped(sliced(x, axis, index, index + 1 or None), replaced(x.shape, axis, 1))


def _stepped(x: Value, axis: int, start: Dim | Value | None, end: Dim | Value | None, step: Dim | Value) -> Value:
    if isinstance(step, int) and not isinstance(start, Value) and not isinstance(end, Value):
        return sliced(x, axis, start, end, step)
    ahead = Where()(as_scalar(step) < 0, -_ENDLESS, _ENDLESS)
    first, last = -ahead if start is None else as_scalar(start), ahead if end is None else as_scalar(end)
    # Going backwards from before the first element gives nothing, and not that element.
    last = Where()((ahead < 0) & (first < -as_scalar(x.shape[axis])), _ENDLESS, last)
    return sliced_by_data(x, axis, first, last, as_scalar(step))


def split_into(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    complaint = f"axis {axis}, of size {x.shape[axis]}, cannot be split into parts of sizes {dims.show(lengths)}"
    edges: list[Dim] = list(itertools.accumulate(lengths, initial=0))
    for length in lengths:
        conditions.require_at_least(length, 0, complaint)
    conditions.require_equal(x.shape[axis], edges[-1], complaint)
    x = reshaped(x, replaced(x.shape, axis, edges[-1]))
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def split_with_rest(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    """One length may be -1, for whatever is left."""
    if -1 in lengths:
        lengths = replaced(tuple(lengths), lengths.index(-1), x.shape[axis] - sum(lengths) - 1)
    return split_into(x, axis, lengths)


def window(x: Value, starts: Entries, lengths: Entries) -> Value:
    """A length of -1 reaches the end."""
    if not x.rank == len(starts) == len(lengths):
        raise Error(f"begin and size must each have {x.rank} entries")
    for axis, (size, start, length) in enumerate(zip(x.shape, starts, lengths, strict=True)):
        complaint = f"the slice does not lie within axis {axis}, of size {size}"
        if isinstance(length, Value):
            length = measured(Where()(length < 0, as_scalar(size) - as_scalar(start), length))
        elif length == -1:
            length = measured(as_scalar(size) - start) if isinstance(start, Value) else size - start
        conditions.require_at_least(length, 0, complaint)
        if isinstance(start, Value):
            x = Gather(axis=axis)(required(x, shapes.size(start >= 0), complaint), Arange(length=length)() + start)
            continue
        conditions.require_at_least(start, 0, complaint)
        conditions.require_at_least(size, start + length, complaint)
        x = reshaped(sliced(x, axis, start, start + length), replaced(x.shape, axis, length))
    return x


def reversed_sequences(x: Value, lengths: Value, along: int, batch: int) -> Value:
    """Each entry of the `batch` axis has its own length, and what lies past that stays."""
    along, batch = normalize_axes((along, batch), x.rank)
    lengths = reshaped(cast(lengths, INT64), replaced((1,) * x.rank, batch, x.shape[batch]))
    steps = positions(x, along)
    return GatherElements(axis=along)(x, Expand(shape=x.shape)(Where()(steps < lengths, lengths - 1 - steps, steps)))


def reversed_along(x: Value, axes: Sequence[int]) -> Value:
    for axis in normalize_axes(axes, x.rank):
        x = Slice(axis=axis, step=-1)(x)
    return x
