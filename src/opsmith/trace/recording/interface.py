"""The functions that users call to record. Each checks its arguments."""

import functools
import threading
from collections.abc import Iterator
from contextlib import _GeneratorContextManager, contextmanager
from numbers import Integral, Real
from typing import Any, Literal, TextIO

from opsmith.ir.errors import Error
from opsmith.trace.events import EVENTS, Event, Record, builtin
from opsmith.trace.recording.buffer import now
from opsmith.trace.recording.hooks import recordings
from opsmith.trace.recording.instrumentation import Function, instrumenting, matcher
from opsmith.trace.recording.recorder import Helper, Listener, Recording, given_ids, is_listening
from opsmith.trace.recording.sampling import sampling
from opsmith.trace.text_writing import line_of

_FLUSHES = ("inference", "event", "request")
_MOST_EVENTS = 1 << 28


def record(
    *,
    buffer: int = 1 << 16,
    ring: bool = False,
    flush: Literal["inference", "event", "request"] | None = None,
    text: TextIO | None = None,
    begin: Listener | None = None,
    end: Listener | None = None,
    sample: float | None = None,
) -> Recording:
    """Trace every model that runs in the `with` block, on any thread.

    Each thread has a buffer of `buffer` events, which is written out after each inference, after each event, or on
    request. A full `ring` drops its oldest events, and a fixed buffer the newest. `text` is an open file that gets
    events as they are written out. `begin` and `end` are called with the record of each entry and exit as it happens.
    `sample` is the seconds between samples of the process's memory and CPU load.
    """
    listeners = [] if text is None else [_printer(text)]
    for name, callback, ending in ("begin", begin, "_enter"), ("end", end, "_exit"):
        if callback is not None:
            if not callable(callback):
                raise Error(f"{name} must be a function of a record, not {type(callback).__name__}")
            if flush not in (None, "event"):
                raise Error(f'{name} is called as each event happens, so flush must be "event", not {flush!r}')
            flush = "event"
            listeners.append(functools.partial(_call_at, ending, callback))
    if flush not in (None, *_FLUSHES):
        raise Error(f"flush must be one of {', '.join(map(repr, _FLUSHES))}, not {flush!r}")
    if sample is not None and (isinstance(sample, bool) or not isinstance(sample, Real) or not 0 < sample <= 86400):
        raise Error(f"sample must be a number of seconds, above 0 and at most a day, not {sample!r}")
    helpers: list[Helper] = [] if sample is None else [functools.partial(sampling, float(sample))]
    return Recording(_whole(buffer, "buffer", 1, _MOST_EVENTS), bool(ring), flush or "inference", listeners, helpers)


def instrument(
    trigger: Function, stopper: Function | None = None, *, buffer: int = 1 << 20, ring: bool = False
) -> Recording:
    """Trace every function, Python's and generated, from each entry of `trigger` until `stopper` returns.

    Each is a function or its name. The stopper is the trigger by default.
    """
    ends = matcher(trigger, "trigger"), matcher(trigger if stopper is None else stopper, "stopper")
    helpers = [functools.partial(instrumenting, *ends)]
    return Recording(_whole(buffer, "buffer", 1, _MOST_EVENTS), bool(ring), "request", helpers=helpers)


def scope(name: str) -> _GeneratorContextManager[None]:
    """A named span around a block, or as a decorator around a function."""
    if not isinstance(name, str):
        raise Error(f"a scope's name must be text, not {type(name).__name__}")
    return _scope(name)


@contextmanager
def ids(*, model: int | None = None, thread: int | None = None) -> Iterator[None]:
    """Give the ids of the model that runs in the block, and of the calling thread."""
    outer_model, outer_thread = given_ids.get()
    model = outer_model if model is None else _whole(model, "a model id", 1, 0xFFFFFFFF)
    thread = outer_thread if thread is None else _whole(thread, "a thread id", 0, 0xFFFFFFFF)
    token = given_ids.set((model, thread))
    try:
        yield
    finally:
        given_ids.reset(token)


def emit(event: Event | str, /, **fields: Any) -> None:
    """Record a defined event now, if a recording is under way. `cpu_id`, `thread_id` and lengths may be left out."""
    for recording in recordings[:1]:
        found, lane = EVENTS.named(event.name if isinstance(event, Event) else event), recording._lane()
        if is_listening.get() or recording._functions:
            return
        wanted = found.payload.names - fields.keys()
        if "cpu_id" in wanted:
            fields["cpu_id"] = 0
        if "thread_id" in wanted:
            fields["thread_id"] = recording._thread_id(lane)
        lane.write_other((found.name, found.record(0, **fields).fields))


@contextmanager
def _scope(name: str) -> Iterator[None]:
    """A recording that missed the entry gets no exit."""
    if witnesses := recordings[:1]:
        emit(builtin.SCOPE_ENTER, scope_name=builtin.shortened(name), cycles=now())
    try:
        yield
    finally:
        if witnesses and witnesses == recordings:
            emit(builtin.SCOPE_EXIT, scope_name=builtin.shortened(name), cycles=now())


def _printer(file: TextIO) -> Listener:
    try:
        file.write("")
    except (AttributeError, TypeError, ValueError, OSError):
        raise Error(f"text must be a file that is open for writing text, not {file!r:.80}; see `write_text`") from None
    lock = threading.Lock()

    def print_line(record: Record) -> None:
        with lock:
            print(line_of(record), file=file, flush=True)

    return print_line


def _call_at(ending: str, callback: Listener, record: Record) -> None:
    if record.name.endswith(ending):
        callback(record)


def _whole(value: object, what: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise Error(f"{what} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
