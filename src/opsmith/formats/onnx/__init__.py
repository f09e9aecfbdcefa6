"""ONNX."""

from pathlib import Path

from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "ONNX"


def recognises(head: bytes) -> bool:
    """ONNX has no magic number, but a model's first field is its IR version, a small integer."""
    return len(head) > 1 and head[0] == 0x08 and 0 < head[1] < 0x80


def read(path: Path, cuts: Cuts) -> Graph:
    from opsmith.formats.onnx.file import ModelFile
    from opsmith.formats.onnx.reader import Reader

    return Reader(ModelFile(path), cuts).graph()
