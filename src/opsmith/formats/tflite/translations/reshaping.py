"""Operators that keep every element and change how they are arranged."""

from opsmith.formats.meanings import rearranging, reshaping, shapes
from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.formats.meanings.indexing import tiled
from opsmith.formats.meanings.operands import integer, pairs
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir.graph import Value
from opsmith.ir.types import normalize_axes
from opsmith.ops.concat import Concat
from opsmith.ops.quantized import reinterpreted


@moves("RESHAPE")
def reshape(node: Source) -> Value:
    x, given, stated = node.input(0), node.optional(1), node.attribute("new_shape")
    if given is None or given.rank != 1:
        return reshaped(x, () if stated == (0,) and x.type.size != 0 else stated)  # how old files write a scalar
    return reshaping.reshaped_by(x, given)


@moves("SQUEEZE")
def squeeze(node: Source) -> Value:
    return reshaping.squeezed(node.input(0), node.attribute("axes"))


@moves("EXPAND_DIMS")
def expand_dims(node: Source) -> Value:
    return rearranging.expanded(node.input(0), integer(node, 1, "an axis"))


@moves("TRANSPOSE")
def transpose(node: Source) -> Value:
    x = node.input(0)
    return transposed(x, normalize_axes(shapes.integers(node.input(1), "an order"), x.rank))


@computes("CONCATENATION")
def concatenation(node: Source) -> Value:
    parts = [node.input(0), *node.all_inputs()[1:]]
    if node.result.label is None or node.dtype().kind != "u":  # only uint8 parts may differ in their scales
        parts = [reinterpreted(x, node.result.label) for x in parts]
    return node.computed(Concat(axis=node.attribute("axis")), *parts)


@moves("PACK")
def pack(node: Source) -> Value:
    return rearranging.stacked(node.all_inputs(), node.attribute("axis"))


@moves("BROADCAST_TO")
def broadcast_to(node: Source) -> Value:
    return reshaping.broadcast_to(node.input(0), tuple(shapes.sizes(node.input(1), "a shape")))


@moves("TILE")
def tile(node: Source) -> Value:
    return tiled(node.input(0), shapes.sizes(node.input(1), "repeats"))


@moves("DEPTH_TO_SPACE")
def depth_to_space(node: Source) -> Value:
    return rearranging.depth_to_space(node.ranked(0, 4), node.attribute("block_size"))


@moves("SPACE_TO_DEPTH")
def space_to_depth(node: Source) -> Value:
    return rearranging.space_to_depth(node.ranked(0, 4), node.attribute("block_size"))


@moves("SPACE_TO_BATCH_ND")
def space_to_batch(node: Source) -> Value:
    blocks = shapes.integers(node.input(1), "a block shape")
    return rearranging.space_to_batch(node.input(0), blocks, pairs(node, 2, len(blocks), "pads"), node.zero())


@moves("BATCH_TO_SPACE_ND")
def batch_to_space(node: Source) -> Value:
    blocks = shapes.integers(node.input(1), "a block shape")
    return rearranging.batch_to_space(node.input(0), blocks, pairs(node, 2, len(blocks), "crops"))
