"""Operators that take a part of a tensor, or add a border to it."""

from opsmith.formats.meanings import shapes, slicing
from opsmith.formats.meanings.building import as_scalar, reshaped, scalar
from opsmith.formats.meanings.operands import integer, mirror_padded, pairs
from opsmith.formats.meanings.slicing import reversed_along
from opsmith.formats.tflite.nodes import Source, moves
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange


@moves("SLICE")
def slice_(node: Source) -> Value:
    return slicing.window(node.input(0), shapes.entries(node.input(1), "begin"), shapes.entries(node.input(2), "size"))


@moves("STRIDED_SLICE")
def strided_slice(node: Source) -> Value:
    starts, ends, steps = (shapes.entries(node.input(n), name) for n, name in enumerate(("begin", "end", "strides"), 1))
    masks = slicing.Masks(*(node.attribute(f"{name}_mask") for name in slicing.Masks._fields))
    return slicing.strided_slice(node.input(0), starts, ends, steps, masks, is_offset=node.attribute("offset"))


@moves("SPLIT")
def split(node: Source) -> Results:
    x, count = node.input(1), max(node.output_count, 1)
    axis = x.type.axis(integer(node, 0, "an axis"))
    return slicing.split_into(x, axis, [x.shape[axis] // count] * count)


@moves("SPLIT_V")
def split_v(node: Source) -> Results:
    x, lengths = node.input(0), shapes.sizes(node.input(1), "sizes")
    return slicing.split_with_rest(x, x.type.axis(integer(node, 2, "an axis")), lengths)


@moves("UNPACK")
def unpack(node: Source) -> Results:
    x = node.input(0)
    axis = x.type.axis(node.attribute("axis"))
    return [
        reshaped(y, (*x.shape[:axis], *x.shape[axis + 1 :]))
        for y in slicing.split_into(x, axis, [1] * node.output_count)
    ]


@moves("PAD", "PADV2")
def pad(node: Source) -> Value:
    x, fill = node.input(0), node.optional(2)
    op = Pad(pads=pairs(node, 1, x.rank, "pads"))
    if fill is None:
        return op(x) if node.result.label is None else op(x, node.zero())
    return op(x, scalar(fill, "the value to pad with"))


@moves("MIRROR_PAD")
def mirror_pad(node: Source) -> Value:
    return mirror_padded(node, node.attribute("mode"))


@moves("REVERSE_V2")
def reverse(node: Source) -> Value:
    return reversed_along(node.input(0), shapes.integers(node.input(1), "axes"))


@moves("REVERSE_SEQUENCE")
def reverse_sequence(node: Source) -> Value:
    axes = node.attribute("sequence_axis"), node.attribute("batch_axis")
    return slicing.reversed_sequences(node.input(0), node.input(1), *axes)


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
