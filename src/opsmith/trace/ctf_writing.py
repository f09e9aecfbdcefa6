"""Writes CTF 1.8 in Zephelin's packet layout: one event to a packet, a file for each stream, and TSDL metadata."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from opsmith import files
from opsmith.ir.errors import Error
from opsmith.trace.events import EVENTS, Event, Field, Record

_OWN_FILE = re.compile(r"metadata|stream[0-9]+\.ctf")

# A reader drops a leading underscore, which is how a field may have a name that TSDL reserves.
_RESERVED = re.compile(
    r"align|callsite|char|clock|const|double|enum|env|event|float|floating_point|int|integer|long|short|signed|stream"
    r"|string|struct|trace|typealias|typedef|unsigned|variant|void|\w+_t|float32|float64"
)

_HEAD = """\
struct event_header { uint64_t timestamp; uint16_t id; };
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { uint16_t stream_id; }; };"""
_STREAM = "event.header := struct event_header; packet.context := struct { uint16_t packet_size; };"


def write_ctf(records: Iterable[Record], folder: str | os.PathLike[str]) -> None:
    """Each stream's records must come in time order. An earlier trace in `folder` goes once the new one is whole."""
    with _replacing(Path(folder)) as unfinished, ExitStack() as stack:
        streams: dict[int, BinaryIO] = {}
        latest: dict[int, int] = {}
        for record in records:
            event = EVENTS.named(record.name)
            packet = event.packet(record)
            if event.stream not in streams:
                streams[event.stream] = stack.enter_context(files.writing(unfinished / f"stream{event.stream}.ctf"))
            if record.timestamp < latest.get(event.stream, 0):
                raise Error(f"cannot write {folder}: time goes back to {record.timestamp} ns at {record.name}")
            latest[event.stream] = record.timestamp
            streams[event.stream].write(packet)
        stack.enter_context(files.writing(unfinished / "metadata")).write(metadata(EVENTS).encode())


def metadata(events: Iterable[Event]) -> str:
    """The TSDL that declares these events."""
    events = list(events)
    header = [Field("", "u", 16), Field("", "u", 64)]
    types = dict(map(_type, [*header, *(field for event in events for field in event.payload.fields)]))
    lines = ["/* CTF 1.8 */", *(f"typealias {meaning} := {name};" for name, meaning in sorted(types.items())), _HEAD]
    lines += (f"stream {{ id = {stream}; {_STREAM} }};" for stream in sorted({event.stream for event in events}))
    for event in events:
        name = f'"{event.name}"' if _RESERVED.fullmatch(event.name) else event.name
        lines.append(f"event {{ stream_id = {event.stream}; name = {name}; id = {event.id:#x};")
        lines.append(f"  fields := struct {{ {' '.join(map(_declaration, event.payload.fields))} }}; }};")
    return "\n".join([*lines, ""])


def _type(field: Field) -> tuple[str, str]:
    """The name of its elements' type, and what that stands for."""
    if field.kind == "char":
        return "ctf_bounded_string_t", "integer { size = 8; align = 8; signed = false; encoding = UTF8; }"
    if field.kind == "f":
        exponent = 8 if field.bits == 32 else 11
        digits = f"exp_dig = {exponent}; mant_dig = {field.bits - exponent};"
        return f"float{field.bits}", f"floating_point {{ {digits} byte_order = le; align = 8; }}"
    prefix, signed = ("int", "true") if field.kind == "i" else ("uint", "false")
    align = 8 if field.bits >= 8 else 1
    return f"{prefix}{field.bits}_t", f"integer {{ size = {field.bits}; align = {align}; signed = {signed}; }}"


def _declaration(field: Field) -> str:
    type = _type(field)[0]
    if field.labels:
        labels = (f'"{label}"' if _RESERVED.fullmatch(label) else label for label in field.labels)
        type = f"enum : {type} {{ {', '.join(labels)} }}"
    length = "" if field.length is None else f"[{_identifier(str(field.length))}]"
    return f"{type} {_identifier(field.name)}{length};"


def _identifier(name: str) -> str:
    return f"_{name}" if _RESERVED.fullmatch(name) else name


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A new folder that takes the place of `folder` once it is whole. Readers take any file there for a stream."""
    target = Path(os.path.realpath(folder))
    unfinished, old = (target.parent / f".{os.urandom(8).hex()}.part" for _ in range(2))
    try:
        entries = sorted(target.iterdir()) if target.exists() else []
        if strangers := [it.name for it in entries if not (_OWN_FILE.fullmatch(it.name) and it.is_file())]:
            raise Error(f"cannot write {folder}: it holds {strangers[0]!r}, and a CTF trace needs a folder of its own")
        if target == Path.cwd():
            raise Error(f"cannot write {folder}: it is the working folder, and a CTF trace needs a folder of its own")
        unfinished.mkdir()
        try:
            yield unfinished
            if target.exists():
                shutil.copymode(target, unfinished)
                target.rename(old)
            unfinished.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            for leftover in unfinished, old:
                shutil.rmtree(leftover, ignore_errors=True)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror or error}") from error
