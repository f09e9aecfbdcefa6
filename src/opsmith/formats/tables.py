"""Reads FlatBuffers tables by a description, and refuses whatever points outside the file.

A description lists a table's fields in the order of their slots, as `name:kind` or `name:kind=default`, with `-` for a
slot that is not read. A kind is a number type, `str`, an enumeration, a table, `[kind]` for a vector, or `u32*2` for an
inline struct of like numbers. A `union` is left unread, for its owner to `follow` once it knows the kind.
"""

import functools
import struct
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType

Record: TypeAlias = SimpleNamespace

NUMBER_KINDS = {
    "bool": number_types.BoolFlags,
    "i8": number_types.Int8Flags,
    "u8": number_types.Uint8Flags,
    "i16": number_types.Int16Flags,
    "u16": number_types.Uint16Flags,
    "i32": number_types.Int32Flags,
    "u32": number_types.Uint32Flags,
    "i64": number_types.Int64Flags,
    "u64": number_types.Uint64Flags,
    "f32": number_types.Float32Flags,
    "f64": number_types.Float64Flags,
}
_OFFSET_BYTES = number_types.UOffsetTFlags.bytewidth
_MOST_REREAD = 8  # tables can be shared, so a small file could otherwise describe a huge one
_VECTORS = {f"[{kind}]": number_types.to_numpy_type(flags) for kind, flags in NUMBER_KINDS.items()}
_read_offset = number_types.UOffsetTFlags.packer_type.unpack_from
_read_distance = number_types.SOffsetTFlags.packer_type.unpack_from


class _Layout(NamedTuple):
    present: list[tuple[str, str, int]]  # each field's name, kind and offset in the table
    absent: dict[str, Any]
    lists: list[str]  # absent too, but each record needs its own


class Tables:
    def __init__(self, content: Array, descriptions: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> None:
        self._content, self._descriptions, self._enums = content, descriptions, enums
        self._file = Table(content.data, 0)
        self._allowance = _MOST_REREAD * len(content)
        self._layouts: dict[tuple[int | None, str], _Layout] = {}

    def follow(self, position: int | None, description: str, place: str) -> Record:
        """The table that the offset at `position` leads to; without one, a table of defaults."""
        name = ""
        try:
            start = None if position is None else self._target(position)
            self._spend(_OFFSET_BYTES)
            present, absent, lists = self._layout(start, description)
            fields = vars(record := Record(**absent))
            for name in lists:
                fields[name] = []
            for name, kind, offset in present:
                fields[name] = self._value(start + offset, kind, place, name)  # type: ignore[operator]
        except (struct.error, TypeError, ValueError):  # how the library and NumPy refuse a position
            raise self._outside(f"{place}.{name}" if name else place) from None
        return record

    def span(self, start: int, size: int, place: str) -> Array:
        if start + size > len(self._content):
            raise self._outside(place)
        return self._content[start : start + size]

    def _layout(self, start: int | None, description: str) -> _Layout:
        """Tables with the same fields share a vtable, so it is read once."""
        key = (None if start is None else start - _read_distance(self._file.Bytes, start)[0], description)
        if key not in self._layouts:
            table = None if start is None else Table(self._file.Bytes, start)
            present, absent, lists = layout = _Layout([], {}, [])
            for slot, name, kind, default in described(description):
                if table and (offset := table.Offset(slot)):
                    present.append((name, kind, offset))
                elif isinstance(value := self._absent(kind, default), list):
                    lists.append(name)
                else:
                    absent[name] = value
            self._layouts[key] = layout
        return self._layouts[key]

    def _value(self, position: int, kind: str, place: str, name: str) -> Any:
        if kind in NUMBER_KINDS:
            return NUMBER_KINDS[kind].packer_type.unpack_from(self._file.Bytes, position)[0]
        if kind == "str":
            return self._text(position)
        if kind in _VECTORS:
            numbers = self._vector(position, _VECTORS[kind])
            self._spend(0 if kind == "[u8]" else len(numbers))
            return numbers
        if kind in self._enums:
            names, number = self._enums[kind], self._file.Get(NUMBER_KINDS["u8"], position)
            return names[number] if number < len(names) else f"number {number}"
        if kind == "union":
            return position
        if kind in self._descriptions:
            return self.follow(position, self._descriptions[kind], f"{place}.{name}")
        if "*" in kind:
            member, _, length = kind.partition("*")
            flags = NUMBER_KINDS[member]
            return tuple(self._file.Get(flags, position + n * flags.bytewidth) for n in range(int(length)))
        first, count = self._target(position) + _OFFSET_BYTES, len(self._vector(position, _VECTORS["[u32]"]))
        if kind == "[str]":
            self._spend(_OFFSET_BYTES * count)
            return [self._text(first + _OFFSET_BYTES * n) for n in range(count)]
        description = self._descriptions[kind[1:-1]]
        return [self.follow(first + _OFFSET_BYTES * n, description, f"{place}.{name}[{n}]") for n in range(count)]

    def _target(self, position: int) -> int:
        """As the library's `Indirect`, in a third of the time."""
        return position + _read_offset(self._file.Bytes, position)[0]

    def _vector(self, position: int, dtype: DType) -> Array:
        """As the library's `GetVectorAsNumpy`, in a third of the time."""
        start = self._target(position)
        return np.frombuffer(self._file.Bytes, dtype, _read_offset(self._file.Bytes, start)[0], start + _OFFSET_BYTES)

    def _text(self, position: int) -> str:
        content, start = self._file.Bytes, self._target(position) + _OFFSET_BYTES
        (size,) = _read_offset(content, start - _OFFSET_BYTES)
        if start + size > len(content):
            raise ValueError(size)
        self._spend(size)
        return str(content[start : start + size], "utf-8", "backslashreplace")

    def _absent(self, kind: str, default: Any) -> Any:
        if kind in NUMBER_KINDS:
            return NUMBER_KINDS[kind].py_type(default)
        if kind in self._enums:
            return self._enums[kind][default]
        if kind.startswith("["):
            return np.empty(0, NUMBER_KINDS[kind[1:-1]].name) if kind[1:-1] in NUMBER_KINDS else []
        return "" if kind == "str" else None

    def _spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise Error("its tables share their parts so often that it must be damaged")

    def _outside(self, place: str) -> Error:
        size = len(self._content)
        return Error(
            f"an offset or a count at {place} leads outside the file's {size} bytes: it is truncated or damaged"
        )


@functools.cache
def described(description: str) -> list[tuple[int, str, str, float]]:
    """Each field's place in its table's vtable, its name, its kind and its default."""
    fields = []
    for number, word in enumerate(description.split()):
        if word != "-":
            name, _, typed = word.partition(":")
            kind, _, default = typed.partition("=")
            fields.append((4 + 2 * number, name, kind, (float if kind in ("f32", "f64") else int)(default or 0)))
    return fields
