"""One pass over trace events, which sorts them by thread and subject and keeps little of each."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from opsmith.tools.report.series import Samples

Thread: TypeAlias = tuple[str, str]  # the process and the thread

_ADDRESSES = frozenset({"thread_id", "for_thread_id", "model_id", "callee", "caller", "memory_addr", "stack_base"})
_PADDING = ("tag_len", "scope_name_len")  # the sizes of buffers on the wire
_LATEST = 1e18  # microseconds


class Mark(NamedTuple):
    """A begin ("B"), an end ("E"), or a whole slice ("X"). Times are in nanoseconds."""

    time: int
    phase: str
    name: str
    arguments: int  # a position in `Gathered.arguments`
    duration: int


class Gathered:
    def __init__(self, events: Iterable[Any]) -> None:
        self.count = 0
        self.marks: defaultdict[Thread, list[Mark]] = defaultdict(list)
        self.thread_names: dict[Thread, str] = {}
        self.models: list[Any] = []
        self.samples = Samples()
        self.arguments: list[Mapping[str, Any]] = []  # each distinct set, once
        self.skipped: Counter[str] = Counter()
        self._positions: dict[str, int] = {}
        for event in events:
            self.count += 1
            try:
                self._take(event)
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
                self.skipped["malformed"] += 1

    def _take(self, event: Mapping[str, Any]) -> None:
        phase, name, args = event["ph"], str(event.get("name", "")), event.get("args", {})
        thread = str(event.get("pid", 0)), str(event.get("tid", 0))
        if phase in ("B", "E", "X", "i", "I"):
            time, duration = _nanoseconds(event["ts"]), _nanoseconds(event.get("dur", 0))
            if duration < 0:
                raise ValueError
            mark = Mark(time, phase if phase in "BE" else "X", name, self._position(args or {}), duration)
            self.marks[thread].append(mark)
            if args and "arena_used_bytes" in args:
                self.samples.add_arena(name, time, args)
        elif phase == "C":
            self.samples.add_counter(name, _nanoseconds(event["ts"]), args)
        elif phase != "M":
            self.skipped[f"of phase {phase!r}"] += 1
        elif name == "MODEL":
            self.models.append(args)
        elif name in ("thread_name", "THREAD"):
            self.thread_names[thread[0], str(args.get("thread_id", thread[1]))] = str(args["name"])
        else:
            self.samples.add_metadata(name, _nanoseconds(event.get("ts", 0)), args)

    def _position(self, args: Mapping[str, Any]) -> int:
        if (key := repr(args)) not in self._positions:
            self.arguments.append({name: value for name, value in args.items() if name not in _PADDING})
            self._positions[key] = len(self.arguments) - 1
        return self._positions[key]


def spelled(key: str, value: object) -> str:
    """An argument as text, which also keeps the 64-bit integers that JavaScript would round."""
    if key in _ADDRESSES and isinstance(value, int) and value > 0xFFFF:
        return hex(value)
    if isinstance(value, list | tuple) and value and all(isinstance(it, str) for it in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _nanoseconds(microseconds: Any) -> int:
    if not abs(number := float(microseconds)) < _LATEST:
        raise ValueError
    return round(number * 1000)
