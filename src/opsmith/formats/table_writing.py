"""Builds FlatBuffers tables by the descriptions that `tables.py` reads them by.

A table is a mapping from field names to values, or a `Record`. A field that is missing, None or at its default is left
out. An enumeration's value is a name. A `union` is a `Member`; its tag is a field like any other. A `[u8]` takes bytes.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from flatbuffers.builder import Builder, BuilderSizeError
from flatbuffers.number_types import UOffsetTFlags

from opsmith.formats.tables import NUMBER_KINDS, Record, described
from opsmith.ir.errors import Error

Fields: TypeAlias = Mapping[str, Any] | Record


@dataclasses.dataclass(frozen=True)
class Member:
    """A table that brings its own description, as the value of a union does."""

    description: str
    fields: Fields


@dataclasses.dataclass(frozen=True)
class Aligned:
    """A vector whose first element lies at a multiple of `alignment` bytes from the start of the file."""

    values: Any
    alignment: int = 16


def packed(
    root: Member, descriptions: Mapping[str, str], enums: Mapping[str, Sequence[str]], identifier: bytes | None = None
) -> memoryview:
    """A whole file. The same tables give the same bytes."""
    packer = _Packer(descriptions, enums)
    try:
        packer.builder.Finish(packer.table(root.description, root.fields), identifier)
    except BuilderSizeError:
        raise _too_large() from None
    return memoryview(packer.builder.Bytes)[packer.builder.Head() :]


class _Packer:
    def __init__(self, descriptions: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> None:
        self.builder, self._descriptions, self._enums = Builder(), descriptions, enums

    def table(self, description: str, fields: Fields) -> int:
        given = fields if isinstance(fields, Mapping) else vars(fields)
        known = described(description)
        if unknown := given.keys() - {name for _, name, _, _ in known}:
            raise KeyError(f"{sorted(unknown)} are not among the fields {description!r}")
        slots, structs = list[Any](), list[Any]()
        for slot, name, kind, default in reversed(known):  # the file grows from its end
            if (value := given.get(name)) is None:
                continue
            if kind in self._enums:
                kind, value = "u8", self._enums[kind].index(value)
            if "*" in kind:
                structs.append((slot // 2 - 2, NUMBER_KINDS[kind.partition("*")[0]], value))
                continue
            flags = NUMBER_KINDS.get(kind)
            slots.append((slot // 2 - 2, flags, flags.py_type(value) if flags else self._object(kind, value), default))
        self.builder.StartObject(len(description.split()))
        for number, flags, value, default in slots:
            if flags is None:
                self.builder.PrependUOffsetTRelativeSlot(number, value, 0)
            elif value != default or (value == 0 and np.signbit(value)):
                self.builder.PrependSlot(flags, number, value, None)
        for number, flags, members in structs:
            for member in reversed(members):
                self.builder.Prepend(flags, member)
            self.builder.Slot(number)
        return int(self.builder.EndObject())

    def _object(self, kind: str, value: Any) -> int:
        if isinstance(value, Member):
            return self.table(value.description, value.fields)
        if kind in self._descriptions:
            return self.table(self._descriptions[kind], value)
        if kind == "str":
            return int(self.builder.CreateString(value, errors="backslashreplace"))
        if (member := kind[1:-1]) in self._enums:
            return self._numbers("u8", [self._enums[member].index(name) for name in value])
        if member in NUMBER_KINDS:
            return self._numbers(member, value)
        offsets = [self._object(member, item) for item in reversed(value)]
        self.builder.StartVector(UOffsetTFlags.bytewidth, len(offsets), UOffsetTFlags.bytewidth)
        for offset in offsets:
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def _numbers(self, kind: str, value: Any) -> int:
        values, alignment = (value.values, value.alignment) if isinstance(value, Aligned) else (value, 1)
        if isinstance(values, bytes | bytearray | memoryview):
            values = np.frombuffer(values, np.uint8)
        numbers = np.asarray(values, NUMBER_KINDS[kind].name)
        if self.builder.Offset() + numbers.nbytes >= Builder.MAX_BUFFER_SIZE:
            raise _too_large()
        self.builder.Prep(alignment, numbers.nbytes)
        return int(self.builder.CreateNumpyVector(numbers.reshape(-1)))


def _too_large() -> Error:
    return Error("the model is larger than the 2 GB that a FlatBuffer can hold; save it as .osm, or quantize it first")
