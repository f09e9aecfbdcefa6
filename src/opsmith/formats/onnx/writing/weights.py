"""Keeps weights as small as they are stored: what widens them is written, and whatever moves them is done first."""

from opsmith.formats.building import reshaped
from opsmith.formats.onnx.writing.nodes import standard
from opsmith.formats.onnx.writing.pairs import DequantizeLinear
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.types import FLOAT32, TensorType, is_float
from opsmith.ops.arithmetic import Cast, Mul
from opsmith.ops.quantized.movement import kept
from opsmith.ops.views import Expand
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
    if type(op) not in (DequantizeLinear, Cast) or (data := source.inputs[0].data) is None:
        return None
    if isinstance(op, DequantizeLinear):
        if (quantization := kept(node.op, [TensorType("int64", data.shape, op.quantization)])) is None:
            return None
        op = op.replace(quantization=quantization)
    return op(constant(node.op.reference(data), source.inputs[0].name))


def in_blocks(graph: Graph) -> Graph:
    """Integers of four bits, with a scale for each run along one axis, are a DequantizeLinear of blocks."""

    def rule(node: Node, _: object) -> Value | None:
        if type(node.op) is not Mul or not (cast := inputs_of(node.inputs[0], Cast)):
            return None
        steps, scales, y = cast[0], node.inputs[1], node.outputs[0]
        if steps.data is None or steps.dtype.name not in ("int4", "uint4") or y.dtype != FLOAT32:
            return None
        axis = next((a for a in range(1, y.rank) if scales.shape == replaced(steps.shape, a, 1) != steps.shape), 0)
        if not axis or steps.shape != y.shape:
            return None
        joined = (*y.shape[: axis - 1], y.shape[axis - 1] * y.shape[axis], *y.shape[axis + 1 :])
        inputs = [
            constant(steps.data.reshape(joined), steps.name),  # type: ignore[arg-type]
            reshaped(scales, y.shape[:axis] + y.shape[axis + 1 :]),
        ]
        real = standard("DequantizeLinear", inputs, y.type.with_shape(joined), axis=axis - 1, block_size=y.shape[axis])
        return reshaped(real, y.shape)

    return rewrite(graph, rule)
