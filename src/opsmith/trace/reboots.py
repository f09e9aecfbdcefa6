"""A clock starts again at each reboot, so later boots are moved after earlier ones, with a `REBOOT` between."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from opsmith.trace.reading.batches import REBOOT, Batch

_PAUSE = 1000  # nanoseconds between the last event of one boot and the time 0 of the next


def _in_one_stream(batches: Iterable[Batch]) -> Iterator[Batch]:
    base, latest, has_rebooted = 0, -1, False
    for times, bodies, counts in batches:
        marks = [n for n, body in enumerate(bodies) if body[0] == REBOOT[0]]
        for start, end in itertools.pairwise([-1, *marks, len(bodies)]):
            has_rebooted |= start >= 0 and latest >= 0
            if part := times[start + 1 : end]:
                if has_rebooted:
                    yield [latest + 1], [REBOOT], [()]
                    base, has_rebooted = 0 if min(part) > latest + _PAUSE else latest + _PAUSE, False
                part = [time + base for time in part] if base else part
                latest = max(latest, max(part))
                yield part, bodies[start + 1 : end], counts[start + 1 : end]


def across_reboots(
    streams: Sequence[Iterable[Batch]], reopen: Callable[[], Sequence[Iterable[Batch]]]
) -> list[Iterable[Batch]]:
    """With the markers in a file of their own, each other file has rebooted where its time falls furthest."""
    reboots = max(map(_only_markers, reopen()), default=0) - 1 if len(streams) > 1 else 0
    if reboots < 1:
        return [_in_one_stream(stream) for stream in streams]
    length = max((max(batch[0]) for stream in reopen() for batch in stream), default=0) + _PAUSE
    moved = [_moved(stream, _falls(copy, reboots), length) for stream, copy in zip(streams, reopen(), strict=True)]
    return [*moved, [([length * n - 1], [REBOOT], [()]) for n in range(1, reboots + 1)]]


def _only_markers(batches: Iterable[Batch]) -> int:
    count = 0
    for _, bodies, _ in batches:
        if any(body[0] != REBOOT[0] for body in bodies):
            return 0
        count += len(bodies)
    return count


def _falls(batches: Iterable[Batch], count: int) -> list[int]:
    """The positions of the events that follow the largest steps back."""
    steps = enumerate(itertools.pairwise(time for batch in batches for time in batch[0]), 1)
    return sorted(n for _, n in heapq.nlargest(count, ((a - b, n) for n, (a, b) in steps if b < a)))


def _moved(batches: Iterable[Batch], falls: list[int], length: int) -> Iterator[Batch]:
    start = 0
    for times, bodies, counts in batches:
        if bodies[0][0] != REBOOT[0]:
            yield [time + length * bisect.bisect(falls, n) for n, time in enumerate(times, start)], bodies, counts
        start += len(times)
