"""On a microcontroller, a model means by default what it does to TFLite Micro, which it may stand in for."""

import os
from pathlib import Path
from typing import Any

from opsmith import formats
from opsmith.api import load
from opsmith.formats import tflite
from opsmith.formats.tflite.file import ModelFile
from opsmith.formats.tflite.reader import stored_shapes
from opsmith.ir.control import Control
from opsmith.ir.graph import Graph, Node, Results
from opsmith.lang.targets import Target
from opsmith.ops.quantized.node import Quantized
from opsmith.passes.rewriting import replacements


def load_for(target: Target, path: str | os.PathLike[str], **reading: Any) -> Graph:
    """Like TFLite Micro, a microcontroller takes a file's inputs in their stored shapes, unless others are given."""
    graph = load(path, **reading)
    if not target.microcontroller or formats.identify(Path(path)).NAME != tflite.NAME:
        return graph
    stored = stored_shapes(ModelFile(Path(path)), reading.get("signature"))
    inputs = {name: shape for name, shape in stored.items() if name in graph.inputs} | dict(reading.get("inputs", {}))
    # An integer LSTM takes its arithmetic while it is read, so `as_micro` would come too late for it.
    return load(path, **{"rounding": "micro", **reading, "inputs": inputs})


def as_micro(graph: Graph) -> Graph:
    """Nodes that match LiteRT now match TFLite Micro. Those of ONNX and Arm NN stay as they are."""

    def rule(node: Node, _: object) -> Results | None:
        if isinstance(node.op, Control):
            return Node(node.op.with_graphs(as_micro), node.inputs).outputs
        if isinstance(node.op, Quantized) and node.op.rounding == "litert":
            return Node(node.op.replace(rounding="micro"), node.inputs).outputs
        return None

    new = replacements(graph.nodes, graph.readers, rule)
    ends = graph.rebuilt(new)
    state = {name: it._replace(after=new.get(it.after, it.after)) for name, it in graph.state.items()}
    return Graph(ends.inputs, ends.outputs, ends.name, ends.sizes, state, rules=graph.rules, metadata=ends.metadata)
