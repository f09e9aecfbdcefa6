"""Operators that keep every element and change how they are arranged."""

import functools
import operator

from opsmith.formats import broadcasting, rearranging, shapes
from opsmith.formats.building import as_scalar, required, reshaped, transposed
from opsmith.formats.indexing import tiled
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.formats.tflite.operands import integer, pairs
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ir.types import normalize_axes
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Equal, Where
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.views import Expand


@moves("RESHAPE")
def reshape(node: Source) -> Value:
    x, given, stated = node.input(0), node.optional(1), node.attribute("new_shape")
    if given is None or given.rank != 1:
        return reshaped(x, () if stated == (0,) and x.type.size != 0 else stated)  # how old files write a scalar
    shape = shapes.entries(given, "a shape")
    if any(isinstance(size, Value) for size in shape):
        # With a -1 among them their product is negative, and that is the only case in which `rest` is used.
        rest = as_scalar(x.type.size) / -functools.reduce(operator.mul, map(as_scalar, shape))
        shape = [Where()(Equal()(size, -1), rest, size) if isinstance(size, Value) else size for size in shape]
    return reshaped(x, (measured(size) if isinstance(size, Value) else size for size in shape))


@moves("SQUEEZE")
def squeeze(node: Source) -> Value:
    x = node.input(0)
    axes = {x.type.axis(axis) for axis in node.attribute("axes")}
    for axis, size in enumerate(x.shape):
        if axis in axes:
            conditions.require_equal(size, 1, f"axis {axis} of {x.type} must have size 1")
        elif not axes and isinstance(size, Expr):
            complaint = f"axis {axis} has size 1, so it changes the rank; fix the free dimensions when loading"
            x = required(x, 1 - shapes.equal(size, 1), complaint)
    return reshaped(x, (size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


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
    x, shape = node.input(0), tuple(shapes.sizes(node.input(1), "a shape"))
    complaint = f"{x.type} does not broadcast to {dims.show(shape)}"
    if x.rank > len(shape):
        raise Error(complaint)
    y: Value = Expand(shape=shape)(broadcasting.stretched(x, shape))
    for sizes in zip(y.shape, shape, strict=True):
        conditions.require_equal(*sizes, complaint)
    return y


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
