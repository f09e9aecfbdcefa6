"""Keeps weights as small as they are stored: what widens them is written, and whatever moves them is done first."""

from opsmith.formats.onnx.writing.pairs import DequantizeLinear
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.types import TensorType, is_float
from opsmith.ops.arithmetic import Cast
from opsmith.ops.quantized.movement import kept

_FEWEST = 16  # elements that are worth a node


def is_decoding(node: Node) -> bool:
    if type(node.op) is not Cast or (data := node.inputs[0].data) is None:
        return False
    return (
        data.size >= _FEWEST
        and data.itemsize < min(node.outputs[0].dtype.itemsize, 4)
        and is_float(node.outputs[0].dtype)
    )


def moved(node: Node) -> Value | None:
    """A view of a widened constant, as a widened view of the constant."""
    if not node.op.view or node.op.is_symbolic or (source := node.inputs[0].node) is None:
        return None
    if not (isinstance(source.op, DequantizeLinear) or is_decoding(source)) or source.inputs[0].data is None:
        return None
    op, stored = source.op, source.inputs[0]
    if isinstance(op, DequantizeLinear):
        if (quantization := kept(node.op, [TensorType("int64", stored.shape, op.quantization)])) is None:
            return None
        op = op.replace(quantization=quantization)
    return op(constant(node.op.reference(stored.data), stored.name))
