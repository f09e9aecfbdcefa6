"""Rewrites a graph until its nodes are those that layers can stand for."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from opsmith.formats.armnn.writing.recurrent import unrolled
from opsmith.formats.spelling import Spelling, TargetNode, opened
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph, Node, Results, Value, originating
from opsmith.ir.types import is_float
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Add, Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Resample
from opsmith.ops.logic import Comparison
from opsmith.ops.matmul import MatMul
from opsmith.ops.pad import Pad
from opsmith.ops.quantized import Dequantize, Quantize, Quantized, reinterpreted
from opsmith.ops.quantized.conversion import Reinterpret, relabelled
from opsmith.ops.quantized.movement import may_keep
from opsmith.ops.quantized.operations import Affine
from opsmith.ops.reduce import ArgExtreme
from opsmith.passes.constants import folded
from opsmith.passes.convolutions import fold_channel_arithmetic, fold_pads
from opsmith.passes.rewriting import rewrite
from opsmith.passes.transposes import cancel_transposes


def prepared(graph: Graph, spelling: Spelling) -> Graph:
    graph = _lowered(rewrite(graph, lambda node, _: _labelled(node)), spelling)
    graph = fold_channel_arithmetic(cancel_transposes(fold_pads(graph)))
    return rewrite(_lowered(graph, spelling), _with_bias)  # again, since axes have moved


def _lowered(graph: Graph, spelling: Spelling) -> Graph:
    def simpler(node: Node, _: object) -> Results | None:
        if not isinstance(node.op, Quantized):
            return unrolled(node)
        try:
            list(spelling(node))
        except UnsupportedError:
            return _in_floats(node.op, node.inputs)
        return None

    def tolerant(node: Node) -> Iterable[TargetNode]:
        """A conversion is never opened: what it is composed of would only be refused under another name."""
        return [] if isinstance(node.op, Quantize | Dequantize) else spelling(node)

    graph = rewrite(rewrite(graph, lambda node, _: _folded(node)), simpler)
    return opened(rewrite(graph, lambda node, _: _folded(node)), tolerant)


def _labelled(node: Node) -> Value | None:
    """Readers move the plain integers of quantized tensors. Arm NN has no such thing, so they keep their meaning."""
    op = node.op
    if isinstance(op, Reinterpret):
        return reinterpreted(node.inputs[0], op.quantization)
    is_joint = isinstance(op, Concat | Pad | Maximum | Minimum | Comparison)
    if not (is_joint or may_keep(op) or isinstance(op, Resample | ArgExtreme)):
        return None
    count = len(node.inputs) if is_joint else 1
    data = [x.node.inputs[0] if x.node and isinstance(x.node.op, Reinterpret) else x for x in node.inputs[:count]]
    own, *others = {x.type.quantization for x in data if x.data is None} or {None}
    if own is None or others or own.axis is not None:
        return None
    inputs, dtype = [*(relabelled(x, own) for x in data), *node.inputs[count:]], node.outputs[0].dtype.name
    output = None if isinstance(op, Comparison | ArgExtreme) else own
    y = Quantized(op=op, inputs=tuple(x.type.quantization for x in inputs), dtype=dtype, output=output)(*inputs)
    return relabelled(y, None)


def _in_floats(op: Quantized, inputs: Sequence[Value]) -> Value:
    """A quantized node as its operator between conversions, which is how Arm NN's reference backend runs any."""
    y: Value = op.op(*(Dequantize(quantization=q)(x) if q else x for x, q in zip(inputs, op.inputs, strict=True)))
    if op.output is None:
        return y
    y = y if (op.low, op.high) == (-math.inf, math.inf) else Clip(low=op.low, high=op.high)(y)
    return Quantize(dtype=op.dtype, quantization=op.output)(y)


def _folded(node: Node) -> list[Value] | None:
    """A layer of floats holds its weights as floats, so conversions of constants are done now."""
    if isinstance(node.op, Dequantize | Quantize | Reinterpret) and (data := node.inputs[0].data) is not None:
        type = node.outputs[0].type
        return [Value(type, node.inputs[0].name, data=node.op.evaluate([data], [type])[0])]
    return folded(node)


def _with_bias(node: Node, readers: Counter[Value]) -> Value | None:
    if type(node.op) is not Add:
        return None
    (y, bias), product = node.inputs, node.inputs[0].node
    if not (product and type(product.op) is MatMul and readers[y] == 1 and product.inputs[1].data is not None):
        return None
    if bias.data is None or bias.shape != y.shape[-1:] or not is_float(y.dtype):
        return None
    with originating(*product.origins, *node.origins):
        return Affine()(*product.inputs, bias)
