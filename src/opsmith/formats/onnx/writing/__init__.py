"""Writes standard ONNX.

A graph is rewritten until each node has a spelling (`lowering.py`, `spellings/`). Its sizes then become arithmetic on
shapes and its subgraphs bodies (`scopes.py`), and the result is stored at the lowest opset that has it (`file.py`).
"""

from pathlib import Path

from opsmith.formats.onnx.writing import spellings  # noqa: F401  (they register)
from opsmith.formats.onnx.writing.file import write_model
from opsmith.formats.onnx.writing.lowering import prepared, spelling
from opsmith.formats.onnx.writing.scopes import main_body
from opsmith.formats.spelling import spelt_nodes
from opsmith.ir.errors import Error, warn
from opsmith.ir.graph import Graph
from opsmith.ir.names import Names


def write(graph: Graph, path: Path) -> None:
    stateless = graph.stateless()
    if not stateless.outputs or "" in stateless.inputs or "" in stateless.outputs:
        raise Error("an ONNX model needs an output, and a name for every input and output")
    new_names = _apart_from_inputs(stateless)
    outputs = {new_names.get(name, name): y for name, y in stateless.outputs.items()}
    source = Graph(stateless.inputs, outputs, graph.name, graph.sizes, rules=graph.rules, metadata=graph.metadata)
    initial = dict(zip(list(source.inputs)[len(graph.inputs) :], graph.state.values(), strict=True))

    ready = prepared(source)
    targets = spelt_nodes((node for inner in ready.nested() for node in inner.nodes), spelling, "ONNX")
    write_model(source, main_body(ready, targets), {name: state.initial for name, state in initial.items()}, path)

    for old, new in new_names.items():
        warn(f"in ONNX an output cannot have the name of an input, so in {path} the output {old!r} is {new!r}")
    if initial:
        pairs = zip(initial, list(outputs)[len(graph.outputs) :], strict=True)
        advice = ", ".join(f"{after!r} back in as {before!r}" for before, after in pairs)
        warn(f"ONNX keeps no state, so each run of {path} starts afresh unless you feed {advice}")


def _apart_from_inputs(graph: Graph) -> dict[str, str]:
    """New names for the outputs that need one. Arm NN numbers its inputs and its outputs alike from 0."""
    names = Names([*graph.inputs, *graph.outputs])
    return {
        name: names.unique(f"{name}_out") for name, y in graph.outputs.items() if graph.inputs.get(name, y) is not y
    }
