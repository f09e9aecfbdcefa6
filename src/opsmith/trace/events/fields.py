"""The typed fields of an event, and their bytes: little-endian, with no padding."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

from opsmith.ir.errors import Error

_CODES = {
    **{("u", 8 << n): code for n, code in enumerate("BHIQ")},
    **{("i", 8 << n): code for n, code in enumerate("bhiq")},
    ("f", 32): "f",
    ("f", 64): "d",
    ("char", 8): "s",
}
_SPELLING = re.compile(r"(?:char|(?P<kind>[uif])(?P<bits>[0-9]{1,2}))(?:\[(?P<length>\w{1,99})\])?", re.ASCII)
_KINDS = "u8, u16, u32, u64, i8, i16, i32, i64, f32, f64, u1 to u7, char[20], char[length_field], f32[count_field]"


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    """"u", "i", "f" or "char"."""
    bits: int = 8
    """Unsigned fields of under 8 bits share a byte, from its low end."""
    length: int | str | None = None
    """Of an array or a text: a number, or the earlier field that holds it."""
    labels: tuple[str, ...] = ()
    """The names of an enumeration's values, from 0."""

    @classmethod
    def of(cls, name: str, spelling: str | Sequence[str]) -> "Field":
        """From a type such as "u32" or "char[tag_len]", or from the labels of a one-byte enumeration."""
        if isinstance(spelling, list | tuple) and 0 < len(spelling) <= 256:
            return cls(name, "u", labels=tuple(spelling))
        if not isinstance(spelling, str) or not (match := _SPELLING.fullmatch(spelling)):
            raise Error(f"field {name!r} has the type {spelling!r}; the types are {_KINDS}, or a list of labels")
        field = cls(name, match["kind"] or "char", int(match["bits"] or 8), match["length"])
        return replace(field, length=int(match["length"])) if (match["length"] or "").isdigit() else field


class Payload:
    """Fields in order, to and from bytes. Values are numbers, lists of numbers and strings."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = tuple(fields)
        self.names = frozenset(field.name for field in fields)
        self.counters = frozenset(field.length for field in fields if isinstance(field.length, str))
        """The fields that hold another's length."""
        _check(self.fields)
        self._runs = list(_runs(self.fields))

    def complete(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values in order, with lengths that were left out filled in. A text's counts its closing zero."""
        lengths = {
            field.length: _length(value)
            for field in self.fields
            if isinstance(field.length, str) and (value := values.get(field.name)) is not None
        }
        known = {**lengths, **values}
        if known.keys() != self.names:
            wanted = ", ".join(field.name for field in self.fields if field.name not in self.counters)
            raise Error(f"its fields are {wanted or 'none'}, but it was given {', '.join(values) or 'none'}")
        return {field.name: known[field.name] for field in self.fields}

    def pack(self, values: Mapping[str, Any]) -> bytes:
        """The bytes of complete values. A text too long for its field is cut between characters."""
        packed, byte, used = [], 0, 0
        for field in self.fields:
            value = values[field.name]
            length = values[field.length] if isinstance(field.length, str) else field.length
            try:
                if field.kind == "char":
                    packed.append(struct.pack(f"{length}s", encode(value, length)))
                elif field.bits < 8:
                    if not 0 <= value < 1 << field.bits:
                        raise OverflowError
                    byte, used = byte | value << used, used + field.bits
                    if used == 8:
                        packed.append(bytes([byte]))
                        byte = used = 0
                elif length is None:
                    packed.append(struct.pack("<" + _CODES[field.kind, field.bits], value))
                else:
                    packed.append(struct.pack(f"<{length}{_CODES[field.kind, field.bits]}", *value))
            except (struct.error, OverflowError, TypeError, AttributeError):
                kind = ("char" if field.kind == "char" else f"{field.kind}{field.bits}") + f"[{length}]" * bool(length)
                raise Error(f"field {field.name!r} is {kind}, and cannot hold {value!r:.80}") from None
        return b"".join(packed)

    def unpack(self, data: bytes, at: int = 0) -> tuple[dict[str, Any], int]:
        """The values at an offset, and the offset after them. Raises `struct.error` if the data ends first."""
        values: dict[str, Any] = {}
        for run, names, field in self._runs:
            values.update(zip(names, run.unpack_from(data, at), strict=True))
            at += run.size
            if isinstance(field, tuple):
                (byte,) = struct.unpack_from("B", data, at)
                at += 1
                for part in field:
                    byte, values[part.name] = divmod(byte, 1 << part.bits)
            elif field is not None:
                length = values[field.length] if isinstance(field.length, str) else field.length or 0
                items = struct.unpack_from(f"<{length}{_CODES[field.kind, field.bits]}", data, at)
                at += length * field.bits // 8
                text = field.kind == "char"
                values[field.name] = items[0].partition(b"\0")[0].decode(errors="replace") if text else list(items)
        return values, at


def encode(text: str, limit: int | None = None) -> bytes:
    """UTF-8 with no zero byte, of whole characters within the limit."""
    encoded = text.replace("\0", "\ufffd").encode(errors="replace")
    return encoded if limit is None or len(encoded) <= limit else encoded[:limit].decode(errors="ignore").encode()


def _length(value: object) -> int:
    if isinstance(value, str):
        return len(encode(value)) + 1
    return len(value) if isinstance(value, Sized) else 0  # `pack` will refuse it


def _check(fields: Sequence[Field]) -> None:
    counts: set[str] = set()
    spare = 0  # bits left in a shared byte
    for field in fields:
        narrow = field.kind == "u" and 0 < field.bits < 8 and field.length is None
        if not narrow and ((field.kind, field.bits) not in _CODES or (field.kind == "char" and field.length is None)):
            raise Error(f"field {field.name!r} has none of the types {_KINDS}")
        if isinstance(field.length, str) and field.length not in counts:
            raise Error(f"the length of field {field.name!r} is {field.length!r}, which is no earlier unsigned field")
        if 0 < spare < field.bits:
            raise Error(f"field {field.name!r} would straddle two bytes; narrow fields must add up to 8 bits")
        spare = (spare - field.bits) % 8
        if field.kind == "u" and field.length is None:
            counts.add(field.name)
    if spare:
        raise Error(f"the last fields leave {spare} bits of a byte unused; narrow fields must add up to 8 bits")


def _runs(fields: Sequence[Field]) -> Iterator[tuple[struct.Struct, list[str], Field | tuple[Field, ...] | None]]:
    """Plain numbers that one struct decodes, each run followed by an array, a shared byte's fields or the end."""
    plain: list[Field] = []
    narrow: list[Field] = []
    for field in (*fields, None):
        if field is not None and field.length is None:
            (narrow if field.bits < 8 else plain).append(field)
            if sum(part.bits for part in narrow) < 8:
                continue
        codes = "".join(_CODES[number.kind, number.bits] for number in plain)
        yield struct.Struct("<" + codes), [number.name for number in plain], tuple(narrow) or field
        plain, narrow = [], []
