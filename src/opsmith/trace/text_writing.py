"""Writes events as plain text: Zephelin's line for each, after its time and thread."""

import os
from collections.abc import Iterable
from pathlib import Path

from opsmith import files
from opsmith.trace.events import EVENTS, Record


def line_of(record: Record) -> str:
    name, timestamp, fields = record
    line = EVENTS.named(name).line.write({"timestamp": timestamp, **fields})
    return f"[{timestamp} 0x{fields.get('thread_id', 0):x}] {line}"


def write_text(records: Iterable[Record], path: str | os.PathLike[str]) -> None:
    with files.writing(Path(path)) as file:
        file.writelines(f"{line_of(record)}\n".encode() for record in records)
