"""Gives every span of an existing TEF file a beginning and an end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from opsmith.trace.losses import Losses
from opsmith.trace.tef.nesting import unmatched
from opsmith.trace.tef.writing import TefEvent


def balanced(events: Iterable[TefEvent], losses: Losses) -> Iterator[TefEvent]:
    """As the format has it, an `E` ends the innermost span of its thread, whatever it is called."""
    stacks: dict[tuple[Any, Any], list[TefEvent]] = defaultdict(list)
    last: dict[tuple[Any, Any], float] = {}
    for event in events:
        if event["ph"] in ("B", "E"):
            thread = event["pid"], event["tid"]
            time: float = event["ts"]
            last[thread] = max(time, last.get(thread, time))
            if event["ph"] == "B":
                stacks[thread].append(event)
            elif stacks[thread]:
                stacks[thread].pop()
            else:
                losses.add(unmatched(event["name"], event["ts"], event["tid"], "has no entry, and is left out"))
                continue
        yield event
    for thread, stack in stacks.items():
        for event in reversed(stack):
            what = "has no exit, and is ended where its thread's events end"
            losses.add(unmatched(event["name"], event["ts"], event["tid"], what))
            yield event | {"ph": "E", "ts": last[thread] + 0.1, "args": {"unfinished": True}}
