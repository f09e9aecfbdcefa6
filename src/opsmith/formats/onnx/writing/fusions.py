"""Layers that are several of our operators, and one of ONNX's."""

from collections import Counter

import numpy as np

from opsmith.formats.onnx.writing.nodes import Standard, standard
from opsmith.formats.onnx.writing.spellings.windows import convolved
from opsmith.ir.graph import Graph, Node, Value, constant, originating
from opsmith.ir.types import FLOAT32, is_float
from opsmith.ops.arithmetic import Add, Mul
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.matmul import MatMul
from opsmith.ops.requantize import Requantize
from opsmith.passes.constants import folded
from opsmith.passes.rewriting import rewrite
from opsmith.passes.transposes import cancel_transposes


def fuse_layers(graph: Graph) -> Graph:
    """A product takes its bias, and a norm its scale and bias."""

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        if type(node.op) not in (Add, Mul):
            return None
        for x, operand in node.inputs, node.inputs[::-1]:
            if x.node and readers[x] == 1 and x.type == node.outputs[0].type and is_float(x.dtype):
                with originating(*x.node.origins, *node.origins):
                    if (y := _fused(x.node, operand, type(node.op) is Add)) is not None:
                        return y
        return None

    return rewrite(graph, rule)


def _fused(node: Node, operand: Value, is_term: bool) -> Value | None:
    op, y = node.op, node.outputs[0]
    if type(op) is MatMul and is_term and all(x.rank == 2 for x in node.inputs) and operand.shape == y.shape[1:]:
        return standard("Gemm", [*node.inputs, operand], y.type)
    if not isinstance(op, Standard) or op.name not in ("LayerNormalization", "InstanceNormalization"):
        return None
    x, scale, *bias = node.inputs
    trailing = () if op.name == "LayerNormalization" else (1,) * (y.rank - 2)
    if operand.shape != (1,) * (operand.rank - scale.rank - len(trailing)) + scale.shape + trailing:
        return None
    if not all(_holds_only(term, 0) for term in bias) or not (is_term or _holds_only(scale, 1)):
        return None
    if operand.shape != scale.shape:
        operand = operand.reshape(scale.shape)
        operand = ((operand.node and folded(operand.node)) or [operand])[0]
    return op(x, scale, operand) if is_term else op(x, operand, *bias)


def _holds_only(x: Value, number: float) -> bool:
    return x.data is not None and bool((x.data == number).all())


def fuse_requantizing(graph: Graph) -> Graph:
    """Sums of integers that are scaled in float32 are QLinearConv or QLinearMatMul, with the scale on the weight."""

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        op = node.op
        if not isinstance(op, Requantize) or op.rounding != "float32" or (op.low, op.high) != (None, None):
            return None
        (total, factor), y = node.inputs, node.outputs[0]
        if not total.node or not isinstance(product := total.node.op, IntegerConv | IntegerMatMul):
            return None
        x, weight, x_zero, weight_zero, *bias = total.node.inputs
        channels = () if factor.type.size == 1 else y.shape[-1:]
        if readers[total] > 1 or (x.dtype.itemsize, weight.dtype.itemsize, x.dtype) != (1, 1, y.dtype) or x_zero.rank:
            return None
        if total.shape != y.shape or weight_zero.rank or factor.type.size != (1, *factor.shape)[-1]:
            return None
        one, zero = constant(np.ones((), FLOAT32)), constant(np.array(op.zero_point, y.dtype))
        scales = [one, x_zero], [factor.reshape(channels), weight_zero.reshape(()), one, zero, *bias]
        with originating(*total.node.origins, *node.origins):
            if isinstance(product, IntegerConv) and product.dtype == "int32" and not product.symbols:
                return convolved("QLinearConv", product, x, weight, y.type, *scales)
            if isinstance(product, IntegerMatMul) and not bias and not channels:
                return standard("QLinearMatMul", [x, *scales[0], weight, *scales[1]], y.type)
        return None

    if not any(isinstance(node.op, Requantize) for node in graph.nodes):
        return graph
    return rewrite(cancel_transposes(graph), rule)
