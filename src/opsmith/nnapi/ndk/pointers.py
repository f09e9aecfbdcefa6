"""Reads and writes what a client's pointers lead to."""

import ctypes
import struct
import sys
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.validation import MOST_BYTES, MOST_RANK

_OPERAND_TYPE = struct.Struct("iIPfi")
_PYBUF_WRITE = 0x200

# All of the address space, as one view. Making a view with ctypes for each pointer costs more than the rest of a call.
_FIRST = 1  # a view cannot start at null
WRITABLE: memoryview = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)(_FIRST, sys.maxsize, _PYBUF_WRITE)
READABLE = WRITABLE.toreadonly()


def buffer(address: int, length: int, space: memoryview) -> memoryview | None:
    """None for a null pointer with no length, which is how a client omits a value."""
    if length > MOST_BYTES:
        raise Error(f"the length is {length:,}, and the most is {MOST_BYTES:,}")
    if address and length:
        return space[address - _FIRST : address - _FIRST + length]
    if length:
        raise CodedError(Code.UNEXPECTED_NULL, f"the buffer is null, but its length is {length}")
    if address:
        raise Error("the length is 0, but the buffer is not null")
    return None


def load(format: str, address: int, count: int = 1) -> tuple[Any, ...]:
    """`count` items, of a format of the struct module. An empty list may have any pointer."""
    if not count:
        return ()
    if not address:
        raise Error(f"a list has {count} items, but its pointer is null")
    return struct.unpack_from(f"{count}{format}" if len(format) == 1 else format, READABLE, address - _FIRST)


def store(format: str, address: int, *values: Any) -> None:
    struct.pack_into(format * len(values), WRITABLE, address - _FIRST, *values)


def dimensions(address: int, rank: int) -> tuple[int, ...]:
    if rank > MOST_RANK:
        raise Error(f"there are {rank} dimensions, and the most is {MOST_RANK}")
    return load("I", address, rank)


def operand_type(address: int) -> tuple[int, tuple[int, ...], float, int]:
    """The code, dimensions, scale and zero point of an ANeuralNetworksOperandType."""
    code, rank, sizes, scale, zero_point = _OPERAND_TYPE.unpack_from(READABLE, address - _FIRST)
    return code, dimensions(sizes, rank), scale, zero_point
