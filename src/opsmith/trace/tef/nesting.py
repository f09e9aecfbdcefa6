"""Pairs entries with exits on each thread. Viewers need every span to end, inside the one around it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opsmith.trace.losses import Loss, Losses
from opsmith.trace.ordering import Entry
from opsmith.trace.reading.batches import MOST_CACHED, Body, Counts
from opsmith.trace.tef.meanings import FUNCTIONS, Interpreter, Meaning

FUNCTIONS_PID = 1
_INSTANT = 1000  # nanoseconds that an event without an exit is shown for
_LAST_MOMENT = 100  # nanoseconds after a thread's last event at which its open spans end
_MOST_DEPTH = 4096


@dataclass(slots=True, eq=False)
class Thread:
    tid: int
    pid: int = 0
    stack: list[tuple[int, Meaning]] = field(default_factory=list)
    last: int = 0
    model: int | None = None
    text: str = ""
    """For the writer to keep its JSON in."""


Placed: TypeAlias = tuple[int, Meaning, Thread, Counts]


class Nesting:
    def __init__(self, interpret: Interpreter, losses: Losses, *, main: int, instants: bool, apart: bool) -> None:
        """With `apart`, functions have threads of their own."""
        self._interpret, self._losses, self._instants, self._apart = interpret, losses, instants, apart
        self._threads: dict[int | None, Thread] = dict.fromkeys((None, main), Thread(main))  # None: the running one
        self._known: dict[Body, tuple[Meaning, Thread | None]] = {}
        self._placed: list[Placed] = []
        self.function_threads: dict[int, Thread] = {}
        self.left_out: Counter[str] = Counter()
        """Events that have no exit, by name."""

    def __call__(self, batches: Iterable[list[Entry]]) -> Iterator[list[Placed]]:
        known, threads, within, instant = self._known, self._threads, self._interpret.within, None
        for batch in batches:
            self._placed = placed = []
            for time, _, body, counts in batch:
                meaning, thread = known.get(body) or self._learn(body)
                thread = thread or threads[None]
                if instant:
                    placed.append((min(instant[0], time), *instant[1:]))
                    instant = None
                stack, role = thread.stack, meaning.role
                if meaning.phase == "E":
                    if (not stack or stack[-1][1].key != meaning.key) and not self._unwind_to(meaning, thread, time):
                        continue
                    if role == "operator":
                        model = stack.pop()[1].model
                        if model is not None:
                            meaning = (meaning.variants and meaning.variants.get(model)) or within(meaning, model)
                    else:
                        self._pop(thread)
                elif meaning.key is not None:
                    if role == "operator":
                        if stack and stack[-1][1].group == meaning.group:
                            self._end(thread, time, "the next operator begins")
                        if (model := thread.model) is not None:
                            meaning = (meaning.variants and meaning.variants.get(model)) or within(meaning, model)
                    elif role == "inference":
                        self._begin_inference(meaning, thread, time)
                    if len(stack) >= _MOST_DEPTH:
                        self._end(thread, time, f"{_MOST_DEPTH} spans are open")
                    stack.append((time, meaning))
                elif role != "sample":
                    instant = self._unpaired(meaning, thread, time, counts)
                    continue
                thread.last = time
                placed.append((time, meaning, thread, counts))
            yield placed
        self._placed = [instant] if instant else []
        self._end_all(None)
        yield self._placed

    def _learn(self, body: Body) -> tuple[Meaning, Thread | None]:
        if len(self._known) > MOST_CACHED:
            self._known.clear()
        meaning, thread = self._interpret(body), None
        if (tid := meaning.thread) is not None:
            if self._apart and meaning.role == "function":
                thread = self.function_threads.setdefault(tid, Thread(tid, FUNCTIONS_PID))
            elif not (thread := self._threads.get(tid)):
                thread = self._threads[tid] = Thread(tid)
        learnt = self._known[body] = meaning, thread
        return learnt

    def _unpaired(self, meaning: Meaning, thread: Thread, time: int, counts: Counts) -> Placed | None:
        """The end of the short span that stands for it, if one does."""
        if meaning.role == "switch":
            self._threads[None] = thread
        if meaning.role == "reboot":
            self._end_all(time)
        elif meaning.role != "none" and not self._instants:
            self.left_out[meaning.name if len(self.left_out) < MOST_CACHED else "others"] += 1
        elif meaning.role != "none":
            thread.last = time + _INSTANT
            self._placed.append((time, meaning, thread, counts))
            meaning.variants = meaning.variants or {0: replace(meaning, phase="E", text="")}
            return thread.last, meaning.variants[0], thread, counts
        return None

    def _begin_inference(self, meaning: Meaning, thread: Thread, time: int) -> None:
        while any(other.group == meaning.group for _, other in thread.stack):
            self._end(thread, time, "the model's next inference begins")
        thread.model = meaning.model

    def _unwind_to(self, exit: Meaning, thread: Thread, time: int) -> bool:
        """Ends the spans inside the one that an exit belongs to, if there is one."""
        if not any(other.key == exit.key for _, other in reversed(thread.stack)):
            self._report(exit, thread, time, "has no entry, and is left out")
            return False
        while thread.stack[-1][1].key != exit.key:
            self._end(thread, time, f"{exit.name} ends")
        return True

    def _pop(self, thread: Thread) -> tuple[int, Meaning]:
        if (frame := thread.stack.pop())[1].role == "inference":
            thread.model = next((it.model for _, it in reversed(thread.stack) if it.role == "inference"), None)
        return frame

    def _end(self, thread: Thread, time: int, cause: str) -> None:
        start, meaning = self._pop(thread)
        self._report(meaning, thread, start, f"has no exit, and is ended where {cause}")
        self._placed.append((time, Meaning(meaning.role, "E", meaning.name, {"unfinished": True}, None), thread, ()))

    def _end_all(self, reboot: int | None) -> None:
        threads = dict.fromkeys([*self._threads.values(), *self.function_threads.values()])
        for thread in sorted(threads, key=lambda thread: thread.last):
            while thread.stack and reboot is None:
                self._end(thread, thread.last + _LAST_MOMENT, "its thread's events end")
            while thread.stack and reboot is not None:
                self._end(thread, reboot, "the device reboots")

    def _report(self, meaning: Meaning, thread: Thread, time: int, what: str) -> None:
        self._losses.add(unmatched(meaning.name, time / 1000, thread.tid, what))


def unmatched(name: str, microseconds: float, tid: int | str, what: str) -> Loss:
    thread = f"{tid:#x}" if isinstance(tid, int) else tid
    return Loss("unmatched", f"unmatched event: {name[:200]} at {microseconds:.3f} us on thread {thread} {what}")


def are_entangled(batches: Iterable[list[Entry]], events: Collection[str]) -> bool:
    """Whether a function begins or ends inside another kind of span, as the one that sends the span's entry does."""
    if not FUNCTIONS.keys() & events or all(name in FUNCTIONS or not name.endswith("_enter") for name in events):
        return False
    depth = 0
    for batch in batches:
        for _, _, (name, _, _), _ in batch:
            if name not in FUNCTIONS:
                depth = max(depth + name.endswith("_enter") - name.endswith("_exit"), 0)
            elif depth:
                return True
    return False
