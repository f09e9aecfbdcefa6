"""Takes quantization out of a graph, so that later passes and kernels see only plain integers and floats."""

from opsmith.ir.control import Control
from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ops.quantized import Dequantize, Quantize, Quantized
from opsmith.ops.quantized.conversion import Reinterpret
from opsmith.passes.composition import expand
from opsmith.passes.rewriting import rewrite


def strip_quantization(graph: Graph) -> Graph:
    """Subgraphs are left to the caller."""
    if not any(value.type.quantization for node in graph.nodes for value in (*node.inputs, *node.outputs)):
        return graph
    graph = rewrite(graph, lambda node, _: _integer_product(node))
    graph = expand(graph, keep=lambda node: not isinstance(node.op, Quantized | Quantize | Dequantize))
    plain = {
        value: Value(value.type.with_quantization(None), value.name, data=value.data)
        for value in (*graph.inputs.values(), *graph.constants())
        if value.type.quantization
    }
    for node in graph.nodes:
        op, inputs = node.op, tuple(plain.get(value, value) for value in node.inputs)
        if isinstance(op, Control):
            op = op.replace(types=tuple(type.with_quantization(None) for type in op.types))
        if isinstance(op, Reinterpret):
            plain[node.outputs[0]] = inputs[0]
        elif inputs != node.inputs or op is not node.op:
            with originating(*node.origins):
                plain |= zip(node.outputs, Node(op, inputs).outputs, strict=True)
    return graph.rebuilt(plain)


def _integer_product(node: Node) -> Value | None:
    """A product of two tensors of bytes is summed in integers even where its result stays float."""
    if node.op.quantizes != "product" or len(node.inputs) < 2:
        return None
    stored, quantizations = [], []
    for maker in (x.node for x in node.inputs[:2]):
        if not (maker and isinstance(maker.op, Dequantize) and maker.inputs[0].dtype.itemsize == 1):
            return None
        stored.append(maker.inputs[0])
        quantizations.append(maker.op.quantization)
    if stored[0].data is not None or stored[1].data is None:
        return None
    biases = node.inputs[2:]
    op = Quantized(op=node.op, inputs=(*quantizations, *[None] * len(biases)), dtype="float32", output=None)
    result: Value = op(*stored, *biases)
    return result
