"""ONNX."""

from pathlib import Path

from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "ONNX"
OPTIONS = ()
SUFFIXES = (".onnx",)
WRITE_OPTIONS = ()

_SAVED_MODEL = b"\x08\x01\x12"  # how TensorFlow's begins. ONNX's first version had no opsets, and is not read.


def recognises(head: bytes) -> bool:
    """ONNX has no magic number, but a model's first field is its IR version, a small integer."""
    starts_with_version = len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 0x80
    # Another field follows it. A safetensors file begins with a length, whose first byte may be the same.
    return starts_with_version and head[2] >= 0x08 and not head.startswith(_SAVED_MODEL)


def read(path: Path, cuts: Cuts) -> Graph:
    from opsmith.formats.onnx.file import ModelFile, parse
    from opsmith.formats.onnx.reader import Reader

    file = ModelFile(parse(path), path)
    graph = Reader(file, cuts).graph()
    graph.is_self_contained = not file.tensors.has_external_data and not file.is_newer
    return graph


def write(graph: Graph, path: Path) -> None:
    from opsmith.formats.onnx import writing

    writing.write(graph, path)
