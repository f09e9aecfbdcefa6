"""Which of an event's numbers a reader keeps out of its body, so that events that differ only in those are alike."""

from collections import Counter

from opsmith.ir import registry
from opsmith.trace.events import Payload, builtin
from opsmith.trace.runtimes import Runtime

_ALWAYS = {builtin.SCOPE_ENTER.name, builtin.SCOPE_EXIT.name, builtin.NAMED.name}
_NEVER = {event.name for event in (builtin.MODEL, builtin.LAYER, builtin.SYMBOL, builtin.DROPPED, builtin.REBOOTED)}
# These decide what an event is called, or where it goes.
_IDENTIFYING = {
    *("timestamp", "cpu_id", "thread_id", "for_thread_id", "model_id", "subgraph_idx", "op_idx", "tag"),
    *("callee", "caller", "memory_region", "memory_addr", "name", "scope_name", "thread_name"),
}
_MOST_BODIES = 4096  # of one event. Numbers that repeat are cheaper to leave in.


class Counters:
    def __init__(self) -> None:
        self._bodies: Counter[str] = Counter()
        self._chosen: dict[str, tuple[str, ...]] = {}

    def choose(self, event: str, payload: Payload) -> tuple[str, ...]:
        """For a body that had to be decoded."""
        if event not in self._chosen:
            self._bodies[event] += 1
            if event in _ALWAYS or self._bodies[event] > _MOST_BODIES:
                self._chosen[event] = () if event in _NEVER or _is_inspected(event) else _measures(payload)
        return self._chosen.get(event, ())


def _measures(payload: Payload) -> tuple[str, ...]:
    if any(field.kind == "f" for field in payload.fields):  # a NaN becomes None, which would pass for a count
        return ()
    return tuple(
        field.name
        for field in payload.fields
        if field.kind != "char" and field.bits >= 8 and field.length is None and not field.labels
        if field.name not in _IDENTIFYING and field.name not in payload.counters
    )


def _is_inspected(event: str) -> bool:
    """Whether a runtime's own code is given the event's fields."""
    return any(
        getattr(cls, method) is not getattr(Runtime, method)
        for cls in registry.runtimes.values()
        if event in (cls.enter.name, cls.exit.name)
        for method in ("name", "arguments", "module")
    )
