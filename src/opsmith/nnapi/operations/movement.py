"""Operations that move elements and do not change them. Unless they say otherwise, the quantization stays too."""

import functools
from collections.abc import Callable

import numpy as np

from opsmith.formats.meanings import rearranging, reshaping, shapes, slicing
from opsmith.formats.meanings.building import cast, reshaped, transposed
from opsmith.formats.meanings.indexing import filled, forwards, tiled
from opsmith.formats.meanings.operands import pairs
from opsmith.ir import conditions
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import normalize_axes
from opsmith.nnapi.codes import OperandType, Version
from opsmith.nnapi.forms import F16, F32, FLOATS, I32, NUMBERS, REALS, U8, Use, declare
from opsmith.nnapi.nodes import Source, computes, means, moves
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pad import Pad
from opsmith.ops.views import Expand

_Translation = Callable[[Source], Results]


def _mixed_scales(use: Use) -> Version | None:
    kinds = {(np.float32(x.scale), x.zero_point) for x in (*use.inputs[:-1], *use.outputs)}
    return Version.V1_2 if len(kinds) > 1 else None


def _padded_with_zero_point(use: Use) -> Version | None:
    return Version.V1_2 if use.inputs[0].zero_point else None


declare("RESHAPE", NUMBERS, "x:T[1-4] shape:sizes", later={I32: Version.AIDL})
declare("SQUEEZE", REALS, "x:T[1-4] axes:sizes?")
declare("EXPAND_DIMS", NUMBERS, "x:T axis")
declare("TRANSPOSE", REALS, "x:T[1-4] order:sizes?")
declare("CONCATENATION", REALS, "x:T[1-4] others:T[1-4]* axis", rule=_mixed_scales)
declare("PACK", NUMBERS, "axis x:T others:T*")
declare("SPLIT", NUMBERS, "x:T axis count -> y:T others:T*")
declare("TILE", NUMBERS, "x:T repeats:sizes")
declare("REVERSE", NUMBERS, "x:T axis:sizes[1]")
declare("CHANNEL_SHUFFLE", REALS, "x:T[1-4] groups axis")
declare("DEPTH_TO_SPACE SPACE_TO_DEPTH", REALS, "x:T[4] block |1.2 nchw:layout")
declare("BATCH_TO_SPACE_ND", REALS, "x:T[4] blocks:sizes |1.2 nchw:layout")
declare("SPACE_TO_BATCH_ND", REALS, "x:T[4] blocks:sizes pads:sizes |1.2 nchw:layout", rule=_padded_with_zero_point)
declare("PAD", REALS, "x:T[1-4] pads:sizes", rule=_padded_with_zero_point)
declare("PAD_V2", REALS, "x:T[1-4] pads:sizes value:element")
declare("MIRROR_PAD", NUMBERS, "x:T pads:sizes[2] mode")
declare("SLICE", NUMBERS, "x:T begin:indices size:sizes")
declare("STRIDED_SLICE", REALS, "x:T[1-4] begin:sizes end:sizes strides:sizes begin_mask end_mask shrink_mask")
declare("GATHER", NUMBERS, "x:T axis indices:indices")
declare("FILL", (*FLOATS, I32), "shape:sizes value:element")
declare("RANK", [type for type in OperandType if type.is_tensor], "x:T -> rank")
declare(
    "EMBEDDING_LOOKUP",
    NUMBERS,
    "rows:indices[1] table:T",
    later={F16: Version.V1_3, I32: Version.V1_2, U8: Version.V1_2},
)
declare("HASHTABLE_LOOKUP", (F32, I32, U8), "lookups:indices[1] keys:indices[1] table:T -> y:T hits:" + U8.name)
# It has no translation: it is defined by a hash function that no operator computes.
declare("LSH_PROJECTION", FLOATS, *(f"seeds:T x:{it.name} weights:T? type -> y:indices" for it in (*FLOATS, I32, U8)))


def _keeps(*names: str) -> Callable[[_Translation], _Translation]:
    """`moves`, where the output must be quantized as the inputs of its type are."""

    def register(translation: _Translation) -> _Translation:
        @functools.wraps(translation)
        def checked(node: Source) -> Results:
            node.require_kept_quantization(*(n for n, slot in enumerate(node.slots) if slot.kind == "T"))
            return translation(node)

        return moves(*names)(checked)

    return register


def _zero(node: Source) -> list[Value]:
    """What the output stores for 0, if that is not 0."""
    result = node.results[0]
    return [constant(np.array(result.zero_point, result.type.dtype))] if result.zero_point else []


@_keeps("RESHAPE")
def reshape(node: Source) -> Value:
    return reshaping.reshaped_by(*node.all_inputs())


@_keeps("SQUEEZE")
def squeeze(node: Source) -> Value:
    axes = node.optional(1)
    return reshaping.squeezed(node.input(0), () if axes is None else shapes.integers(axes, "axes"))


@_keeps("EXPAND_DIMS")
def expand_dims(node: Source) -> Value:
    return rearranging.expanded(node.input(0), node.attribute("axis"))


@_keeps("TRANSPOSE")
def transpose(node: Source) -> Value:
    x, order = node.input(0), node.optional(1)
    return x.T if order is None else transposed(x, normalize_axes(shapes.integers(order, "an order"), x.rank))


@means("CONCATENATION")
def concatenation(node: Source) -> Value:
    """The parts may have scales of their own."""
    return Concat(axis=node.attribute("axis"))(*node.all_inputs())


@_keeps("PACK")
def pack(node: Source) -> Value:
    return rearranging.stacked(node.all_inputs(), node.attribute("axis"))


@_keeps("SPLIT")
def split(node: Source) -> Results:
    x, count = node.input(0), node.attribute("count")
    if count != node.output_count:
        raise Error(f"it splits into {count} parts, but has {node.output_count} outputs")
    axis = x.type.axis(node.attribute("axis"))
    return slicing.split_into(x, axis, [x.shape[axis] // count] * count)


@_keeps("TILE")
def tile(node: Source) -> Value:
    return tiled(node.input(0), shapes.sizes(node.input(1), "repeats"))


@_keeps("REVERSE")
def reverse(node: Source) -> Value:
    return slicing.reversed_along(node.input(0), shapes.integers(node.input(1), "an axis"))


@_keeps("CHANNEL_SHUFFLE")
def channel_shuffle(node: Source) -> Value:
    x, (groups,) = node.input(0), node.at_least(1, "groups")
    axis = x.type.axis(node.attribute("axis"))
    grouped = reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    return reshaped(grouped.swapaxes(axis, axis + 1), x.shape)


@_keeps("DEPTH_TO_SPACE")
def depth_to_space(node: Source) -> Value:
    return rearranging.depth_to_space(node.input(0), node.attribute("block"))


@_keeps("SPACE_TO_DEPTH")
def space_to_depth(node: Source) -> Value:
    return rearranging.space_to_depth(node.input(0), node.attribute("block"))


@_keeps("BATCH_TO_SPACE_ND")
def batch_to_space(node: Source) -> Value:
    return rearranging.batch_to_space(node.input(0), shapes.integers(node.input(1), "blocks"), [(0, 0)] * 2)


@_keeps("SPACE_TO_BATCH_ND")
def space_to_batch(node: Source) -> Value:
    blocks = shapes.integers(node.input(1), "blocks")
    return rearranging.space_to_batch(node.input(0), blocks, pairs(node, 2, 2, "pads"), *_zero(node))


@_keeps("PAD", "PAD_V2")
def pad(node: Source) -> Value:
    x, value = node.input(0), node.optional(2)
    return Pad(pads=pairs(node, 1, x.rank, "pads"))(x, *(_zero(node) if value is None else [cast(value, x.dtype)]))


@_keeps("MIRROR_PAD")
def mirror_pad(node: Source) -> Value:
    x, mode = node.input(0), node.attribute("mode")
    if mode not in (0, 1):
        raise Error(f"the mode must be 0 (reflect) or 1 (symmetric), not {mode}")
    return rearranging.mirrored(x, pairs(node, 1, x.rank, "pads"), repeats_edge=mode == 1)


@_keeps("SLICE")
def slice_(node: Source) -> Value:
    return slicing.window(node.input(0), shapes.entries(node.input(1), "begin"), shapes.entries(node.input(2), "size"))


@_keeps("STRIDED_SLICE")
def strided_slice(node: Source) -> Value:
    """Unlike TensorFlow's, it slices an axis before dropping it, and that must leave one element."""
    x, masks = node.input(0), slicing.Masks(node.attribute("begin_mask"), node.attribute("end_mask"))
    starts, ends, steps = (shapes.entries(node.input(n), node.slots[n].name) for n in (1, 2, 3))
    if len(starts) != x.rank:
        raise Error(f"begin, end and strides must each have {x.rank} entries")
    y = slicing.strided_slice(x, starts, ends, steps, masks)
    dropped = [axis for axis in range(x.rank) if node.attribute("shrink_mask") >> axis & 1]
    if any(isinstance(step := steps[axis], int) and step < 0 for axis in dropped):
        raise Error("an axis that is dropped needs a positive stride")
    return reshaping.squeezed(y, dropped) if dropped else y


@_keeps("GATHER")
def gather(node: Source) -> Value:
    return Gather(axis=node.attribute("axis"))(node.input(0), forwards(node.input(1)))


@_keeps("EMBEDDING_LOOKUP")
def embedding_lookup(node: Source) -> Value:
    return Gather()(node.input(1), forwards(node.input(0)))


@_keeps("HASHTABLE_LOOKUP")
def hashtable_lookup(node: Source) -> Results:
    """By bisection, since the keys rise. One that is missing gives a row of zero bytes."""
    lookups, keys, table = node.all_inputs()
    conditions.require_equal(keys.shape[0], table.shape[0], f"{table.type} must have a row for each of {keys.type}")
    if not isinstance(count := keys.shape[0], int):
        raise UnsupportedError("a number of keys that is computed while the model runs is not supported")
    rows = filled(lookups.shape, 0, I32.dtype)
    for bit in reversed(range((count - 1).bit_length())):
        further = Minimum()(rows + (1 << bit), count - 1)
        rows = Where()(Gather()(keys, further) <= lookups, further, rows)
    hits = Equal()(Gather()(keys, rows), lookups)
    is_found = reshaped(hits, (*hits.shape, *[1] * (table.rank - 1)))
    return Where()(is_found, Gather()(table, rows), 0), cast(hits, U8.dtype)


@moves("FILL")
def fill(node: Source) -> Value:
    return Expand(shape=tuple(shapes.sizes(node.input(0), "a shape")))(node.input(1))


@computes("RANK")
def rank(node: Source) -> Value:
    return constant(np.int32(node.input(0).rank))
