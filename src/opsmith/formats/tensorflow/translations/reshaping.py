"""Operators that keep every element, and at most change how they are arranged."""

from opsmith.formats.meanings import rearranging, reshaping, shapes
from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.formats.meanings.indexing import tiled
from opsmith.formats.meanings.operands import integer, pairs
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.formats.tensorflow.tensors import PartialShape
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import normalize_axes
from opsmith.ops.concat import Concat


@translates(
    *("Identity", "RefIdentity", "Snapshot", "StopGradient", "PreventGradient", "CheckNumerics", "Print"),
    *("PlaceholderWithDefault", "NextIteration", "RefNextIteration"),
    takes_lists=True,
)
def identity(node: Source) -> Value:
    for remark in "message", "first_n", "summarize", "U", "dtype", "shape":
        node.attribute(remark, None)
    return node.input(0)


@translates("IdentityN", takes_lists=True)
def identities(node: Source) -> Results:
    return node.all_inputs()


@translates("EnsureShape")
def ensure_shape(node: Source) -> Value:
    return ensured(node.input(0), node.shape("shape"))


def ensured(x: Value, shape: PartialShape) -> Value:
    """`x`, with the sizes that it is said to have."""
    if shape is None:
        return x
    complaint = f"{x.type} does not have the shape {list(shape)}"
    if len(shape) != x.rank:
        raise Error(complaint)
    sizes = zip(x.shape, shape, strict=True)
    return reshaped(x, (own if it is None else conditions.require_equal(own, it, complaint) for own, it in sizes))


@translates("Reshape")
def reshape(node: Source) -> Value:
    return reshaping.reshaped_by(node.input(0), node.input(1))


@translates("Squeeze")
def squeeze(node: Source) -> Value:
    return reshaping.squeezed(node.input(0), node.integers("squeeze_dims", ()))


@translates("ExpandDims")
def expand_dims(node: Source) -> Value:
    return rearranging.expanded(node.input(0), integer(node, 1, "an axis"))


@translates("Transpose")
def transpose(node: Source) -> Value:
    x = node.input(0)
    return transposed(x, normalize_axes(shapes.integers(node.input(1), "an order"), x.rank))


@translates("Concat", "ConcatV2")
def concat(node: Source) -> Value:
    inputs = node.all_inputs()
    position, parts = (0, inputs[1:]) if node.kind == "Concat" else (max(len(inputs) - 1, 0), inputs[:-1])
    return Concat(axis=integer(node, position, "an axis"))(*parts)


@translates("Pack")
def pack(node: Source) -> Value:
    return rearranging.stacked(node.all_inputs(), node.setting("axis", int, 0))


@translates("BroadcastTo")
def broadcast_to(node: Source) -> Value:
    return reshaping.broadcast_to(node.input(0), tuple(shapes.sizes(node.input(1), "a shape")))


@translates("Tile")
def tile(node: Source) -> Value:
    return tiled(node.input(0), shapes.sizes(node.input(1), "repeats"))


@translates("DepthToSpace")
def depth_to_space(node: Source) -> Value:
    return node.in_layout(rearranging.depth_to_space(node.image(0, 4), node.setting("block_size", int)))


@translates("SpaceToDepth")
def space_to_depth(node: Source) -> Value:
    return node.in_layout(rearranging.space_to_depth(node.image(0, 4), node.setting("block_size", int)))


@translates("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND")
def between_space_and_batch(node: Source) -> Value:
    is_general = node.kind.endswith("ND")
    blocks = shapes.integers(node.input(1), "a block shape") if is_general else [node.setting("block_size", int)] * 2
    if node.kind.startswith("Space"):
        return rearranging.space_to_batch(node.input(0), blocks, pairs(node, 1 + is_general, len(blocks), "pads"))
    return rearranging.batch_to_space(node.input(0), blocks, pairs(node, 1 + is_general, len(blocks), "crops"))
