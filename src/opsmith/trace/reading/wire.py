"""Decodes the event at an offset, and judges whether one really starts there. The wire has no checksum."""

import itertools
import re
import struct
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TypeAlias

from opsmith.trace.events import Payload
from opsmith.trace.reading.batches import Body, Counts, body_of
from opsmith.trace.reading.counters import Counters
from opsmith.trace.reading.layouts import DUMP_MARKERS, START_TAG, Kind, Layout
from opsmith.trace.reading.mapping import Data

_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
UNKNOWN = "?"
"""The name of a packet that no definition fits. Its fields are its stream and id."""

_LETTER = rb"[\t\n\r\x1b -~]"
TEXT = re.compile(_LETTER + b"+")
_MUCH_TEXT = 32  # no event begins with so many letters, though a named event may with 25
_MOST_BYTES = 8191
_MOST_LETTERS, _MOST_NUMBERS = 1024, 32  # in a field of a layout without sizes
_MOST_ID = 0x3FF  # of an unknown packet; Zephyr's stay well below
_CHAIN = 4  # events in a row that show a layout without sizes to be in step
_WEAK = 16  # an event of fewer bytes can be read into almost anything
_NEAR = 1 << 26  # nanoseconds

Place: TypeAlias = tuple[int, str]
"""A number's offset, and its code for `struct`."""


class Found(NamedTuple):
    body: Body
    time: int | None
    size: int
    places: tuple[Place, ...]
    """Of its timestamp, and of each of its counts."""
    counts: Counts = ()


class Wire:
    def __init__(self, data: Data, layout: Layout) -> None:
        self.data = data
        self.layout = layout
        self.is_framed = layout.name == "packet"
        self.markers = (START_TAG, *DUMP_MARKERS) if layout.name == "instrumentation" else (START_TAG,)
        self._names = [name for name, _ in layout.header]
        self._header = struct.Struct("<" + "".join(_CODES[size] for _, size in layout.header))
        self._offsets = {name: sum(size for _, size in layout.header[:n]) for n, name in enumerate(self._names)}
        self._clock = self._offsets.get("timestamp", 0), _CODES[dict(layout.header).get("timestamp", 8)]
        self._counters = Counters()
        self._streams = {stream for stream, _ in layout.kinds}
        self._starts = self._pattern()
        self.identify = struct.Struct(
            "<" + "".join(f"{size}x" if name == "timestamp" else _CODES[size] for name, size in layout.header)
        ).unpack_from
        """The header at an offset, less its time."""

    def decode(self, at: int) -> Found | None:
        """None if no event can start here. Raises `struct.error` if the data ends inside it."""
        header = dict(zip(self._names, self._header.unpack_from(self.data, at)))  # noqa: B905 (for speed)
        key = header.get("stream_id", 0), header["id"]
        if "packet_size" in header:
            return self._packet(at, key, header["packet_size"], header.get("timestamp"))
        if not (kind := self.layout.kinds.get(key)):
            return None
        fields, end = _unpack(kind.payload, self.data, at + self._header.size)
        if fields is None or not _is_plausible(kind.payload, fields):
            return None
        if self.is_text(at, min(max(end - at, _WEAK), _MUCH_TEXT)):
            return None
        if "" in fields.values() and kind.payload.pack(fields) != self.data[at + self._header.size : end]:
            return None  # an empty name has nothing after it
        time, clock = header.get("timestamp"), self._clock
        if "thread_name" in fields and not _is_plausible_call(kind.name, fields):
            return None
        if time is None and (place := _places(kind.payload, fields, ["timestamp"], self._header.size)):
            time, clock = fields.pop("timestamp"), place["timestamp"]
        return None if (time or 0) >> 62 else self._found(kind, fields, time, end - at, clock)

    def _found(self, kind: Kind, fields: dict[str, Any], time: int | None, size: int, clock: Place) -> Found:
        if not (names := self._counters.choose(kind.name, kind.payload)):
            return Found(body_of(kind.name, fields), time, size, (clock,))
        places = _places(kind.payload, fields, names, self._header.size)
        places = {name: place for name, place in places.items() if place > clock}
        counts = tuple(fields[name] for name in places)
        return Found(body_of(kind.name, fields | dict.fromkeys(places)), time, size, (clock, *places.values()), counts)

    def _packet(self, at: int, key: tuple[int, int], bits: int, time: int | None) -> Found | None:
        size = bits // 8
        if bits % 8 or size < self._header.size or key[0] not in self._streams or (time or 0) >> 62:
            return None
        if not (kind := self.layout.kinds.get(key)) and key[1] > _MOST_ID:
            return None
        if len(payload := self.data[at + self._header.size : at + size]) < size - self._header.size:
            raise struct.error
        try:
            fields, end = _unpack(kind.payload, payload, 0) if kind else (None, 0)
        except struct.error:
            fields = None
        if kind and fields is not None and end == len(payload):
            return self._found(kind, fields, time, size, self._clock)
        return Found((UNKNOWN, ("stream", "id"), key), time, size, (self._clock,))

    def marker(self, at: int) -> bytes | None:
        return next((marker for marker in self.markers if self.data[at : at + len(marker)] == marker), None)

    def is_text(self, at: int, size: int) -> bool:
        return TEXT.fullmatch(self.data[at : at + size]) is not None

    def text_around(self, at: int) -> tuple[int, int]:
        """Where the lines of text at an offset begin and end, nearly. (0, 0) if there are none."""
        before, after = (TEXT.match(it) for it in (self.data[max(at - 256, 0) : at][::-1], self.data[at : at + 256]))
        start, end = at - (before.end() if before else 0), at + (after.end() if after else 0)
        return (start, end) if after and end - start >= 8 and b"\n" in self.data[start:end] else (0, 0)

    def starts(self, start: int, end: int) -> Iterator[int]:
        """The offsets in a range at which there is a marker, or an event that the ones after it bear out."""
        while (match := self._starts.search(self.data, start, end + 2 * _MUCH_TEXT)) and match.start() < end:
            if self.marker(start := match.start()) or self._is_in_step(start):
                yield start
            start += 1

    def chain(self, at: int, count: int) -> list[Found]:
        """The events that follow one another from an offset, up to a count."""
        chain: list[Found] = []
        try:
            while len(chain) < count and (found := self.decode(at)):
                chain.append(found)
                at += found.size
        except struct.error:
            pass
        return chain

    def is_cut(self, at: int) -> bool:
        """Whether what is left could be the start of an event."""
        try:
            self.decode(at)
        except struct.error:
            return True
        return False

    def _is_in_step(self, at: int) -> bool:
        if not (chain := self.chain(at, 1 if self.is_framed else _CHAIN)):
            return False
        if self.is_framed:  # a stream, an id and a size that agree are no accident
            return chain[0].body[0] != UNKNOWN
        first, end = chain[0], at + sum(found.size for found in chain)
        if len(chain) < _CHAIN and not (self.marker(end) or self.is_text(end, 8) or self.is_cut(end)):
            return False
        if first.time is None:
            return len(chain) > 1 and all(any(found.body[2]) for found in chain)
        if self.data[at - 1 : at] == b"\n" and (len(chain) > 1 or self.is_text(end, 8)):
            return True
        if len(chain) == 1:
            return first.size >= _WEAK
        times = [found.time for found in chain if found.time is not None]
        step, *later = [
            (b - a) % (1 << 8 * struct.calcsize(first.places[0][1])) for a, b in itertools.pairwise(times)
        ] or [0]
        return step < (max(_NEAR, 2 * max(later, default=0)) if first.size < _WEAK else 1 << 40)

    def _pattern(self) -> re.Pattern[bytes]:
        """Matches before every known stream and id, so that Python need not look at each byte of a long stretch."""
        choices = []
        for stream in sorted(self._streams):
            values = {"stream_id": {stream}, "id": {id for owner, id in self.layout.kinds if owner == stream}}
            parts = [
                b"(?:%s)" % b"|".join(re.escape(n.to_bytes(size, "little")) for n in values[name] if n < 256**size)
                if name in values
                else b".{%d}" % size
                for name, size in self.layout.header
            ]
            choices.append(b"".join(parts))
        event = rb"(?=%s)(?!%s{%d}|\0{%d})" % (b"|".join(choices), _LETTER, _MUCH_TEXT, _MUCH_TEXT)
        return re.compile(b"|".join([*map(re.escape, self.markers), event]), re.DOTALL)


def _unpack(payload: Payload, data: Data, at: int) -> tuple[dict[str, Any] | None, int]:
    try:
        fields, end = payload.unpack(data[at : at + _MOST_BYTES])
    except struct.error:
        if at + _MOST_BYTES > len(data):
            raise
        return None, at  # a length that no event can have
    return fields, at + end


def _is_plausible(payload: Payload, fields: dict[str, Any]) -> bool:
    for field in payload.fields:
        if field.kind == "char":
            text = fields[field.name]
            text = text[:8] + text[8:].removesuffix("\ufffd")  # a long name may be cut inside a character
            room = fields.get(str(field.length), 1)
            if not text.isprintable() or "\ufffd" in text or not 0 < room <= _MOST_LETTERS:
                return False
        elif field.labels and fields[field.name] >= len(field.labels):
            return False
        if field.kind != "char" and fields.get(str(field.length), 0) > _MOST_NUMBERS:
            return False
    return True


def _is_plausible_call(event: str, fields: dict[str, Any]) -> bool:
    """These records are half zeros, and a zero is the id of one."""
    name, callee = fields["thread_name"], fields.get("callee", 1)
    # Read a byte early, a record has its id in its callee, and the top of its thread's address before its name.
    is_shifted = callee & 0xFF <= 1 and name and not (name[0].isalpha() or name[0] == "_")
    has_callee, has_thread = bool(callee or not event.startswith("func")), bool(name or fields.get("thread_id"))
    return has_callee and not is_shifted and has_thread and not fields.get("timestamp", 0) >> 52


def _places(payload: Payload, fields: dict[str, Any], names: Container[str], start: int) -> dict[str, Place]:
    """Of those of these fields that are integers of whole bytes."""
    places, bits = {}, 8 * start
    for field in payload.fields:
        if field.name in names and field.kind in ("u", "i") and field.bits >= 8 and field.length is None:
            code = _CODES[field.bits // 8]
            places[field.name] = bits // 8, code.lower() if field.kind == "i" else code
        length = fields[field.length] if isinstance(field.length, str) else field.length
        bits += field.bits * (1 if length is None else length)
    return places
