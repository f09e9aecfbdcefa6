"""TensorFlow Lite, which is also called LiteRT."""

from pathlib import Path

from opsmith import files
from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "TFLite"
OPTIONS = ("signature", "rounding")
ROUNDINGS = ("litert", "micro")
SUFFIXES = (".tflite",)
WRITE_OPTIONS = ("channels_last",)


def recognises(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def read(
    path: Path, cuts: Cuts, signature: str | None = None, rounding: str = "litert", as_stored: bool = False
) -> Graph:
    """`as_stored` gives the inputs the shapes that they have until an interpreter resizes them, and no free sizes."""
    from opsmith.formats.tflite.file import ModelFile
    from opsmith.formats.tflite.reader import Reader

    graph = Reader(ModelFile(path), cuts, signature, rounding).graph(as_stored)
    graph.is_self_contained = True
    return graph


def write(graph: Graph, path: Path, channels_last: bool = False) -> None:
    from opsmith.formats.tflite.writing.writer import Writer

    content = Writer(graph, channels_last).content()
    with files.writing(path) as file:
        file.write(content)
