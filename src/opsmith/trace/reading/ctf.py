"""Reads one file of binary events from end to end, and finds its way back in after damage."""

import bisect
import functools
import itertools
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeAlias

from opsmith.trace.losses import Loss, Losses, counted
from opsmith.trace.reading.batches import BATCH_SIZE, MOST_CACHED, REBOOT, Batch, Body, Counts
from opsmith.trace.reading.clocks import RebootFinder, Unwrapper
from opsmith.trace.reading.layouts import BANNER, START_TAG, Layout
from opsmith.trace.reading.mapping import Data, Pages, excerpt
from opsmith.trace.reading.wire import TEXT, UNKNOWN, Found, Place, Wire

_DOUBTED = 4  # events before a break that may be misread pieces of others
_EATEN = 3  # letters at an event's end that are more likely text than numbers
_SAMPLE = 4096  # bytes of a skipped stretch that are looked at

_Split: TypeAlias = tuple[Callable[..., tuple[bytes, ...]], Callable[..., tuple[int, ...]], int]


@functools.lru_cache(1024)
def _split(size: int, places: tuple[Place, ...]) -> _Split:
    """What unpacks the bytes of an event around these places, what unpacks the numbers in them, and its size."""
    constant, varying, at = "<", "<", 0
    for start, code in places:
        width = struct.calcsize(code)
        constant, varying = f"{constant}{start - at}s{width}x", f"{varying}{start - at}x{code}"
        at = start + width
    return struct.Struct(f"{constant}{size - at}s").unpack_from, struct.Struct(varying).unpack_from, size


class Scanner:
    def __init__(self, data: Data, layout: Layout, file: str, losses: Losses) -> None:
        self._data, self._layout, self._file, self._losses = data, layout, file, losses
        self._wire = Wire(data, layout)
        self._times: list[int] = []
        self._bodies: list[Body] = []
        self._counts: list[Counts] = []
        self._offsets: list[int] = []
        self._splits: dict[tuple[int, ...], _Split] = {}
        self._known: dict[tuple[bytes, ...], Body] = {}  # by an event's bytes, less its time and counts
        self._unknown: Counter[Body] = Counter()
        self._first_unknown: dict[Body, int] = {}
        self._time, self._pages = 0, Pages(data)
        self._restart_clock()
        self.covered = 0
        """The bytes of the events that were understood."""

    def batches(self) -> Iterator[Batch]:
        at, size = self._entry(), len(self._data)
        while at < size:
            at, is_broken = self._run(at)
            if not is_broken:
                yield from self._commit(len(self._offsets) - _DOUBTED, at)
            elif at < size:
                end, resume = self._recover(at)
                yield from self._commit(len(self._offsets), end)
                self._report(end, resume)
                at = resume + len(marker := self._wire.marker(resume) or b"")
                if marker == START_TAG:
                    self._restart_clock()
                    yield [0], [REBOOT], [()]
        yield from self._commit(len(self._offsets), size)
        for body, count in self._unknown.items():
            stream, id = key = body[2]
            kind = self._layout.kinds.get(key)
            what = f"do not fit the definition of {kind.name}" if kind else "are not defined"
            message = (
                f"skipped {counted(count, 'packet')} with id {id:#x} in stream {stream}, the first at byte "
                f"{self._first_unknown[body]}: they {what}; --metadata gives the firmware's own definitions"
            )
            self._losses.add(Loss("unknown", message, self._file))

    def _entry(self) -> int:
        """A capture may begin inside an event, which could be taken for a whole one."""
        chain = self._wire.chain(0, 2 * _DOUBTED)
        end = sum(found.size for found in chain)
        if len(chain) == 2 * _DOUBTED or (chain and end == len(self._data)) or self._wire.is_framed:
            return 0
        self._report(0, start := next(self._wire.starts(0, len(self._data)), len(self._data)))
        return start

    def _run(self, at: int) -> tuple[int, bool]:
        """Reads a batch, or up to a break. An event that was seen before is looked up, and not decoded."""
        data, identify, splits, known = self._data, self._wire.identify, self._splits, self._known
        times, bodies, counts, offsets = self._times, self._bodies, self._counts, self._offsets
        for _ in range(BATCH_SIZE):
            try:
                constant, varying, size = splits[identify(data, at)]
                body, numbers = known.get(constant(data, at)), varying(data, at)
            except (KeyError, struct.error):
                body = None
            if body is None or numbers[0] >> 62:
                if not (found := self._learn(at)):
                    return at, True
                time = found.time if found.time is not None else times[-1] if times else self._time
                body, size, numbers = found.body, found.size, (time, *found.counts)
            times.append(numbers[0])
            bodies.append(body)
            counts.append(numbers[1:])
            offsets.append(at)
            at += size
        return at, False

    def _learn(self, at: int) -> Found | None:
        try:
            found = self._wire.decode(at)
        except struct.error:
            return None
        if found and found.time is not None:
            if len(self._known) > MOST_CACHED:
                self._known.clear()
                self._splits.clear()
            split = self._splits[self._wire.identify(self._data, at)] = _split(found.size, found.places)
            self._known[split[0](self._data, at)] = found.body
        return found

    def _recover(self, broken: int) -> tuple[int, int]:
        """Where the sound events end, and where they resume. An event that was cut short has eaten into the next."""
        wire, doubted = self._wire, self._offsets[-_DOUBTED:]
        is_clean = bool(wire.marker(broken)) or wire.text_around(broken)[0] > broken - _EATEN
        for start in wire.starts(doubted[0] + 1, broken) if doubted else ():
            if start not in doubted and (wire.marker(start) or (not is_clean and self._steps_over(start, broken))):
                return self._drop_from(max(offset for offset in doubted if offset < start)), start
        if wire.marker(broken):
            return broken, broken
        return self._drop_from(self._first_false(doubted, broken)), self._resumption(broken + 1)

    def _steps_over(self, start: int, broken: int) -> bool:
        """Whether reading from `start` explains the break away."""
        chain = self._wire.chain(start, 4 * _DOUBTED)
        *_, last, end = itertools.accumulate((found.size for found in chain), initial=start)
        goes_on = self._wire.is_framed or last > broken or end == len(self._data) or bool(self._wire.marker(end))
        return goes_on and self._resumption(start) == start

    def _first_false(self, doubted: list[int], broken: int) -> int:
        """Where the events before a break begin that text has completed, or that only look like packets."""
        start, end = self._wire.text_around(broken)
        banner = self._data.find(BANNER, start, end)
        events = list(zip(self._bodies, self._counts, strict=True))
        for offset, (body, counts) in zip(reversed(doubted), reversed(events), strict=False):
            is_new = events.count((body, counts)) == 1
            has_text = offset >= start or 0 <= banner < broken or (is_new and start <= broken - _EATEN)
            if not (has_text and start < end) and not (is_new and body[0] == UNKNOWN):
                break
            broken = offset
        return broken

    def _resumption(self, start: int) -> int:
        """The next event, unless its time is damaged and would pass for a wrap of the clock or a reboot."""
        wire, period = self._wire, 1 << 8 * dict(self._layout.header).get("timestamp", 8)
        for at in wire.starts(start, len(self._data)):
            times = [*self._times[-1:], *(found.time or 0 for found in wire.chain(at, 2))]
            if wire.is_framed or len(times) < 3 or wire.marker(at) or wire.text_around(at - 1)[1]:
                return at
            if (times[1] - times[0]) % period <= (times[2] - times[0]) % period:
                return at
        return len(self._data)

    def _drop_from(self, offset: int) -> int:
        first = bisect.bisect_left(self._offsets, offset)
        del self._times[first:], self._bodies[first:], self._counts[first:], self._offsets[first:]
        return offset

    def _commit(self, count: int, end: int) -> Iterator[Batch]:
        if count <= 0:
            return
        times, bodies, counts = self._times[:count], self._bodies[:count], self._counts[:count]
        offsets = [*self._offsets, end]
        del self._times[:count], self._bodies[:count], self._counts[:count], self._offsets[:count]
        self._time = times[-1]
        self.covered += offsets[count] - offsets[0]
        self._pages.release(offsets[count])
        if unknown := [n for n, body in enumerate(bodies) if body[0] == UNKNOWN]:
            for n in unknown:
                self._unknown[bodies[n]] += 1
                self._first_unknown.setdefault(bodies[n], offsets[n])
            for n in reversed(unknown):
                del times[n], bodies[n], counts[n]
            if not times:
                self.covered -= offsets[count] - offsets[0]
                return
        times, bodies, counts = self._clock((times, bodies, counts))
        if self._layout.frequency != 10**9:
            times = [time * 10**9 // self._layout.frequency for time in times]
        yield times, bodies, counts

    def _restart_clock(self) -> None:
        size = dict(self._layout.header).get("timestamp")
        self._clock: Callable[[Batch], Batch] = (
            RebootFinder() if size is None else Unwrapper(8 * size) if size < 8 else lambda batch: batch
        )

    def _report(self, start: int, end: int) -> None:
        if start == end:
            return
        data = self._data
        if TEXT.fullmatch(data, start, end):
            message = f"skipped text: {excerpt(data, start, end)}"
        elif not any(data[start : min(end, start + _SAMPLE)]) and end - start > 16:
            message = "skipped padding of zero bytes"
        elif end == len(data) and self._wire.is_cut(start):
            message = "the trace ends inside an event"
        else:
            text = max(TEXT.findall(data[start : min(end, start + _SAMPLE)]), key=len, default=b"")
            message = "skipped what comes before the first whole event" if start == 0 else "skipped damaged events"
            message += f", with the text {excerpt(text, 0, len(text))}" if b"\n" in text and len(text) > 16 else ""
        self._losses.add(Loss("bytes", message, self._file, start, end))
