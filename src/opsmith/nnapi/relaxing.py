"""Moves the products of a relaxed model to float16. They are where a backend with float16 arithmetic gains."""

from opsmith import ops
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.types import FLOAT32
from opsmith.ops.conv import Conv
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import FullyConnected
from opsmith.passes.rewriting import rewrite, within_subgraphs


def relax(graph: Graph) -> Graph:
    def rule(node: Node, _: object) -> list[Value] | None:
        if not isinstance(node.op, Conv | FullyConnected | MatMul) or any(x.dtype != FLOAT32 for x in node.inputs):
            return None
        narrow = node.with_inputs([ops.cast(x, dtype="float16") for x in node.inputs])
        return [ops.cast(y, dtype="float32") for y in narrow.outputs]

    return rewrite(within_subgraphs(graph, relax), rule)
