"""Turns a device's timestamps into the events of a trace, on the host's clock."""

from collections.abc import Callable, Sequence
from typing import Any

from opsmith.backends.plan import Plan
from opsmith.trace.recording.buffer import EXIT, OPERATOR, now
from opsmith.trace.recording.lanes import Probe


class Timeline:
    """The commands of one run."""

    def __init__(self) -> None:
        self._began = now()
        # Each with its position, its events, and the host's time just after they were enqueued.
        self._steps: list[tuple[int, Sequence[Any], int]] = []

    def add(self, position: int, events: Sequence[Any]) -> None:
        """The events of the plan's step at `position`."""
        if events:
            self._steps.append((position, events, now()))

    def durations(self) -> list[tuple[int, int]]:
        """For each step that ran: its position, and its nanoseconds."""
        return [(at, sum(it.profile.end - it.profile.start for it in events)) for at, events, _ in self._ended()]

    def record(self, probe: Probe, first: int, plan: Plan, block_bytes: Callable[[int], int]) -> None:
        """Once the queue is empty."""
        if not (steps := self._ended()):
            return
        usage = plan.notes.usage()
        outlined = {position: (number, scratch) for number, (position, scratch) in enumerate(usage.steps, first)}
        rooms = list(map(block_bytes, range(len(usage.lifetimes))))
        earliest, latest = self._began, now()
        # The device notes when a command is queued and when it ends. The host sees each a little later.
        shift = min(min(seen - events[-1].profile.queued, latest - events[-1].profile.end) for _, events, seen in steps)
        for position, events, _ in steps:
            if position not in outlined:
                continue
            number, scratch = outlined[position]
            used = sum(rooms[block] for block in usage.alive(position))
            tail = sum(rooms[block] for block in scratch)
            for kind, time in (OPERATOR, events[0].profile.start), (OPERATOR + EXIT, events[-1].profile.end):
                earliest = min(max(time + shift, earliest), latest)  # the clocks may drift apart
                probe.mark(kind, number, used, tail, earliest)

    def _ended(self) -> list[tuple[int, Sequence[Any], int]]:
        """A command that was aborted has no times."""
        return [step for step in self._steps if all(it.command_execution_status == 0 for it in step[1])]
