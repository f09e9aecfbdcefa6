"""Operators that keep every element and change how they are arranged."""

import functools
import operator

from opsmith.formats import broadcasting, shapes
from opsmith.formats.building import as_scalar, required, reshaped, transposed
from opsmith.formats.indexing import sliced, tiled
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.formats.tflite.operands import integer, pairs
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ir.types import normalize_axes, normalize_axis
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pad import Pad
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
    return _expanded(node.input(0), integer(node, 1, "an axis"))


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
    axis = node.attribute("axis")
    return Concat(axis=axis)(*(_expanded(x, axis) for x in node.all_inputs()))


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
    x, block = node.ranked(0, 4), _block_size(node)
    batch, height, width, depth = *x.shape[:3], x.shape[3] // block**2
    y = transposed(reshaped(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    return reshaped(y, (batch, height * block, width * block, depth))


@moves("SPACE_TO_DEPTH")
def space_to_depth(node: Source) -> Value:
    x, block = node.ranked(0, 4), _block_size(node)
    batch, height, width, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]
    y = transposed(reshaped(x, (batch, height, block, width, block, depth)), (0, 1, 3, 2, 4, 5))
    return reshaped(y, (batch, height, width, depth * block**2))


@moves("SPACE_TO_BATCH_ND")
def space_to_batch(node: Source) -> Value:
    x, blocks = node.input(0), _blocks(node)
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    pads = ((0, 0), *pairs(node, 2, count, "pads"), *[(0, 0)] * len(rest))
    x = Pad(pads=pads)(x, node.zero())
    space = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    y = reshaped(x, (x.shape[0], *(size for pair in zip(space, blocks, strict=True) for size in pair), *rest))
    y = transposed(y, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, y.rank)))
    return reshaped(y, (x.shape[0] * dims.product(blocks), *space, *rest))


@moves("BATCH_TO_SPACE_ND")
def batch_to_space(node: Source) -> Value:
    x, blocks = node.input(0), _blocks(node)
    count, batch = len(blocks), x.shape[0] // dims.product(blocks)
    y = reshaped(x, (*blocks, batch, *x.shape[1:]))
    interleaved = [axis for number in range(count) for axis in (count + 1 + number, number)]
    y = transposed(y, (count, *interleaved, *range(2 * count + 1, y.rank)))
    y = reshaped(y, (batch, *map(operator.mul, x.shape[1:], blocks), *x.shape[count + 1 :]))
    for axis, (before, after) in enumerate(pairs(node, 2, count, "crops"), 1):
        conditions.require_at_least(y.shape[axis], before + after, f"the crops cut more from axis {axis} than it has")
        y = sliced(y, axis, before, y.shape[axis] - after)
    return y


def _expanded(x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _block_size(node: Source) -> int:
    if (block := node.attribute("block_size")) < 1:
        raise Error(f"the block size must be positive, not {block}")
    return block


def _blocks(node: Source) -> list[Dim]:
    blocks = shapes.integers(node.input(1), "a block shape")
    if len(blocks) >= node.input(0).rank or min(blocks, default=0) < 1:
        raise Error(f"{node.input(0).type} cannot be cut into blocks of {blocks}")
    return list(blocks)
