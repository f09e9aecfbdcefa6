"""Keeps weights as small as they are stored: what widens them is written, and whatever moves them is done first."""

from opsmith.formats.meanings.building import reshaped
from opsmith.formats.onnx.writing.nodes import Written, spelt_as
from opsmith.formats.onnx.writing.pairs import DequantizeLinear
from opsmith.formats.spelling import TargetNode, spells
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, TensorType, is_float
from opsmith.ops.arithmetic import Cast, Mul
from opsmith.ops.quantized.movement import kept
from opsmith.ops.views import Expand, Reshape, Transpose
from opsmith.passes.matching import inputs_of
from opsmith.passes.rewriting import rewrite

# In elements, for a node to be worth its place.
_FEWEST_WIDENED = 16
_FEWEST_REPEATED = 1 << 16


def is_kept_small(node: Node) -> bool:
    """Whether it makes a small constant large, and so must not be folded."""
    if not node.inputs or not (x := node.inputs[0]).is_constant:
        return False
    y = node.outputs[0]
    if type(node.op) is Expand:
        return dims.typical(y.type.size - x.type.size) >= _FEWEST_REPEATED
    widens = is_float(y.dtype) and x.dtype.itemsize < min(y.dtype.itemsize, 4)
    return type(node.op) is Cast and widens and dims.typical(x.type.size) >= _FEWEST_WIDENED


def moved(node: Node) -> Value | None:
    """A view of a widened constant, as a widened view of the constant."""
    if not node.op.view or node.op.is_symbolic or type(node.op) is Expand or (source := node.inputs[0].node) is None:
        return None
    op = source.op
    if type(op) not in (DequantizeLinear, Cast, Blocks) or (data := source.inputs[0].data) is None:
        return None
    stored = constant(node.op.reference(data), source.inputs[0].name)
    if isinstance(op, Blocks):
        return _moved_blocks(node.op, op, stored, *source.inputs)
    if isinstance(op, DequantizeLinear):
        quantization = kept(node.op, [TensorType("int64", data.shape, op.quantization)])
        return None if quantization is None else op.replace(quantization=quantization)(stored)
    return op(stored)


class Blocks(Written, register=False):
    """Integers times a scale for each run of `size` along an axis."""

    axis: int
    size: int

    def infer(self, steps: TensorType, scales: TensorType) -> TensorType:
        return TensorType(FLOAT32, steps.shape)


@spells("onnx", Blocks)
def _blocks(node: Node) -> list[TargetNode]:
    assert isinstance(node.op, Blocks)
    return spelt_as(node, "DequantizeLinear", *node.inputs, axis=node.op.axis, block_size=node.op.size)


def in_blocks(graph: Graph) -> Graph:
    """Finds integers of four bits that are cast, and scaled by what repeats along one axis."""

    def rule(node: Node, _: object) -> Value | None:
        if type(node.op) is not Mul or not (cast := inputs_of(node.inputs[0], Cast)):
            return None
        steps, scales = cast[0], node.inputs[1]
        if not steps.is_constant or steps.dtype.name not in ("int4", "uint4") or scales.dtype != FLOAT32:
            return None
        for axis, size in enumerate(steps.shape):
            if isinstance(size, int) and size > 1 and scales.shape == replaced(steps.shape, axis, 1):
                return Blocks(axis=axis, size=size)(steps, scales)
        return None

    return rewrite(graph, rule)


def _moved_blocks(view: Operator, op: Blocks, moved_steps: Value, steps: Value, scales: Value) -> Value | None:
    """If each block still lies along one axis."""
    if isinstance(view, Transpose):
        return op.replace(axis=view.order.index(op.axis))(moved_steps, view(scales))
    shape, inner = moved_steps.shape, dims.product(steps.shape[op.axis + 1 :])
    for axis, size in enumerate(shape if isinstance(view, Reshape) else ()):
        if dims.product(shape[axis + 1 :]) == inner and size % op.size == 0:
            return op.replace(axis=axis)(moved_steps, reshaped(scales, replaced(shape, axis, size // op.size)))
    return None
