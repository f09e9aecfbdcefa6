"""Caffe: a .prototxt with its .caffemodel, or the latter alone."""

from pathlib import Path

from opsmith.formats.caffe import kinds
from opsmith.formats.cuts import Cuts, listed
from opsmith.ir.errors import warn
from opsmith.ir.graph import Graph

NAME = "Caffe"
OPTIONS = ("weights",)

_DOUBT = (
    "the pooling of {} may have the wrong size. Its rounding is read as BVLC's round_mode, but some forks of Caffe "
    "store ceil_mode in that field, with the opposite sense. To be sure, load its .prototxt"
)


def recognises(head: bytes) -> bool:
    """Caffe's other files count too, so that `read` can say what they are."""
    return kinds.kind_of(head) is not None


def read(path: Path, cuts: Cuts, weights: Path | None = None) -> Graph:
    from opsmith.formats.caffe.file import NetFile
    from opsmith.formats.caffe.reader import Reader

    file = NetFile(path, weights)
    try:
        graph = Reader(file, cuts).graph()
    finally:  # the wrong size may be why a later layer failed
        if file.doubtful_pools:
            warn(f"{path}: {_DOUBT.format(listed(file.doubtful_pools))}")
    # Text never is: weights may be put beside it at any time. And a warning must come at every start.
    graph.is_self_contained = not file.is_text and weights is None and not file.doubtful_pools
    return graph
