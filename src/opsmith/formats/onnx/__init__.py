"""ONNX."""

from pathlib import Path

from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "ONNX"
OPTIONS = ()
SUFFIXES = (".onnx",)
WRITE_OPTIONS = ()


def recognises(head: bytes) -> bool:
    """ONNX has no magic number, but a model's first field is its IR version, a small integer."""
    return len(head) > 1 and head[0] == 0x08 and 0 < head[1] < 0x80


def read(path: Path, cuts: Cuts) -> Graph:
    from opsmith.formats.onnx.file import NEWEST_OPSET, ModelFile, parse
    from opsmith.formats.onnx.reader import Reader

    file = ModelFile(parse(path), path)
    graph = Reader(file, cuts).graph()
    graph.is_self_contained = not file.tensors.has_external_data and file.opsets.get("", 0) <= NEWEST_OPSET
    return graph


def write(graph: Graph, path: Path) -> None:
    from opsmith.formats.onnx import writing

    writing.write(graph, path)
