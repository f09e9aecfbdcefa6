"""What an event is, and the catalogue that keeps ids apart."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.ir.errors import Error
from opsmith.trace.events.fields import Field, Payload
from opsmith.trace.events.lines import Line

PACKET_HEADER = struct.Struct("<HHQH")
"""Stream, the packet's size in bits with this header, nanoseconds, id."""
FLAT_HEADER = struct.Struct("<IB")
"""Nanoseconds modulo 2**32, id."""
MAX_PACKET = 0xFFFF // 8

_WORD = re.compile(r"[A-Za-z]\w*", re.ASCII)

Types = Mapping[str, str | Sequence[str]]


class Record(NamedTuple):
    """One occurrence of an event."""

    name: str
    timestamp: int
    """In nanoseconds."""
    fields: dict[str, Any]


class Event:
    """`fields` maps each name to its type. The flat layout has the same less `cpu_id`, unless `flat_fields` says."""

    def __init__(
        self,
        name: str,
        fields: Types,
        *,
        id: int,
        stream: int = 0,
        flat_id: int | None = None,
        flat_fields: Types | None = None,
        text: str | None = None,
    ) -> None:
        self.name, self.id, self.stream, self.flat_id = name, id, stream, flat_id
        try:
            _check_word(name)
            for label, number, end in (
                ("id", id, 1 << 16),
                ("stream", stream, 1 << 16),
                ("flat_id", flat_id or 0, 256),
            ):
                if not isinstance(number, int) or not 0 <= number < end:
                    raise Error(f"{label} must be from 0 to {end - 1}, not {number!r}")
            self.payload = _payload(fields)
            self.flat_payload = _payload(flat_fields or {key: fields[key] for key in fields if key != "cpu_id"})
            self.text = text or self._plain_text()
            self.line = Line(self.text, self.payload.fields)
        except Error as error:
            raise Error(f"event {name!r}: {error}") from None

    def record(self, timestamp: int, /, **fields: Any) -> Record:
        """An occurrence, checked, with its values as a reader will find them. Lengths may be left out."""
        try:
            return Record(self.name, timestamp, self.payload.unpack(self._pack(self.payload.complete(fields)))[0])
        except (Error, TypeError) as error:
            raise Error(f"event {self.name!r}: {error}") from None

    def packet(self, record: Record) -> bytes:
        try:
            fields = record.fields
            payload = self._pack(fields if fields.keys() == self.payload.names else self.payload.complete(fields))
            bits = 8 * (PACKET_HEADER.size + len(payload))
            return PACKET_HEADER.pack(self.stream, bits, record.timestamp, self.id) + payload
        except Error as error:
            raise Error(f"event {self.name!r}: {error}") from None
        except struct.error:
            raise Error(f"event {self.name!r}: a time is whole nanoseconds from 0, not {record.timestamp!r}") from None

    def _pack(self, fields: Mapping[str, Any]) -> bytes:
        payload = self.payload.pack(fields)
        if PACKET_HEADER.size + len(payload) > MAX_PACKET:
            raise Error(f"its fields take {len(payload)} bytes, and a packet holds {MAX_PACKET - PACKET_HEADER.size}")
        return payload

    def _plain_text(self) -> str:
        shown = [field for field in self.payload.fields if field.name not in self.payload.counters]
        # Each item of an array is written with the array's name.
        labels = ["" if field.length is not None and field.kind != "char" else f"{field.name}=" for field in shown]
        return f"{self.name}:" + "".join(
            f" {label}{{{field.name}}}" for label, field in zip(labels, shown, strict=True)
        )

    def _meaning(self) -> tuple[object, ...]:
        return self.name, self.id, self.stream, self.flat_id, self.payload.fields, self.flat_payload.fields, self.text

    def __repr__(self) -> str:
        return f"<event {self.name}, id {self.id:#x} of stream {self.stream}>"


class Catalogue:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.by_name: dict[str, Event] = {}
        self.by_id: dict[tuple[int, int], Event] = {}
        """By stream and id."""
        self.by_flat_id: dict[int | None, Event] = {}
        for event in events:
            self.add(event)

    def add(self, event: Event) -> Event:
        """Refuses a name or an id that is taken, unless by the very same definition."""
        if old := self.by_name.get(event.name):
            if old._meaning() == event._meaning():
                return old
            raise Error(f"event {event.name!r} is already defined, in another way")
        if old := self.by_id.get((event.stream, event.id)):
            raise Error(f"event {event.name!r}: id {event.id:#x} of stream {event.stream} belongs to {old.name!r}")
        if old := self.by_flat_id.get(event.flat_id):
            raise Error(f"event {event.name!r}: flat id {event.flat_id:#x} belongs to {old.name!r}")
        self.by_name[event.name] = self.by_id[event.stream, event.id] = event
        if event.flat_id is not None:
            self.by_flat_id[event.flat_id] = event
        return event

    def named(self, name: object) -> Event:
        if not isinstance(name, str) or name not in self.by_name:
            raise Error(f"no event named {name!r} is defined; see opsmith.trace.define")
        return self.by_name[name]

    def __iter__(self) -> Iterator[Event]:
        return iter(self.by_name.values())


EVENTS = Catalogue()


def define(
    name: str,
    fields: Types,
    *,
    id: int,
    stream: int = 0,
    flat_id: int | None = None,
    flat_fields: Types | None = None,
    text: str | None = None,
) -> Event:
    """Define an event for every writer and reader."""
    return EVENTS.add(Event(name, fields, id=id, stream=stream, flat_id=flat_id, flat_fields=flat_fields, text=text))


def _payload(types: Types) -> Payload:
    if not isinstance(types, Mapping):
        raise Error(f"its fields must be a dict from names to types, such as {{'count': 'u32'}}, not {types!r}")
    fields = [Field.of(name, spelling) for name, spelling in types.items()]
    for field in fields:
        for word in (field.name, *field.labels):
            _check_word(word)
    return Payload(fields)


def _check_word(word: object) -> None:
    if not isinstance(word, str) or not _WORD.fullmatch(word):
        raise Error(f"{word!r} is not a name of letters, digits and underscores that begins with a letter")
