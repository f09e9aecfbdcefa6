"""Turns a device's timestamps into the events of a trace, on the host's clock."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from opsmith.backends.opencl import driver
from opsmith.backends.plan import Plan
from opsmith.trace.recording.buffer import EXIT, OPERATOR, now
from opsmith.trace.recording.lanes import Probe


class Timeline:
    """The commands of one run."""

    def __init__(self, queue: Any) -> None:
        # The device notes when a command is queued, which ties its clock to the host's.
        self._began, self._marker = now(), driver.library().enqueue_marker(queue)
        self._steps: list[tuple[int, Sequence[Any]]] = []

    def add(self, position: int, events: Sequence[Any]) -> None:
        """The events of the plan's step at `position`."""
        if events:
            self._steps.append((position, events))

    def durations(self) -> list[tuple[int, int]]:
        """For each step that ran: its position, and its nanoseconds."""
        return [(at, sum(it.profile.end - it.profile.start for it in events)) for at, events in self._steps]

    def record(self, probe: Probe, first: int, plan: Plan, block_bytes: Callable[[int], int]) -> None:
        """Once the queue is empty."""
        if not self._steps:
            return
        positions, lifetimes = json.loads(plan.notes.usage)
        outlined = {position: (number, scratch) for number, (position, scratch) in enumerate(positions, first)}
        rooms = list(map(block_bytes, range(len(lifetimes))))
        shift = self._began - self._marker.profile.queued
        earliest, latest = self._began, now()
        for position, events in self._steps:
            if position not in outlined:
                continue
            number, scratch = outlined[position]
            used = sum(room for room, (born, last) in zip(rooms, lifetimes, strict=True) if born <= position <= last)
            tail = sum(rooms[block] for block in scratch)
            for kind, time in (OPERATOR, events[0].profile.start), (OPERATOR + EXIT, events[-1].profile.end):
                earliest = min(max(time + shift, earliest), latest)  # the clocks may drift apart
                probe.mark(kind, number, used, tail, earliest)
