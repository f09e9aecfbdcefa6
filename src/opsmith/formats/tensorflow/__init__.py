"""TensorFlow's frozen graphs: a GraphDef, binary or text."""

import itertools
import re
from pathlib import Path

from opsmith.formats import messages
from opsmith.formats.cuts import Cuts
from opsmith.ir.graph import Graph

NAME = "TensorFlow"
OPTIONS = ()


def recognises(head: bytes) -> bool:
    """A graph has no magic number, but it is a list of nodes, and each begins with a name and an operator."""
    if (text := messages.as_text(head)) is not None:
        return "node" in messages.top_names(text)
    fields = itertools.dropwhile(lambda field: field[0] in (2, 4), messages.leading_fields(head))  # library, versions
    match next(fields, None):
        case 1, bytes(node):
            match list(itertools.islice(messages.leading_fields(node), 2)):
                case [(1, bytes(name)), (2, bytes(kind))]:
                    return bool(re.fullmatch(rb"[^\0- ]+", name) and re.fullmatch(rb"[A-Z_][\w>]*", kind))
    return False


def read(path: Path, cuts: Cuts) -> Graph:
    from opsmith.formats.tensorflow.file import GraphFile
    from opsmith.formats.tensorflow.reader import Reader

    file = GraphFile(path)
    graph = Reader(file, cuts).graph()
    graph.is_self_contained = not file.is_newer  # its warning must come at every start
    return graph
