"""An event as a script, from which the object writes it: the bytes known when exporting, with gaps for the rest.

A script is a series of pieces. Each is a count, that many bytes, and a code. The code's high half is a `Live` value,
and its low half says how to write that: as so many little-endian bytes, as digits, or not at all, to END the script.

The bytes are those that the host's writers give for the event, so its definition stays the only one.
"""

import enum
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from opsmith.trace.events import Event, Record
from opsmith.trace.text_writing import line_of

DECIMAL, HEXADECIMAL, END = 9, 10, 15
MOST_DIGITS = 20
_MOST_BYTES = 255  # of a piece


class Live(enum.IntEnum):
    """What is known only when the event happens."""

    TIME = 0
    THREAD = 1
    FUNCTION = 2
    CALLER = 3

    def __format__(self, style: str) -> str:
        """Its place in a line of text, which has no other zero."""
        return f"\0{self << 4 | (HEXADECIMAL if style == 'x' else DECIMAL):c}"

    def __str__(self) -> str:
        return format(self)


class Script(NamedTuple):
    code: bytes
    longest: int  # of what it can write


def script(format: str, event: Event, **fields: Any) -> Script:
    """`format` is "ctf" or "text". A field may be `Live`, as the time always is."""
    record = Record(event.name, Live.TIME, event.payload.complete(fields))
    code, longest = bytearray(), 0
    for known, gap in _packet(event, record) if format == "ctf" else _line(record):
        longest += len(known) + {DECIMAL: MOST_DIGITS, HEXADECIMAL: MOST_DIGITS, END: 0}.get(gap & 15, gap & 15)
        while len(known) > _MOST_BYTES:
            code += bytes([_MOST_BYTES, *known[:_MOST_BYTES], 0])
            known = known[_MOST_BYTES:]
        code += bytes([len(known), *known, gap])
    return Script(bytes(code), longest)


def _line(record: Record) -> Iterator[tuple[bytes, int]]:
    for known, gap in re.findall(rb"([^\0]*)\0(.)", f"{line_of(record)}\n\0{END:c}".encode(), re.DOTALL):
        yield known, gap[0]


def _packet(event: Event, record: Record) -> Iterator[tuple[bytes, int]]:
    """A live value lies where the packet changes when all its bits are set."""
    live = [field for field in event.payload.fields if isinstance(record.fields[field.name], Live)]
    zeros = record.fields | dict.fromkeys((field.name for field in live), 0)
    variants = [(Live.TIME, Record(event.name, 2**64 - 1, zeros))]
    variants += [(record.fields[it.name], Record(event.name, 0, zeros | {it.name: 2**it.bits - 1})) for it in live]
    blank, done = event.packet(Record(event.name, 0, zeros)), 0
    for value, variant in variants:
        changed = [at for at, (old, new) in enumerate(zip(blank, event.packet(variant), strict=True)) if old != new]
        yield blank[done : changed[0]], value << 4 | len(changed)
        done = changed[-1] + 1
    yield blank[done:], END
