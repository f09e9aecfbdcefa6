"""What a firmware's ELF file knows: the names of functions and of memory, and where a model lies."""

import bisect
import ctypes
import functools
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opsmith import files
from opsmith.ir.errors import Error, warn

_WRITABLE, _ALLOCATED = 1, 2
_ADDRESS_MASK = 0xFFFFFFFF  # events hold 32 bits of an address
_UNUSED_RAM = "z_malloc_heap"  # Zephyr's C heap is whatever the rest leaves


class Symbol(NamedTuple):
    address: int
    size: int
    name: str


class Firmware:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            from elftools.elf.elffile import ELFFile
        except ImportError:
            raise Error("reading an ELF file needs pyelftools: pip install 'opsmith[trace]'") from None
        self.path = Path(path)
        self._functions: list[Symbol] = []
        self._objects: dict[int, Symbol] = {}
        self._sections: list[tuple[int, bytes]] = []
        self._ram: list[range] = []
        with files.reading(self.path) as content:
            if not content.startswith(b"\x7fELF"):
                raise Error(f"expected an ELF file, but it begins with {content[:8]!r}")
            try:
                self._read(ELFFile(io.BytesIO(content)), content)
            except Exception as error:  # the library raises many kinds for a damaged file
                raise Error(f"the ELF file is damaged: {error or type(error).__name__}") from None
        self._functions.sort()

    def _read(self, elf: Any, content: bytes) -> None:
        # On Arm, the lowest bit of a function's address only says that it is Thumb code.
        self._code_mask = _ADDRESS_MASK & ~1 if elf["e_machine"] == "EM_ARM" else _ADDRESS_MASK
        for section in elf.iter_sections():
            address, start, size = section["sh_addr"] & _ADDRESS_MASK, section["sh_offset"], section["sh_size"]
            if section["sh_flags"] & _ALLOCATED:
                if section["sh_type"] != "SHT_NOBITS":
                    self._sections.append((address, content[start : start + size]))
                if section["sh_flags"] & _WRITABLE:
                    self._ram.append(range(address, address + size))
            elif section["sh_type"] == "SHT_SYMTAB":
                for symbol in section.iter_symbols():
                    self._add(symbol)

    def _add(self, entry: Any) -> None:
        kind = entry["st_info"]["type"]
        symbol = Symbol(entry["st_value"] & _ADDRESS_MASK, entry["st_size"], entry.name)
        if entry["st_shndx"] == "SHN_UNDEF" or symbol.name[:1] in ("", "$"):  # `$t` and `$d` mark Arm code and data
            return
        if kind == "STT_FUNC":
            self._functions.append(symbol._replace(address=symbol.address & self._code_mask))
        elif kind in ("STT_OBJECT", "STT_NOTYPE"):  # a variable says more than the linker's label at the same place
            self._objects[symbol.address] = max(symbol, self._objects.get(symbol.address, symbol))

    def function_at(self, address: int) -> str | None:
        address &= self._code_mask
        if (n := bisect.bisect_left(self._functions, (address + 1,))) == 0:
            return None
        symbol = self._functions[n - 1]
        return demangled(symbol.name) if address < symbol.address + max(symbol.size, 1) else None

    def address_of(self, name: str) -> int:
        """A function's address as a pointer to it holds it. The name may be mangled, or lack its parameters."""
        found = [symbol for symbol in self._functions if symbol.name == name] or [
            symbol for symbol in self._functions if name in (full := demangled(symbol.name), full.partition("(")[0])
        ]
        if len({symbol.address for symbol in found}) != 1:
            choices = ", ".join(f"{demangled(symbol.name)} at {symbol.address:#x}" for symbol in found[:5])
            raise Error(
                f"{self.path}: " + (f"{name!r} could be {choices}" if found else f"it has no function {name!r}")
            )
        return found[0].address | (~self._code_mask & 1)

    def variable_at(self, address: int) -> str | None:
        return demangled(self._objects[address].name) if address in self._objects else None

    def addresses_of(self, content: bytes) -> list[int]:
        """Where the program holds these bytes."""
        addresses = []
        for address, section in self._sections:
            at = -1
            while (at := section.find(content, at + 1)) >= 0:
                addresses.append(address + at)
        return addresses

    def static_bytes(self, regions: Mapping[int, int]) -> int:
        """The RAM that the program takes, less the regions of these addresses and sizes that lie in it."""
        inside = (
            size
            for address, size in regions.items()
            if any(address in section for section in self._ram) and self.variable_at(address) != _UNUSED_RAM
        )
        return max(sum(section.stop - section.start for section in self._ram) - sum(inside), 0)


def demangled(name: str) -> str:
    return (name.startswith("_Z") and (demangle := _demangler()) and demangle(name)) or name


@functools.cache
def _demangler() -> Callable[[str], str | None] | None:
    """The C++ library's own, which knows every target's names since all follow one ABI."""
    for library in ("libstdc++.so.6", "libc++abi.dylib", "libc++abi.so.1"):
        try:
            function, free = ctypes.CDLL(library)["__cxa_demangle"], ctypes.CDLL(None).free
        except (OSError, AttributeError, TypeError):
            continue
        function.restype, function.argtypes, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p] * 4, [ctypes.c_void_p]
        return functools.partial(_demangle, function, free)
    warn("C++ names stay mangled, since neither libstdc++ nor libc++ is installed")
    return None


def _demangle(function: Any, free: Any, name: str) -> str | None:
    if not (address := function(name.encode(errors="replace"), None, None, None)):
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    free(address)
    return text
