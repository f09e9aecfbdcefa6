"""opsmith's own format: a binary file, and a JSON form of the same tables. `docs/file-format.md` specifies both."""

import codecs
import re
from pathlib import Path

from opsmith.formats.cuts import Cuts
from opsmith.formats.osm.schema import IDENTIFIER
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph

NAME = "opsmith"
OPTIONS = ("rounding",)
ROUNDINGS = ("litert", "micro")
SUFFIXES = (".osm", ".json")
WRITE_OPTIONS = ()

_JSON = re.compile(r"(?s)(?:\s|(?://|#)[^\r\n]*+|/\*.*?\*/)*+\{\s*(?:[\"}#]|/[/*])")
_BINARY = re.compile(r"[\0-\x08\x0e-\x1f]")  # a protobuf message can begin with a line break and a brace


def recognises(head: bytes) -> bool:
    """Any JSON object, so that one of another kind is told what it lacks."""
    if head[4:8] == IDENTIFIER:
        return True
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return bool(_JSON.match(text)) and not _BINARY.search(text, 0, 512)


def read(path: Path, cuts: Cuts, rounding: str | None = None) -> Graph:
    # Only what this file needs, since importing takes longer than opening it.
    from opsmith.formats.osm import decoding, operators

    if rounding not in (None, *ROUNDINGS):
        raise Error(f"rounding must be 'litert' or 'micro', not {rounding!r}")
    with path.open("rb") as file:
        if file.read(8)[4:] == IDENTIFIER:
            from opsmith.formats.osm.binary import read
        else:
            from opsmith.formats.osm.text import read
        file.seek(0)
        try:
            model, buffers = read(file)
            graph = decoding.decoded(model, buffers)
        except RecursionError:
            raise Error("its parts are nested too deeply to be a model") from None
    if cuts.inputs or cuts.outputs:
        from opsmith.formats.osm.cutting import cut

        graph = cut(graph, cuts)
    operators.refuse_absent(graph)
    if rounding:
        from opsmith.passes.rounding import rounded_as

        return rounded_as(graph, rounding)
    graph.is_self_contained = not any(it.name.startswith(operators.CUSTOM) for it in model.operators)
    return graph


def write(graph: Graph, path: Path) -> None:
    from opsmith.files import writing
    from opsmith.formats.osm import binary, encoding, text

    model, weights = encoding.encoded(graph)
    with writing(path) as file:
        (text if path.suffix.lower() == ".json" else binary).write(model, weights, file)
