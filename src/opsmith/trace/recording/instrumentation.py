"""The entry and exit of every Python function, from a trigger's entry to a stopper's return."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from opsmith.ir.errors import Error, warn
from opsmith.trace.recording.buffer import EXIT, FUNCTION
from opsmith.trace.recording.hooks import function_address, recordings
from opsmith.trace.recording.recorder import Recording

Function = Callable[..., object] | str

# The tracer's own work is left out, with all that it calls.
_OWN = ("opsmith.trace.", "opsmith.backends.cpu.tracing.", "opsmith.backends.cpu.marking.")
_OWN_METHODS = ("attach", "detach", "known_sizes")


def matcher(function: Function, role: str) -> Callable[[CodeType, str], bool]:
    """Tells a function by its code, or by the end of its dotted name."""
    if isinstance(function, str) and function:
        return lambda _, name: f".{name}".endswith(f".{function}")
    if callable(function):
        plain = inspect.unwrap(function)
        if wanted := getattr(plain, "__code__", None) or getattr(type(plain).__call__, "__code__", None):
            return lambda code, _: code is wanted
    raise Error(f"the {role} must be a Python function or the name of one, not {function!r:.80}")


@contextmanager
def instrumenting(
    is_trigger: Callable[[CodeType, str], bool], is_stopper: Callable[[CodeType, str], bool], recording: Recording
) -> Iterator[None]:
    """In the calling thread, and in those that start meanwhile."""
    if sys.getprofile() or threading.getprofile():
        raise Error("another profiler is running, and Python allows only one")
    recording._functions, recording._is_on = True, False

    def start_thread(frame: FrameType, event: str, argument: object) -> None:
        sys.setprofile(hook := _Hook(recording, is_trigger, is_stopper))
        hook(frame, event, argument)

    threading.setprofile(start_thread)
    sys.setprofile(_Hook(recording, is_trigger, is_stopper))
    try:
        yield
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
        if not recording._subjects.threads:
            warn("the trigger was never called, so the trace is empty", RuntimeWarning)


class _Hook:
    """One thread's profile function."""

    def __init__(
        self,
        recording: Recording,
        is_trigger: Callable[[CodeType, str], bool],
        is_stopper: Callable[[CodeType, str], bool],
    ) -> None:
        self.recording, self.lane = recording, recording._lane()
        self.is_trigger, self.is_stopper = is_trigger, is_stopper
        self.open: list[tuple[FrameType, int, int, int]] = []  # each with its thread id, address and caller
        self.muted: FrameType | None = None
        self.stopping: FrameType | None = None  # the outermost call of the stopper
        self.known: dict[int, tuple[CodeType, str, bool, bool]] = {}  # by id: equal code may lie in two modules

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and self.muted is None:
            self._enter(frame)
        elif event == "return" and frame is self.muted:
            self.muted = None
        elif event == "return" and self.open and self.open[-1][0] is frame:
            self._leave()
            if frame is self.stopping:
                self.recording._is_on, self.stopping = False, None
                while self.open:
                    self._leave()

    def _enter(self, frame: FrameType) -> None:
        recording, code = self.recording, frame.f_code
        if recording not in recordings:
            sys.setprofile(None)
            return
        if id(code) not in self.known:
            name = f"{frame.f_globals.get('__name__', '?')}.{code.co_qualname}"
            self.known[id(code)] = code, name, self.is_trigger(code, name), self.is_stopper(code, name)
        _, name, triggers, stops = self.known[id(code)]
        if name.startswith(_OWN) or (name.startswith("opsmith.") and code.co_name in _OWN_METHODS):
            self.muted = frame
        elif triggers or recording._is_on:
            recording._is_on = True
            if stops and self.stopping is None:
                self.stopping = frame
            call = recording._thread_id(self.lane), function_address(name), self.open[-1][2] if self.open else 0
            self.open.append((frame, *call))
            self.lane.write(0, call[0], FUNCTION, *call[1:])

    def _leave(self) -> None:
        _, thread, address, caller = self.open.pop()
        self.lane.write(0, thread, FUNCTION + EXIT, address, caller)
