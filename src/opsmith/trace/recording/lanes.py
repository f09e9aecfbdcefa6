"""Each thread's side of a recording, and the probe that a runner writes through during one inference."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opsmith.trace.recording.buffer import EXIT, OPERATOR, Batch, Buffer, Other


class Lane:
    """A thread's buffer. The thread holds `lock` while it writes, and for the whole of an inference."""

    def __init__(self, buffer: Buffer, flush: str, deliver: Callable[[Batch], None] | None) -> None:
        self.buffer, self.flush, self.deliver = buffer, flush, deliver
        self.thread, self.thread_id = threading.current_thread(), threading.get_native_id() & 0xFFFFFFFF
        self.lock = threading.RLock()
        self.batches: list[Batch] = []
        self.depth = 0  # of inferences: an operator or a callback may run another model
        self.is_wanted = False  # another thread found it busy, and asks for it to be written out

    def write(
        self, model: int, thread: int, kind: int, number: int, used: int = -1, tail: int = -1, time: int = 0
    ) -> None:
        with self.lock:
            self.buffer.write(model, thread, kind, number, used, tail, time)
            self._written()
        self.catch_up()

    def write_other(self, event: Other) -> None:
        with self.lock:
            self.buffer.write_other(event)
            self._written()
        self.catch_up()

    def catch_up(self) -> None:
        """After the lock is released: until then, another thread may still ask in vain."""
        if self.is_wanted:
            self.write_out()

    def write_out(self) -> None:
        """From any thread. If its own is in an inference, that does it afterwards."""
        self.is_wanted = True
        if not self.lock.acquire(blocking=False):
            return
        try:
            self.is_wanted = False
            if batch := self.buffer.take():
                self.batches.append(batch)
                if self.deliver:
                    self.deliver(batch)
        finally:
            self.lock.release()

    def _written(self) -> None:
        if self.flush == "event" or (self.flush == "inference" and not self.depth and self.buffer.is_full):
            self.write_out()


class Probe:
    """Where one inference's events go. With `functions`, those are the calls of generated functions, and no others."""

    __slots__ = ("functions", "lane", "model", "thread")

    def __init__(self, lane: Lane, model: int, thread: int, functions: bool) -> None:
        self.lane, self.model, self.thread, self.functions = lane, model, thread, functions

    def mark(self, kind: int, number: int = 0, used: int = -1, tail: int = -1, time: int = 0) -> None:
        """`time` is for an event that a device has timed; by default it happens now."""
        self.lane.write(self.model, self.thread, kind, number, used, tail, time)

    @contextmanager
    def operator(self, index: int) -> Iterator[None]:
        """Around a step that Python runs, which has no arena."""
        if self.functions:
            yield
            return
        self.mark(OPERATOR, index)
        try:
            yield
        finally:
            self.mark(OPERATOR + EXIT, index)
