"""Operators that keep every element and change how they are arranged."""

import functools
import operator

from opsmith.formats.meanings import broadcasting, shapes
from opsmith.formats.meanings.axes import Axes
from opsmith.formats.meanings.building import as_scalar, required, reshaped, scalar, transposed
from opsmith.formats.meanings.indexing import tiled
from opsmith.formats.onnx.operands import choice, integers, late, with_rank
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, common_dtype, normalize_axes
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Equal, Where
from opsmith.ops.views import Expand


@translates("onnx", "Identity")
def identity(node: SourceNode) -> Value:
    return node.input(0)


@translates("onnx", "Dropout")
def dropout(node: SourceNode) -> Results:
    x, ratio, training = node.input(0), node.optional(1), node.optional(2)
    if training is not None:
        drops = scalar(training, "training_mode")
        if ratio is not None and shapes.known(drops) != [0]:
            drops = drops & (scalar(ratio, "ratio") > 0 if ratio.data is None else ratio.data.any())
        if (is_training := shapes.size(drops)) == 1:
            raise UnsupportedError("training mode")
        x = required(x, 1 - is_training, "training mode is not supported")
    for name in "ratio", "seed":  # they only concern training
        node.attribute(name, None)
    return x, Expand(shape=x.shape)(constant((BOOL if node.version >= 10 else x.dtype).type(1)))


@translates("onnx", "Reshape")
def reshape(node: SourceNode) -> Value:
    x, shape = node.input(0), shapes.entries(node.input(1), "a shape")
    if not node.attribute("allowzero", 0):
        if any(isinstance(size, int) and size == 0 for size in shape[x.rank :]):
            raise Error("a 0 in the shape copies a dimension that the input does not have")
        shape[: x.rank] = map(_unless_zero, shape, x.shape)
    if any(isinstance(size, Value) for size in shape):
        # With a -1 among them their product is negative, and that is the only case in which `rest` is used.
        rest = as_scalar(x.type.size) / -functools.reduce(operator.mul, map(as_scalar, shape))
        shape = [Where()(Equal()(size, -1), rest, size) if isinstance(size, Value) else size for size in shape]
    return reshaped(x, (measured(size) if isinstance(size, Value) else size for size in shape))


def _unless_zero(size: Dim | Value, otherwise: Dim) -> Dim | Value:
    if isinstance(size, Value):
        return Where()(Equal()(size, 0), otherwise, size)
    return otherwise if size == 0 else size


@translates("onnx", "Concat")
def concat(node: SourceNode) -> Value:
    """Exporters start a cache from an empty tensor of any shape."""
    first, axis = node.input(0), node.attribute("axis")
    parts = [x for x in node.all_inputs() if x.rank != first.rank or x.shape[x.type.axis(axis)] != 0]
    common_dtype(*(x.type for x in node.all_inputs()))
    return Concat(axis=axis)(*parts or node.all_inputs())


@translates("onnx", "Flatten")
def flatten(node: SourceNode) -> Value:
    x, axis = node.input(0), node.attribute("axis", 1)
    axis = axis if axis == x.rank else x.type.axis(axis)
    return reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@translates("onnx", "Squeeze")
def squeeze(node: SourceNode) -> Value:
    x = node.input(0)
    if (given := late(node, 1)) is not None:
        return reshaped(x, Axes(given, x.rank).removed(x.shape))
    axes = normalize_axes(integers(node, "axes", 1), x.rank)
    for axis, size in enumerate(() if axes else x.shape):
        if isinstance(size, Expr):
            complaint = f"axis {axis} has size 1, so it changes the rank; fix the free dimensions when loading"
            x = required(x, 1 - shapes.equal(size, 1), complaint)
    if wrong := [axis for axis in axes if isinstance(x.shape[axis], int) and x.shape[axis] != 1]:
        raise Error(f"axis {wrong[0]} has size {x.shape[wrong[0]]}, not 1")
    return reshaped(x, (size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


@translates("onnx", "Unsqueeze")
def unsqueeze(node: SourceNode) -> Value:
    x = node.input(0)
    if (given := late(node, 1)) is not None:
        return reshaped(x, Axes(given, x.rank + shapes.length(given, "axes")).inserted(x.shape))
    shape, axes = list(x.shape), integers(node, "axes", 1, required=True)
    for axis in sorted(normalize_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshaped(x, shape)


@translates("onnx", "Transpose")
def transpose(node: SourceNode) -> Value:
    x = node.input(0)
    return transposed(x, node.attribute("perm", range(x.rank)[::-1]))


@translates("onnx", "Expand")
def expand(node: SourceNode) -> Value:
    x, shape = node.input(0), shapes.entries(node.input(1), "a shape")
    for axis, size in enumerate(shape, x.rank - len(shape)):
        if isinstance(size, Value) and axis >= 0 and x.shape[axis] != 1:
            shape[axis - x.rank] = Where()(Equal()(size, 1), x.shape[axis], size)
    wanted = tuple(measured(size) if isinstance(size, Value) else size for size in shape)
    common = broadcasting.common_shape(x.shape, wanted)
    for size, result in zip(wanted[::-1], common[::-1], strict=False):
        if size not in (1, result):
            fits = dims.maximum(shapes.equal(size, result), shapes.equal(size, 1))
            conditions.require_true(fits, f"shapes {dims.show(x.shape)} and {dims.show(wanted)} do not broadcast")
    x = broadcasting.stretched(x, common)
    y: Value = Expand(shape=common)(x)
    return x if y.shape == x.shape and y.node and not y.node.conditions else y


@translates("onnx", "Tile")
def tile(node: SourceNode) -> Value:
    return tiled(node.input(0), shapes.sizes(node.input(1), "repeats"))


@translates("onnx", "DepthToSpace")
def depth_to_space(node: SourceNode) -> Value:
    x, block, blocks_first = _blocks(node)
    batch, channels, height, width = x.shape
    depth = channels // block**2
    if blocks_first:
        y = transposed(reshaped(x, (batch, block, block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        y = transposed(reshaped(x, (batch, depth, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshaped(y, (batch, depth, height * block, width * block))


@translates("onnx", "SpaceToDepth")
def space_to_depth(node: SourceNode) -> Value:
    x, block, blocks_first = _blocks(node)
    batch, channels, height, width = x.shape
    y = reshaped(x, (batch, channels, height // block, block, width // block, block))
    y = transposed(y, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return reshaped(y, (batch, channels * block**2, height // block, width // block))


def _blocks(node: SourceNode) -> tuple[Value, int, bool]:
    """The input, the block size, and whether the place in a block varies more slowly than the channel."""
    mode, block = choice(node, "mode", ("DCR", "CRD")), node.attribute("blocksize")
    if block < 1:
        raise Error(f"blocksize must be positive, not {block}")
    return with_rank(node, 0, 4, 4), block, mode == "DCR"
