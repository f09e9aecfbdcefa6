"""Finds the files of a trace, and tells by its content how to read each."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opsmith import files
from opsmith.ir.errors import Error, located
from opsmith.trace.events import Record
from opsmith.trace.losses import Loss, Losses
from opsmith.trace.reading.batches import Batch, fields_of, filled
from opsmith.trace.reading.ctf import Scanner
from opsmith.trace.reading.guessing import choose_layout
from opsmith.trace.reading.layouts import Layout, known_layouts
from opsmith.trace.reading.mapping import Data, mapped
from opsmith.trace.reading.text import TextReader
from opsmith.trace.reading.tsdl import Parser

_LOOKALIKES = {(0, b"\x7fELF"): "an ELF file, which goes with --elf", (4, b"TFL3"): "a model, which goes with --model"}


class Stream(NamedTuple):
    format: str
    """"packet", "flat", "instrumentation" or "text"."""
    batches: Iterator[Batch]

    def records(self) -> Iterator[Record]:
        """In the order of the wire."""
        for batch in self.batches:
            for time, body, counts in zip(*batch, strict=True):
                yield Record(body[0], time, filled(fields_of(body), counts))


def open_streams(path: Path, metadata: Sequence[Path], losses: Losses) -> list[Stream]:
    """Those of a file, or of a folder. A `metadata` file in it, or beside it, stands in if none is given."""
    beside = (path if path.is_dir() else path.parent) / "metadata"
    if beside.is_file() and not metadata and (path.is_dir() or files.head(beside).startswith(b"/* CTF")):
        metadata = [beside]
    layouts = _layouts(metadata, losses)
    if not path.is_dir():
        data = mapped(path)
        if not (stream := _stream(data, str(path), layouts, losses)):
            raise Error(f"{path}: expected a trace (CTF, text, instrumentation or TEF), but {_instead(data)}")
        return [stream]
    try:
        members = sorted(it for it in path.iterdir() if it.is_file() and it != beside and it.name[0] != ".")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    streams = []
    for member in members:
        if stream := _stream(data := mapped(member), str(member), layouts, losses):
            streams.append(stream)
        elif data:
            losses.add(Loss("bytes", f"skipped the file: {_instead(data)}", str(member), 0, len(data)))
    if not streams and (members or not metadata):
        raise Error(f"{path}: expected a folder with the stream files of a CTF trace, but no file in it holds events")
    return streams


def _stream(data: Data, file: str, layouts: Sequence[Layout], losses: Losses) -> Stream | None:
    if _lookalike(data):
        return None
    if layout := choose_layout(data, layouts):
        return Stream(layout.name, Scanner(data, layout, file, losses).batches())
    reader = TextReader(data, file, losses)
    return Stream("text", reader.batches()) if reader.recognises() else None


def _layouts(paths: Sequence[Path], losses: Losses) -> list[Layout]:
    """The metadata's own comes first. It may define only some of the events."""
    known = known_layouts()
    if not paths:
        return known
    parser = Parser()
    for path in paths:
        with files.reading(path) as content:
            parser.read(files.decode_text(content))
    with located(str(paths[-1])):
        found = parser.metadata()
    for name, cause in found.unreadable.items():
        losses.add(Loss("note", f"events {name!r} cannot be read: {cause}", str(paths[-1])))
    if found.header is None:
        return [layout if layout.name == "instrumentation" else layout.with_kinds(found.kinds) for layout in known]
    kinds = next((layout.kinds for layout in known if layout.header == found.header), {})
    own = Layout(found.header, {**kinds, **found.kinds}, found.frequency)
    return [own, *(layout for layout in known if layout.header != own.header)] if own.kinds else known


def _lookalike(data: Data) -> str | None:
    return next((what for (at, magic), what in _LOOKALIKES.items() if data[at : at + len(magic)] == magic), None)


def _instead(data: Data) -> str:
    if what := _lookalike(data):
        return f"it is {what}"
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "it is text in UTF-16; save it as UTF-8"
    return f"its {len(data):,} bytes hold no whole event; it begins with {data[:24]!r}" if data else "it is empty"
