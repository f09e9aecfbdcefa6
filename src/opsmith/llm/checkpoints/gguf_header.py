"""The header of a GGUF file, versions 2 and 3.

The gguf package's reader takes seconds over a vocabulary, and believes every count. This one checks each count
against the bytes that are left.
"""

import mmap
import struct
from typing import Any

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.llm.checkpoints.mapping import Place, quoted
from opsmith.ops.blocks.encodings import ENCODINGS

MAGIC = b"GGUF"
ALIGNMENT = 32  # unless `general.alignment` says otherwise
STRING, ARRAY = 8, 9
NUMBERS = {
    code: np.dtype(f"<{letters}")
    for code, letters in {
        **{0: "u1", 1: "i1", 2: "u2", 3: "i2", 4: "u4", 5: "i4"},
        **{6: "f4", 7: "?", 10: "u8", 11: "i8", 12: "f8"},
    }.items()
}
TENSOR_TYPES = {
    **{0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 9: "q8_1"},
    **{10: "q2_k", 11: "q3_k", 12: "q4_k", 13: "q5_k", 14: "q6_k", 15: "q8_k"},
    **{16: "iq2_xxs", 17: "iq2_xs", 18: "iq3_xxs", 19: "iq1_s", 20: "iq4_nl", 21: "iq3_s", 22: "iq2_s", 23: "iq4_xs"},
    **{24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 29: "iq1_m", 30: "bf16"},
    **{34: "tq1_0", 35: "tq2_0", 39: "mxfp4", 40: "nvfp4", 41: "q1_0"},
}
_MOST_AXES = 4
_MOST_ITEMS = 1 << 22  # far past any vocabulary, so that a damaged count in a large file fails quickly
_LENGTH = struct.Struct("<Q")


def read_header(content: mmap.mmap) -> tuple[dict[str, Any], list[Place]]:
    """The metadata, and where each tensor is said to be."""
    cursor = _Cursor(content)
    with located("the GGUF header"):
        if cursor.take(4) != MAGIC:
            raise Error(f"it begins with {content[:4]!r}, not {MAGIC!r}")
        if (version := cursor.integer(4)) not in (2, 3):
            kind = "big-endian" if version in (2 << 24, 3 << 24) else f"of version {version}"
            raise UnsupportedError(f"the file is {kind}; opsmith reads little-endian GGUF of versions 2 and 3")
        tensors, keys = cursor.count("tensors", 24), cursor.count("keys", 13)

    metadata: dict[str, Any] = {}
    for index in range(keys):
        with located(f"key {index + 1:,} of {keys:,}"):
            key = cursor.string()
        with located(f"key {quoted(key)}"):
            if key in metadata:
                raise Error("it is listed twice")
            metadata[key] = cursor.value()
    alignment = metadata.get("general.alignment", ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
        raise Error(f"general.alignment must be a power of two, not {quoted(alignment)}")

    places = []
    for index in range(tensors):
        with located(f"tensor {index + 1:,} of {tensors:,}"):
            name = cursor.string()
        with located(f"tensor {quoted(name)}"):
            places.append(_place(cursor, name, alignment))
    data = cursor.at + -cursor.at % alignment
    return metadata, [place._replace(start=data + place.start) for place in places]


def _place(cursor: "_Cursor", name: str, alignment: int) -> Place:
    if (axes := cursor.integer(4)) > _MOST_AXES:
        raise Error(f"it claims {axes:,} axes, and GGUF allows {_MOST_AXES}")
    fastest_first = [cursor.integer(8) for _ in range(axes)]
    code, offset = cursor.integer(4), cursor.integer(8)
    if (kind := TENSOR_TYPES.get(code, "unknown")) not in ENCODINGS:
        raise UnsupportedError(f"its weight type is {code} ({kind}); opsmith reads {', '.join(ENCODINGS)}")
    if offset % alignment:
        raise Error(f"its offset {offset:,} is no multiple of the file's alignment, {alignment:,}")
    return Place(name, ENCODINGS[kind], tuple(reversed(fastest_first)), offset)


class _Cursor:
    def __init__(self, content: mmap.mmap) -> None:
        self.content, self.at = content, 0

    def take(self, size: int) -> bytes:
        self._need(size, f"{size:,} bytes")
        self.at += size
        return self.content[self.at - size : self.at]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self, items: str, least_size: int) -> int:
        count = self.integer(8)
        self._need(count * least_size, f"{count:,} {items}")
        if count > _MOST_ITEMS:
            raise Error(f"it claims {count:,} {items}, and the limit is {_MOST_ITEMS:,}")
        return count

    def string(self) -> str:
        return self.take(self.integer(8)).decode(errors="replace")

    def value(self) -> Any:
        code = self.integer(4)
        if code == STRING:
            return self.string()
        if code != ARRAY:
            dtype = _number(code)
            return np.frombuffer(self.take(dtype.itemsize), dtype).item()
        if (code := self.integer(4)) == STRING:
            return self._strings(self.count("strings", _LENGTH.size))
        dtype = _number(code)
        return np.frombuffer(self.take(self.count("numbers", dtype.itemsize) * dtype.itemsize), dtype)

    def _strings(self, count: int) -> list[str]:
        """`string`, unrolled: a vocabulary has hundreds of thousands."""
        content, end, length_at, size = self.content, self.at, _LENGTH.unpack_from, len(self.content)
        strings: list[str] = []
        for _ in range(count):
            start = end + 8
            if start > size or (end := start + length_at(content, end)[0]) > size:
                self.at = start - 8
                with located(f"string {len(strings) + 1:,} of {count:,}"):
                    self.string()  # which says what is wrong
            strings.append(content[start:end].decode("utf-8", "replace"))
        self.at = end
        return strings

    def _need(self, size: int, claim: str) -> None:
        if size > len(self.content) - self.at:
            raise Error(
                f"it claims {claim} at byte {self.at:,}, but the file has only {len(self.content):,} bytes; "
                "it is truncated or damaged"
            )


def _number(code: int) -> np.dtype[Any]:
    if code not in NUMBERS:
        raise UnsupportedError(
            "it is an array of arrays" if code == ARRAY else f"its value has the unknown type {code}"
        )
    return NUMBERS[code]
