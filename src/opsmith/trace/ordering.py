"""Puts the events of any number of streams in time order, in bounded memory.

It is an external sort: runs are sorted as they arrive and go to a temporary file in pages, which are merged on reading.
"""

import bisect
import itertools
import marshal
import math
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from opsmith.ir.errors import Error
from opsmith.trace.events import builtin
from opsmith.trace.reading.batches import Batch, Body, Counts, fields_of

Entry: TypeAlias = tuple[int, int, Body, Counts]
"""Nanoseconds, a serial number that keeps the wire's order among equal times, the body and its counts."""

_RUN, _PAGE = 1 << 15, 1 << 11  # events
_IN_MEMORY = 1 << 22  # bytes
_ENTER, _EXIT = builtin.INFERENCE_ENTER.name, builtin.INFERENCE_EXIT.name


class Timeline:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pages: list[tuple[int, int, int, int]] = []  # the first time and serial number, the offset and the size
        self._run: list[Entry] = []
        self._serials = itertools.count()

    def add(self, batches: Iterable[Batch]) -> None:
        for times, bodies, counts in batches:
            self._run += zip(times, self._serials, bodies, counts, strict=False)
            if len(self._run) >= _RUN:
                self._spill()

    def __iter__(self) -> Iterator[list[Entry]]:
        """Batches in order. Events of one time are split between two only if they are very many."""
        self._spill()
        pages = sorted(self._pages)
        waiting: list[Entry] = []
        for n, (*_, offset, size) in enumerate(pages, 1):
            self._file.seek(offset)
            waiting += marshal.loads(self._file.read(size))
            waiting.sort()
            keys = 1 if len(waiting) < _RUN else 2
            count = bisect.bisect_left(waiting, pages[n][:keys]) if n < len(pages) else len(waiting)
            ready, waiting = waiting[:count], waiting[count:]
            if ready:
                yield _untied(ready)

    def _spill(self) -> None:
        self._run.sort()
        try:
            for start in range(0, len(self._run), _PAGE):
                page = marshal.dumps(self._run[start : start + _PAGE])
                self._pages.append((*self._run[start][:2], self._file.seek(0, 2), len(page)))
                self._file.write(page)
            self._file.flush()
        except OSError as error:
            raise Error(f"cannot sort the trace in a temporary file: {error.strerror}; TMPDIR moves it") from None
        self._run = []


def _untied(entries: list[Entry]) -> list[Entry]:
    """A coarse clock gives an inference's ends the times of its operators, which may have been sent later."""
    for time in {time for time, _, body, _ in entries if body[0] in (_ENTER, _EXIT)}:
        start = bisect.bisect_left(entries, time, key=_time)
        end = bisect.bisect_right(entries, time, start, key=_time)
        if end - start > 1:
            threads: dict[int, list[Entry]] = {}
            for entry in entries[start:end]:
                threads.setdefault(fields_of(entry[2]).get("thread_id", 0), []).append(entry)
            orders = {
                thread: iter(_nested(tied, _last_operator(entries[max(start - 64, 0) : start], thread)))
                for thread, tied in threads.items()
            }
            entries[start:end] = [next(orders[fields_of(it[2]).get("thread_id", 0)]) for it in entries[start:end]]
    return entries


def _last_operator(entries: list[Entry], thread: int) -> float:
    """Its number, if the inference has had one."""
    for _, _, body, _ in reversed(entries):
        if (fields := fields_of(body)).get("thread_id", 0) == thread and ("op_idx" in fields or body[0] == _ENTER):
            return fields.get("op_idx", -1)
    return math.inf


def _nested(tied: list[Entry], number: float) -> list[Entry]:
    """One thread's events of one time, with each operator inside the inference that it belongs to."""
    others = [entry for entry in tied if "op_idx" not in entry[2][1]]
    ends = [(n, entry[2][0]) for n, entry in enumerate(others) if entry[2][0] in (_ENTER, _EXIT)]
    if not ends:
        return tied
    # Operators go before the exit of the inference that was under way, or after the entry of a new one.
    is_under_way = ends[0][1] == _EXIT
    places = [ends[0][0]] * is_under_way + [n + 1 for n, name in ends if name == _ENTER]
    placed = [(n + 0.5, entry) for n, entry in enumerate(others)]
    inference, number = 0, number if is_under_way else -1
    for entry in tied:
        if (index := fields_of(entry[2]).get("op_idx")) is not None:
            inference += entry[2][0].endswith("_enter") and index <= number  # the numbers start again
            placed.append((places[min(inference, len(places) - 1)], entry))
            number = index
    return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]


def _time(entry: Entry) -> int:
    return entry[0]
