"""Operators that take a part of a tensor, or add a border to it."""

from collections import defaultdict

from opsmith.formats.meanings import shapes, slicing
from opsmith.formats.meanings.building import reshaped, scalar
from opsmith.formats.meanings.indexing import sliced
from opsmith.formats.meanings.operands import integer, mirror_padded, pairs
from opsmith.formats.meanings.slicing import reversed_along
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ops.concat import Concat
from opsmith.ops.pad import Pad


@translates("Slice")
def slice_(node: Source) -> Value:
    return slicing.window(node.input(0), shapes.entries(node.input(1), "begin"), shapes.entries(node.input(2), "size"))


@translates("StridedSlice")
def strided_slice(node: Source) -> Value:
    starts, ends, steps = (shapes.entries(node.input(n), name) for n, name in enumerate(("begin", "end", "strides"), 1))
    names = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    masks = slicing.Masks(*(node.setting(f"{name}_mask", int, 0) for name in names))
    return slicing.strided_slice(node.input(0), starts, ends, steps, masks)


@translates("Split")
def split(node: Source) -> Results:
    x = node.input(1)
    return _equal_parts(node, x, x.type.axis(integer(node, 0, "an axis")), node.setting("num_split", int))


@translates("SplitV")
def split_v(node: Source) -> Results:
    node.attribute("num_split", None)
    x, lengths = node.input(0), shapes.sizes(node.input(1), "sizes")
    return slicing.split_with_rest(x, x.type.axis(integer(node, 2, "an axis")), lengths)


@translates("Unpack")
def unpack(node: Source) -> Results:
    x, count = node.input(0), node.setting("num", int)
    axis = x.type.axis(node.setting("axis", int, 0))
    conditions.require_equal(x.shape[axis], count, f"axis {axis} of {x.type} must have size {count}")
    parts = _equal_parts(node, reshaped(x, replaced(x.shape, axis, count)), axis, count)
    rest = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [reshaped(y, rest) if position in node.wanted else y for position, y in enumerate(parts)]


@translates("Pad", "PadV2")
def pad(node: Source) -> Value:
    x, fill = node.input(0), [scalar(node.input(2), "the value to pad with")] if node.kind == "PadV2" else []
    return Pad(pads=pairs(node, 1, x.rank, "pads"))(x, *fill)


@translates("MirrorPad")
def mirror_pad(node: Source) -> Value:
    return mirror_padded(node, node.setting("mode", str))


@translates("ReverseV2")
def reverse(node: Source) -> Value:
    return reversed_along(node.input(0), shapes.integers(node.input(1), "axes"))


@translates("Roll")
def roll(node: Source) -> Value:
    x, shifts, axes = node.input(0), shapes.sizes(node.input(1), "shifts"), shapes.integers(node.input(2), "axes")
    if len(shifts) != len(axes):
        raise Error(f"it has {len(shifts)} shifts for {len(axes)} axes")
    totals = defaultdict[int, Dim](int)
    for shift, axis in zip(shifts, axes, strict=True):
        totals[x.type.axis(axis)] += shift
    for axis, shift in totals.items():
        cut = -shift % dims.maximum(x.shape[axis], 1)
        x = reshaped(Concat(axis=axis)(sliced(x, axis, cut, None), sliced(x, axis, 0, cut)), x.shape)
    return x


@translates("ReverseSequence")
def reverse_sequence(node: Source) -> Value:
    axes = node.setting("seq_dim", int), node.setting("batch_dim", int, 0)
    return slicing.reversed_sequences(node.input(0), node.input(1), *axes)


def _equal_parts(node: Source, x: Value, axis: int, count: int) -> list[Value]:
    """Only those that are wanted are made, since a few bytes can ask for any number."""
    if count < 1:
        raise Error(f"it cannot make {count} parts")
    length, complaint = x.shape[axis] // count, f"axis {axis} of {x.type} cannot be split into {count} equal parts"
    conditions.require_equal(x.shape[axis], length * count, complaint)
    x = reshaped(x, replaced(x.shape, axis, length * count))
    positions = range(min(count, node.output_count))
    return [sliced(x, axis, n * length, (n + 1) * length) if n in node.wanted else x for n in positions]
