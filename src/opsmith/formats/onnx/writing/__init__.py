"""Writes standard ONNX.

A graph is rewritten until each node has a spelling (`lowering.py`, `spellings/`). Its sizes then become arithmetic on
shapes and its subgraphs bodies (`scopes.py`), and the result is stored at the lowest opset that has it (`file.py`).
"""

import warnings
from pathlib import Path

from opsmith.formats.onnx.writing import spellings  # noqa: F401  (they register)
from opsmith.formats.onnx.writing.file import write_model
from opsmith.formats.onnx.writing.lowering import prepared, spelling
from opsmith.formats.onnx.writing.scopes import main_body
from opsmith.formats.spelling import spelt_nodes
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph


def write(graph: Graph, path: Path) -> None:
    stateless = graph.stateless()
    _check_names(stateless)
    ready = prepared(stateless)
    targets = spelt_nodes((node for inner in ready.nested() for node in inner.nodes), spelling, "ONNX")
    write_model(graph, main_body(ready, targets), path)
    if graph.state:
        inputs, outputs = (list(names)[-len(graph.state) :] for names in (stateless.inputs, stateless.outputs))
        pairs = ", ".join(f"{after!r} back in as {before!r}" for before, after in zip(inputs, outputs, strict=True))
        warnings.warn(f"ONNX keeps no state, so each run of {path} starts afresh unless you feed {pairs}", stacklevel=4)


def _check_names(graph: Graph) -> None:
    if not graph.outputs:
        raise Error("an ONNX model needs an output")
    if "" in graph.inputs or "" in graph.outputs:
        raise Error("in ONNX every input and output needs a name")
    for name, value in graph.outputs.items():
        if graph.inputs.get(name, value) is not value:
            raise Error(f"in ONNX an output cannot have the name of an input, as {name!r} has")
