"""One thread's buffer of 64-bit words. Generated code (`codegen/step_loop/marks.py`) and Python write it alike."""

import struct
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsmith.ir.errors import Error

CAPACITY, IS_RING, PAUSES, WRITTEN, HEADER = range(5)
"""The words before the records. WRITTEN counts the records that were dropped too."""

ROW = struct.Struct("7q")
"""A record: time, model, thread, kind, number, arena used, arena tail. A function has its caller as `used`."""
ROW_WORDS = ROW.size // 8

# Kinds. Each exit follows its entry.
INFERENCE, OPERATOR, FUNCTION, OTHER = range(0, 8, 2)
EXIT = 1

CLOCK_ID: int | None = getattr(time, "CLOCK_MONOTONIC", None)
now: Callable[[], int] = time.perf_counter_ns if CLOCK_ID is None else partial(time.clock_gettime_ns, CLOCK_ID)

Other = tuple[str, dict[str, Any]]


class Batch(NamedTuple):
    """What a buffer held when it was written out."""

    data: bytes
    others: dict[int, Other]  # the events that do not fit a record, by their number
    dropped: int

    def rows(self) -> Iterator[tuple[int, ...]]:
        return ROW.iter_unpack(self.data)


class Buffer:
    """When full, a ring drops its oldest record, and a fixed buffer the new one."""

    def __init__(self, capacity: int, is_ring: bool, pauses: bool) -> None:
        """With `pauses`, generated code returns to its caller after each record."""
        try:
            memory = np.empty(HEADER + capacity * ROW_WORDS, np.int64)  # Untouched pages cost nothing.
        except MemoryError:
            raise Error(f"there is no memory for a buffer of {capacity} events, of {ROW.size} bytes each") from None
        memory[:HEADER] = capacity, is_ring, pauses, 0
        self.capacity, self.is_ring = capacity, is_ring
        self.words, self.address = memory.data, memory.ctypes.data
        self._others: dict[int, Other] = {}

    @property
    def is_full(self) -> bool:
        return self.words[WRITTEN] >= self.capacity

    def write(self, model: int, thread: int, kind: int, number: int, used: int, tail: int, time: int = 0) -> None:
        if (slot := self._next_slot()) is not None:
            at = 8 * HEADER + slot * ROW.size
            ROW.pack_into(self.words, at, time or now(), model, thread, kind, number, used, tail)
        self.words[WRITTEN] += 1  # last, so that Ctrl-C leaves no record unwritten

    def write_other(self, event: Other) -> None:
        if (slot := self._next_slot()) is not None:
            self._others[slot] = event
        self.write(0, 0, OTHER, slot or 0, 0, 0)

    def take(self) -> Batch | None:
        """Empty it. The oldest record comes first."""
        words = self.words
        if not (written := words[WRITTEN]):
            return None
        kept = min(written, self.capacity)
        data = words[HEADER : HEADER + kept * ROW_WORDS].tobytes()
        if self.is_ring and written > kept:
            oldest = written % kept * ROW.size
            data = data[oldest:] + data[:oldest]
        batch = Batch(data, self._others, written - kept)
        words[WRITTEN], self._others = 0, {}
        return batch

    def _next_slot(self) -> int | None:
        written = self.words[WRITTEN]
        return written % self.capacity if self.is_ring or written < self.capacity else None
