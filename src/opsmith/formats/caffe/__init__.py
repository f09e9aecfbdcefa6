"""Caffe: a .prototxt with its .caffemodel, or the latter alone."""

from pathlib import Path

from opsmith.formats.caffe import kinds
from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "Caffe"
OPTIONS = ("weights",)


def recognises(head: bytes) -> bool:
    """Caffe's other files count too, so that `read` can say what they are."""
    return kinds.kind_of(head) is not None


def read(path: Path, cuts: Cuts, weights: Path | None = None) -> Graph:
    from opsmith.formats.caffe.file import NetFile
    from opsmith.formats.caffe.reader import Reader

    file = NetFile(path, weights)
    graph = Reader(file, cuts).graph()
    # Text never is: weights may be put beside it at any time.
    graph.is_self_contained = not file.is_text and weights is None
    return graph
