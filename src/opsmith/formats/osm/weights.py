"""Constants as runs of bytes. They keep their order in memory, so writing one copies nothing, and a transposed or
repeated weight comes back as it was."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.layout import memory_order
from opsmith.ir.types import Array, TensorType, unbroadcast


def checksum(content: Array | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(content.data if isinstance(content, np.ndarray) else content)


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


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
        key = checksum(as_bytes(stored))
        self.arrays.setdefault(key, stored)
        return self._numbers.setdefault(key, len(self._numbers)), [] if is_row_major else strides


class Buffer(NamedTuple):
    """One of a file that is being read."""

    content: Array
    check: Callable[[], None] | None = None  # if it is still to be verified

    def constant(self, type: TensorType, strides: Sequence[int], name: str) -> Value:
        shape = [size for size in type.shape if isinstance(size, int)]
        if len(shape) < type.rank or type.dtype.hasobject:
            raise Error(f"a constant cannot be {type}")
        count = math.prod(shape)
        if strides:
            if len(strides) != len(shape) or not count or not all(0 <= it <= count for it in strides):
                raise Error(f"{type} cannot have the strides {list(strides)}")
            count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if (nbytes := count * type.dtype.itemsize) != len(self.content):
            raise Error(f"{type} takes {nbytes} bytes, but its buffer has {len(self.content)}")
        steps = [stride * type.dtype.itemsize for stride in strides] or None
        array = np.ndarray(shape, type.dtype, self.content, strides=steps)
        array.flags.writeable = False
        return Value(type, name, data=array, check=self.check)
