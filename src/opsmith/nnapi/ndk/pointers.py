"""Reads and writes what a client's pointers lead to."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.validation import MOST_BYTES, MOST_RANK

READ, WRITE = 0x100, 0x200  # PyBUF_READ and PyBUF_WRITE
_OPERAND_TYPE = struct.Struct("iIPfi")

# A ctypes array would need a new class for each length, which costs more than all the rest of a call.
view: Callable[[int, int, int], memoryview] = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)(("PyMemoryView_FromMemory", ctypes.pythonapi))


def buffer(address: int, length: int, access: int) -> memoryview | None:
    """None for a null pointer with no length, which is how a client omits a value."""
    if length > MOST_BYTES:
        raise Error(f"the length is {length:,}, and the most is {MOST_BYTES:,}")
    if address and length:
        return view(address, length, access)
    if length:
        raise CodedError(Code.UNEXPECTED_NULL, f"the buffer is null, but its length is {length}")
    if address:
        raise Error("the length is 0, but the buffer is not null")
    return None


def load(format: str, address: int, count: int = 1) -> tuple[Any, ...]:
    """`count` items, of a format of the struct module."""
    if (count == 0) != (address == 0):
        raise Error(f"a list has {count} items, but its pointer is {'not ' * bool(address)}null")
    whole = f"{count}{format}" if len(format) == 1 else format
    return struct.unpack(whole, view(address, struct.calcsize(whole), READ)) if count else ()


def store(format: str, address: int, *values: Any) -> None:
    whole = f"{len(values)}{format}"
    struct.pack_into(whole, view(address, struct.calcsize(whole), WRITE), 0, *values)


def dimensions(address: int, rank: int) -> tuple[int, ...]:
    if rank > MOST_RANK:
        raise Error(f"there are {rank} dimensions, and the most is {MOST_RANK}")
    return load("I", address, rank)


def operand_type(address: int) -> tuple[int, tuple[int, ...], float, int]:
    """The code, dimensions, scale and zero point of an ANeuralNetworksOperandType."""
    code, rank, sizes, scale, zero_point = _OPERAND_TYPE.unpack(view(address, _OPERAND_TYPE.size, READ))
    return code, dimensions(sizes, rank), scale, zero_point
