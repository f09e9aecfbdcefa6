"""The .osm file: a FlatBuffer that describes the model, and after it the weights."""

import mmap
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from opsmith.formats.osm.schema import ENUMS, IDENTIFIER, TABLES, VERSION, check_version
from opsmith.formats.osm.weights import Buffer, Weights, as_bytes, checksum
from opsmith.formats.tables import Record, Tables
from opsmith.ir.errors import Error
from opsmith.ir.types import Array

ALIGNMENT = 64
# A smaller file is read and verified at once, in a few milliseconds, and then nothing that happens to it matters.
_LEAST_MAPPED = 8 << 20


def write(model: Mapping[str, Any], weights: Weights, file: BinaryIO) -> None:
    buffers, end = [], 0
    for key, array in weights.arrays.items():
        buffers.append({"offset": _aligned(end), "size": array.nbytes, "checksum": key})
        end = _aligned(end) + array.nbytes
    end = file.write(header({**model, "buffers": buffers}))
    for array in weights.arrays.values():
        end += file.write(bytes(_aligned(end) - end)) + file.write(as_bytes(array).data)


def header(model: Mapping[str, Any]) -> bytes:
    """All that comes before the weights."""
    from opsmith.formats.table_writing import Aligned, Member, packed  # a reader need not wait for it

    inner = packed(Member(TABLES["Model"], model), TABLES, ENUMS)
    fields = {"version": VERSION, "checksum": checksum(inner), "model": Aligned(inner)}

    def outer(start: int) -> memoryview:
        return packed(Member(TABLES["File"], {**fields, "weights": start}), TABLES, ENUMS, IDENTIFIER)

    start = _aligned(len(outer(ALIGNMENT)))  # its length does not depend on the number
    return bytes(outer(start)).ljust(start, b"\0")


def read(file: BinaryIO) -> tuple[Record, list[Buffer]]:
    content, mapping = _content(file)
    tables = Tables(content, TABLES, ENUMS)
    check_version(tables.follow(0, TABLES["File"].split()[0], "file").version)  # a newer one may have other fields
    outer = tables.follow(0, TABLES["File"], "file")
    if checksum(outer.model) != outer.checksum.tobytes():
        raise Error("the description of the model does not match its checksum: the file is damaged")
    model = Tables(outer.model, TABLES, ENUMS).follow(0, TABLES["Model"], "model")
    buffers, end = [], outer.weights
    for number, record in enumerate(model.buffers):
        start = outer.weights + record.offset
        if start < end or start % ALIGNMENT:
            raise Error(f"buffer {number} must lie after the one before it, at a multiple of {ALIGNMENT} bytes")
        end = start + record.size
        buffers.append(_Unverified(content[start:end], start, record.checksum.tobytes(), mapping, file.name))
    if end != len(content):
        raise Error(f"it should have {end:,} bytes, but has {len(content):,}: it is truncated or damaged")
    if mapping is None:
        for buffer in buffers:
            buffer.verify()
    return model, [Buffer(it.content, None if it.is_sound else it.verify) for it in buffers]


class _Unverified:
    def __init__(self, content: Array, start: int, expected: bytes, mapping: mmap.mmap | None, path: str) -> None:
        self.content, self.start, self.expected, self.mapping, self.path = content, start, expected, mapping, path
        self.is_sound = False

    def verify(self) -> None:
        if self.is_sound:
            return
        # To touch a page that the file no longer has would end the process.
        if self.mapping is not None and self.mapping.size() < len(self.mapping):
            raise Error(f"{self.path} was cut short after it was opened; load it again")
        if checksum(self.content) != self.expected:
            subject = "the file" if self.mapping is None else self.path
            raise Error(f"the weights at byte {self.start:,} do not match their checksum: {subject} is damaged")
        self.is_sound = True


def _content(file: BinaryIO) -> tuple[Array, mmap.mmap | None]:
    size = os.fstat(file.fileno()).st_size
    if size >= _LEAST_MAPPED:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.uint8), mapping
    room = np.empty(size + ALIGNMENT, np.uint8)
    content = room[-room.ctypes.data % ALIGNMENT :][:size]
    return content[: file.readinto(content.data)], None  # type: ignore[attr-defined]


def _aligned(position: int) -> int:
    return position + -position % ALIGNMENT
