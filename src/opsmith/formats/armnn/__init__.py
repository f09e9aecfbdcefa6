"""Arm NN's serialized networks."""

import struct
from pathlib import Path

from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "Arm NN"
OPTIONS = ("rounding",)
ROUNDINGS = ("litert", "micro", "onnx", "armnn")
SUFFIXES = (".armnn",)
WRITE_OPTIONS = ("layout",)

IDENTIFIER = b"ARMN"
_LATEST_ROOT = 64


def recognises(head: bytes) -> bool:
    """Arm NN never writes its identifier, so a file is also known by its root: a table of offsets at the start."""
    if head[4:8] == IDENTIFIER:
        return True
    root = int.from_bytes(head[:4], "little")
    if head[4:8].isalnum() or root not in range(4, _LATEST_ROOT, 4) or len(head) < root + 12:
        return False
    back, *offsets = struct.unpack_from("<iII", head, root)
    # The list of its fields is just before it, or is shared with a table anywhere after it.
    is_listed = back in (10, 12) or (back < 0 and back % 2 == 0)
    return is_listed and all(offset % 4 == 0 and 0 < offset < 2**31 for offset in offsets)


def read(path: Path, cuts: Cuts, rounding: str = "armnn") -> Graph:
    from opsmith.formats.armnn.file import ModelFile
    from opsmith.formats.armnn.reader import Reader

    graph = Reader(ModelFile(path), cuts, rounding).graph()
    graph.is_self_contained = True
    return graph


def write(graph: Graph, path: Path, layout: str | None = None) -> None:
    from opsmith.files import writing
    from opsmith.formats.armnn.writing import serialized

    content = serialized(graph, layout)
    with writing(path) as file:
        file.write(content)
