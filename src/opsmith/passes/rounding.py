"""Moves a graph from the integer arithmetic of one of TFLite's two runtimes to that of the other."""

import numpy as np

from opsmith.ir.control import Control
from opsmith.ir.errors import warn
from opsmith.ir.graph import Graph, Node, Results
from opsmith.ops.quantized.movement import kept, may_keep
from opsmith.ops.quantized.node import Quantized
from opsmith.passes.rewriting import replacements

_RUNTIMES = {"litert", "micro"}


def rounding_of(node: Node) -> str | None:
    """None if it rounds nothing: a quantized node that only moves integers has the default, whatever its source."""
    op = node.op
    if not isinstance(op, Quantized) or op.output is None:
        return None
    return None if may_keep(op.op) and kept(op.op, [x.type for x in node.inputs]) == op.output else op.rounding


def rounded_as(graph: Graph, runtime: str) -> Graph:
    """`runtime` is "litert" or "micro". Nodes that match ONNX or Arm NN stay as they are."""
    nodes = [node for part in graph.nested() for node in part.nodes]

    def differs(node: Node) -> bool:
        return rounding_of(node) in _RUNTIMES - {runtime}

    def rule(node: Node, _: object) -> Results | None:
        if isinstance(node.op, Control):
            return Node(node.op.with_graphs(changed), node.inputs).outputs
        return Node(node.op.replace(rounding=runtime), node.inputs).outputs if differs(node) else None

    def changed(graph: Graph) -> Graph:
        new = replacements(graph.nodes, graph.readers, rule)
        for old, value in new.items():
            value.name = old.name
        return graph.rebuilt(new)

    if not any(map(differs, nodes)):
        return graph
    if lstm := next(filter(_is_integer_lstm, nodes), None):
        advice = f"read the TFLite file with rounding {runtime!r} to change that"
        warn(f"{lstm.label} keeps the arithmetic that it was read with; {advice}")
    return changed(graph)


def _is_integer_lstm(node: Node) -> bool:
    """A reader composes one of plain integer operators, which state no rounding."""
    return any(it.kind.endswith("LSTM") for it in node.origins) and any(x.dtype == np.int16 for x in node.inputs)
