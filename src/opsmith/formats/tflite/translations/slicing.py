"""Operators that take a part of a tensor, or add a border to it."""

import itertools
from collections.abc import Sequence

from opsmith.formats import shapes
from opsmith.formats.building import as_scalar, cast, required, reshaped, scalar
from opsmith.formats.indexing import positions, sliced, sliced_by_data
from opsmith.formats.tflite.nodes import Source, moves
from opsmith.formats.tflite.operands import integer, pairs
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ir.measures import measured
from opsmith.ir.types import INT64, normalize_axes
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand, Slice

_ENDLESS = 2**62


@moves("SLICE")
def slice_(node: Source) -> Value:
    x, starts, lengths = node.input(0), shapes.entries(node.input(1), "begin"), shapes.entries(node.input(2), "size")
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


@moves("STRIDED_SLICE")
def strided_slice(node: Source) -> Value:
    x, is_offset = node.input(0), node.attribute("offset")
    starts, ends, steps = (shapes.entries(node.input(n), name) for n, name in enumerate(("begin", "end", "strides"), 1))
    if not len(starts) == len(ends) == len(steps):
        raise Error("begin, end and strides must be equally long")
    no_start, no_end, ellipsis, new, shrunk = (
        {entry for entry in range(len(starts)) if mask >> entry & 1}
        for mask in (node.attribute(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink"))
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


@moves("SPLIT")
def split(node: Source) -> Results:
    x, count = node.input(1), max(node.output_count, 1)
    axis = x.type.axis(integer(node, 0, "an axis"))
    return _parts(x, axis, [x.shape[axis] // count] * count)


@moves("SPLIT_V")
def split_v(node: Source) -> Results:
    x, lengths = node.input(0), shapes.sizes(node.input(1), "sizes")
    axis = x.type.axis(integer(node, 2, "an axis"))
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(lengths) - 1
    return _parts(x, axis, lengths)


@moves("UNPACK")
def unpack(node: Source) -> Results:
    x = node.input(0)
    axis = x.type.axis(node.attribute("axis"))
    return [reshaped(y, (*x.shape[:axis], *x.shape[axis + 1 :])) for y in _parts(x, axis, [1] * node.output_count)]


def _parts(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    complaint = f"axis {axis}, of size {x.shape[axis]}, cannot be split into parts of sizes {dims.show(lengths)}"
    edges: list[Dim] = list(itertools.accumulate(lengths, initial=0))
    for length in lengths:
        conditions.require_at_least(length, 0, complaint)
    conditions.require_equal(x.shape[axis], edges[-1], complaint)
    x = reshaped(x, replaced(x.shape, axis, edges[-1]))
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@moves("PAD", "PADV2")
def pad(node: Source) -> Value:
    x, fill = node.input(0), node.optional(2)
    op = Pad(pads=pairs(node, 1, x.rank, "pads"))
    if fill is None:
        return op(x) if node.result.label is None else op(x, node.zero())
    return op(x, scalar(fill, "the value to pad with"))


@moves("MIRROR_PAD")
def mirror_pad(node: Source) -> Value:
    x, mode = node.input(0), node.attribute("mode")
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise UnsupportedError(f"mode {mode}")
    skipped = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(pairs(node, 1, x.rank, "pads")):
        if before == after == 0:
            continue
        size = x.shape[axis]
        conditions.require_at_least(
            size - skipped, dims.maximum(before, after), f"the pads are longer than axis {axis}"
        )
        first, last = (
            Slice(axis=axis, step=-1)(sliced(x, axis, start, start + length))
            for start, length in ((skipped, before), (dims.maximum(size - skipped - after, 0), after))
        )
        x = reshaped(Concat(axis=axis)(first, x, last), replaced(x.shape, axis, before + size + after))
    return x


@moves("REVERSE_V2")
def reverse(node: Source) -> Value:
    x = node.input(0)
    for axis in normalize_axes(shapes.integers(node.input(1), "axes"), x.rank):
        x = Slice(axis=axis, step=-1)(x)
    return x


@moves("REVERSE_SEQUENCE")
def reverse_sequence(node: Source) -> Value:
    x = node.input(0)
    along, batch = normalize_axes((node.attribute("sequence_axis"), node.attribute("batch_axis")), x.rank)
    lengths = reshaped(cast(node.input(1), INT64), replaced((1,) * x.rank, batch, x.shape[batch]))
    steps = positions(x, along)
    return GatherElements(axis=along)(x, Expand(shape=x.shape)(Where()(steps < lengths, lengths - 1 - steps, steps)))


@moves("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Source) -> Value:
    x, update, starts = node.input(0), node.input(1), shapes.entries(node.input(2), "starts")
    if not x.rank == update.rank == len(starts):
        raise Error("the input, the update and the starts must agree on the number of axes")
    covered = []
    for axis, (size, length, start) in enumerate(zip(x.shape, update.shape, starts, strict=True)):
        conditions.require_at_least(size, length, f"the update {update.type} is larger than {x.type}")
        if length != size:
            offsets = Arange(length=size)() - Minimum()(Maximum()(as_scalar(start), 0), as_scalar(size - length))
            covered.append(
                reshaped((offsets >= 0) & (offsets < as_scalar(length)), replaced((1,) * x.rank, axis, size))
            )
            update = Gather(axis=axis)(update, Minimum()(Maximum()(offsets, 0), as_scalar(length - 1)))
    if 0 in node.input(1).shape:
        return x
    for inside in covered:
        update = Where()(inside, update, x)
    return update
