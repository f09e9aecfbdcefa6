"""As much of little-endian ELF as it takes to look an object over, and to fill some of its sections."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opsmith.ir.types import Array

WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4  # a section's flags
_SYMBOL_TABLE = 2


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Object:
    def __init__(self, image: bytes) -> None:
        self.image, self.is_wide = image, image[4] == 2
        self._header = struct.Struct("<IIQQQQIIQQ" if self.is_wide else "<10I")
        self._table, count, names = struct.unpack_from("<40xQ12xHH" if self.is_wide else "<32xI12xHH", image)
        self.sections = [Section(*self._header.unpack_from(image, self._at(number))) for number in range(count)]
        self.names = [self._text(self.sections[names], section.name) for section in self.sections]

    def nbytes(self, flags: int, without: int = 0) -> int:
        return sum(it.size for it in self.sections if it.flags & flags == flags and not it.flags & without)

    def undefined(self) -> list[str]:
        (table,) = (section for section in self.sections if section.type == _SYMBOL_TABLE)
        entries = struct.iter_unpack("<I2xH16x" if self.is_wide else "<I10xH", self.image[table.offset :][: table.size])
        return [self._text(self.sections[table.link], name) for name, section in entries if name and not section]

    def filled(self, contents: Mapping[str, Sequence[Array]]) -> Iterator[bytes | memoryview]:
        """The file, with these sections moved to its end. All that refers to them must count from their starts."""
        image, end = bytearray(self.image), len(self.image)
        tail: list[bytes | memoryview] = []
        for name, pieces in contents.items():
            number, size = self.names.index(name), sum(map(len, pieces))
            gap = -end % self.sections[number].alignment
            self._header.pack_into(
                image, self._at(number), *self.sections[number]._replace(offset=end + gap, size=size)
            )
            tail += [bytes(gap), *(piece.data for piece in pieces)]
            end += gap + size
        yield bytes(image)
        yield from tail

    def _at(self, section: int) -> int:
        return int(self._table + section * self._header.size)

    def _text(self, strings: Section, offset: int) -> str:
        start = strings.offset + offset
        return self.image[start : self.image.index(0, start)].decode()
