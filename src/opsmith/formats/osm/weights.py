"""Constants as runs of bytes. They keep their order in memory, so writing one copies nothing, and a transposed or
repeated weight comes back as it was."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import xxhash

from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.layout import memory_order
from opsmith.ir.types import Array, DType, TensorType, bit_width, unbroadcast


def checksum(content: Array | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(content.data if isinstance(content, np.ndarray) else content)


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@functools.cache
def _per_byte(dtype: DType) -> int:
    """In memory every element has at least a byte. In a file, those of 2 and 4 bits share one."""
    return max(8 // bit_width(dtype), 1)


def _packed(array: Array) -> Array:
    count, bits = _per_byte(array.dtype), bit_width(array.dtype)
    codes = as_bytes(array)
    packed = np.zeros(-(-len(codes) // count), np.uint8)
    for position in range(count):
        packed[: len(codes[position::count])] |= (codes[position::count] & (1 << bits) - 1) << position * bits
    return packed


class Weights:
    """The buffers of a file that is being written. Equal ones are kept once."""

    def __init__(self) -> None:
        self.arrays: dict[bytes, Array] = {}  # by checksum
        self._numbers: dict[bytes, int] = {}

    def add(self, array: Array) -> tuple[int, list[int]]:
        """Its buffer's number, and its strides in that buffer."""
        stored = unbroadcast(array) if array.size else array
        order = [axis for axis in memory_order(stored.strides) if stored.shape[axis] > 1]
        strides = [0] * array.ndim
        for position, axis in enumerate(order):
            strides[axis] = math.prod(stored.shape[inner] for inner in order[position + 1 :])
        is_row_major = not array.size or (stored.shape == array.shape and order == sorted(order))
        stored = stored.transpose([*order, *(axis for axis in range(array.ndim) if axis not in order)])
        stored = _packed(stored) if _per_byte(array.dtype) > 1 else stored
        key = checksum(as_bytes(stored))
        self.arrays.setdefault(key, stored)
        return self._numbers.setdefault(key, len(self._numbers)), [] if is_row_major else strides


class Buffer:
    """One of a file that is being read. It has a `check` if it is still to be verified."""

    def __init__(self, content: Array, check: Callable[[], None] | None = None) -> None:
        self._content, self._check = content, check
        self._spread: dict[int, Array] = {}  # a byte for each element, by their number of bits

    def constant(self, type: TensorType, strides: Sequence[int], name: str) -> Value:
        shape = [size for size in type.shape if isinstance(size, int)]
        if len(shape) < type.rank or type.dtype.hasobject:
            raise Error(f"a constant cannot be {type}")
        count = math.prod(shape)
        if strides:
            if len(strides) != len(shape) or not count or not all(0 <= it <= count for it in strides):
                raise Error(f"{type} cannot have the strides {list(strides)}")
            count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        content, check, per_byte = self._content, self._check, _per_byte(type.dtype)
        if (nbytes := -(-count // per_byte) * type.dtype.itemsize) != len(content):
            raise Error(f"{type} takes {nbytes} bytes, but its buffer has {len(content)}")
        if per_byte > 1:
            if (bits := 8 // per_byte) not in self._spread:
                self._spread[bits] = np.zeros(nbytes * per_byte, np.uint8)  # it takes no memory until it is filled
            content, check = self._spread[bits], functools.partial(self._unpack, bits)
        steps = [stride * type.dtype.itemsize for stride in strides] or None
        array = np.ndarray(shape, type.dtype, content, strides=steps)
        array.flags.writeable = False
        return Value(type, name, data=array, check=check)

    def _unpack(self, bits: int) -> None:
        if self._check:
            self._check()
        for position in range(8 // bits):
            self._spread[bits][position :: 8 // bits] = self._content >> position * bits & (1 << bits) - 1
