"""The memory of a session's growing state."""

import contextlib
import math
import mmap
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType

_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25  # Linux 6.1 on: makes a huge page of small ones now, and not some time later


class Kept(NamedTuple):
    """What a model knows of one tensor of its state."""

    after: TensorType
    initial: Array
    block: int  # the entries in a row, if it grows; otherwise 0


class Stores:
    """Room for each tensor at its capacity."""

    def __init__(self, tensors: Sequence[Kept], capacity: int) -> None:
        self._stores = [_Store(it, capacity) for it in tensors]
        self.arrays = tuple(store.array for store in self._stores)
        self._ready = 0  # the length up to which the pages are as they should be

    def prepare(self, length: int) -> None:
        if length > self._ready:
            self._ready = min(store.prepare(length) for store in self._stores)

    def views(self, length: int) -> list[Array]:
        return [store.array[: store.rows(length)] for store in self._stores]

    def take(self, results: Sequence[Array], length: int) -> None:
        """Keep what a backend that cannot append in place has added to `length` entries."""
        for store, result in zip(self._stores, results, strict=True):
            store.array[length // store.block : len(result)] = result[length // store.block :]


class _Store:
    """Its pages become resident as entries reach them. They are small until half of a huge page is in use: huge ones
    from the start would cost 2 MB for each tensor, and with small ones throughout, reading it all waits on the TLB."""

    def __init__(self, tensor: Kept, capacity: int) -> None:
        self.block, row = tensor.block, tensor.initial.shape[1:]
        self._row_bytes = math.prod(row) * tensor.initial.itemsize
        nbytes = self.rows(capacity) * self._row_bytes
        # Private, or a forked child would write into its parent's state.
        options = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
        try:
            self._mapping = mmap.mmap(-1, nbytes + 2 * _HUGE_PAGE, **options)
        except (OSError, OverflowError):
            raise Error(f"{nbytes:,} bytes for the state could not be reserved; lower its capacity") from None
        with contextlib.suppress(AttributeError, OSError):
            self._mapping.madvise(mmap.MADV_NOHUGEPAGE)
        memory = np.frombuffer(self._mapping, np.uint8)
        self._start, self._huge_bytes = -memory.ctypes.data % _HUGE_PAGE, 0
        self.array = memory[self._start :][:nbytes].view(tensor.initial.dtype).reshape(self.rows(capacity), *row)

    def rows(self, length: int) -> int:
        return -(-length // self.block)

    def prepare(self, length: int) -> int:
        """Choose the pages for so many entries. Gives the greatest length that the choice serves."""
        while self.rows(length) * self._row_bytes > self._huge_bytes + _HUGE_PAGE // 2:
            with contextlib.suppress(AttributeError, OSError):
                for advice in mmap.MADV_HUGEPAGE, _MADV_COLLAPSE:
                    self._mapping.madvise(advice, self._start + self._huge_bytes, _HUGE_PAGE)
            self._huge_bytes += _HUGE_PAGE
        return (self._huge_bytes + _HUGE_PAGE // 2) // max(self._row_bytes, 1) * self.block
