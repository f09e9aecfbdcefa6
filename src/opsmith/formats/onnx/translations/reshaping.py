"""Operators that keep every element and change how they are arranged."""

from opsmith.formats import shapes
from opsmith.formats.building import reshaped, transposed
from opsmith.formats.onnx.operands import choice, integers, with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, normalize_axes
from opsmith.ops.views import Expand


@translates("onnx", "Identity")
def identity(node: SourceNode) -> Value:
    return node.input(0)


@translates("onnx", "Dropout")
def dropout(node: SourceNode) -> Results:
    x, training = node.input(0), node.optional(2)
    if training is not None and (training.data is None or training.data.any()):
        raise UnsupportedError("training mode")
    for name in "ratio", "seed":  # they only concern training
        node.attribute(name, None)
    return x, Expand(shape=x.shape)(constant((BOOL if node.version >= 10 else x.dtype).type(1)))


@translates("onnx", "Reshape")
def reshape(node: SourceNode) -> Value:
    x, shape = node.input(0), shapes.sizes(node.input(1), "a shape")
    if not node.attribute("allowzero", 0):
        if 0 in shape[x.rank :]:
            raise Error(f"a 0 in the shape {dims.show(shape)} copies a dimension that the input does not have")
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return reshaped(x, shape)


@translates("onnx", "Flatten")
def flatten(node: SourceNode) -> Value:
    x, axis = node.input(0), node.attribute("axis", 1)
    axis = axis if axis == x.rank else x.type.axis(axis)
    return reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@translates("onnx", "Squeeze")
def squeeze(node: SourceNode) -> Value:
    x = node.input(0)
    axes = normalize_axes(integers(node, "axes", 1), x.rank)
    if not axes and any(isinstance(size, Expr) for size in x.shape):
        raise shapes.DataDependentError("no axes on a tensor with a free dimension, which leaves its rank open")
    if wrong := [axis for axis in axes if isinstance(x.shape[axis], int) and x.shape[axis] != 1]:
        raise Error(f"axis {wrong[0]} has size {x.shape[wrong[0]]}, not 1")
    return reshaped(x, (size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


@translates("onnx", "Unsqueeze")
def unsqueeze(node: SourceNode) -> Value:
    x, axes = node.input(0), integers(node, "axes", 1, required=True)
    shape = list(x.shape)
    for axis in sorted(normalize_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshaped(x, shape)


@translates("onnx", "Transpose")
def transpose(node: SourceNode) -> Value:
    x = node.input(0)
    return transposed(x, node.attribute("perm", range(x.rank)[::-1]))


@translates("onnx", "Expand")
def expand(node: SourceNode) -> Value:
    x = node.input(0)
    y: Value = Expand(shape=tuple(shapes.sizes(node.input(1), "a shape")))(x)
    return x if y.shape == x.shape and y.node and not y.node.conditions else y


@translates("onnx", "Tile")
def tile(node: SourceNode) -> Value:
    x, repeats = node.input(0), shapes.sizes(node.input(1), "repeats")
    if len(repeats) != x.rank:
        raise Error(f"repeats must be {x.rank} integers, not {dims.show(repeats)}")
    single: list[Dim] = []
    repeated: list[Dim] = []
    for count, size in zip(repeats, x.shape, strict=True):
        single += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    if single == repeated:
        return x
    y = Expand(shape=tuple(repeated))(reshaped(x, single))
    return reshaped(y, (count * size for count, size in zip(repeats, x.shape, strict=True)))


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
