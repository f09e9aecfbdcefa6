"""A recording: the `with` block in which models are traced, and what it has gathered."""

import heapq
import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import Self

from opsmith.ir.errors import Error, warn
from opsmith.trace.ctf_writing import write_ctf
from opsmith.trace.events import Record
from opsmith.trace.outline import Outline
from opsmith.trace.recording.buffer import Batch, Buffer, now
from opsmith.trace.recording.hooks import Subject, preparations, recordings
from opsmith.trace.recording.lanes import Lane, Probe
from opsmith.trace.recording.subjects import Subjects
from opsmith.trace.text_writing import write_text

given_ids: ContextVar[tuple[int | None, int | None]] = ContextVar("given_ids", default=(None, None))
is_listening = ContextVar("is_listening", default=False)
"""What a listener does is not recorded."""

Listener = Callable[[Record], object]
Helper = Callable[["Recording"], AbstractContextManager[object]]

_starting = threading.Lock()


class Recording:
    """What `record` and `instrument` return."""

    def __init__(
        self,
        capacity: int,
        is_ring: bool,
        flush: str,
        listeners: Sequence[Listener] = (),
        helpers: Sequence[Helper] = (),
    ) -> None:
        self._capacity, self._is_ring, self._flush = capacity, is_ring, flush
        self._listeners, self._helpers = listeners, helpers
        self._subjects = Subjects()
        self._lanes: list[Lane] = []
        self._living: set[Lane] = set()
        self._local = threading.local()
        self._announced: set[tuple[str, int]] = set()
        self._start: int | None = None
        self._stack = ExitStack()
        self._functions = False  # it records calls of functions, and no events of the runtime
        self._is_on = True  # between the trigger and the stopper

    def __enter__(self) -> Self:
        for prepare in list(preparations):
            prepare()
        with ExitStack() as stack:
            with _starting:
                if recordings or self._start is not None:
                    raise Error("a recording is already under way" if recordings else "this recording is over")
                self._start = now()
                recordings.append(self)
            stack.callback(recordings.clear)
            self._lane()
            for helper in self._helpers:
                stack.enter_context(helper(self))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        self.flush()
        if not self._is_ring and (dropped := self.dropped):
            message = f"{dropped} trace events were dropped, since the buffer holds {self._capacity}; raise `buffer`"
            warn(message, RuntimeWarning)

    def flush(self) -> None:
        """Write out every thread's buffer now. A thread that is in an inference does so when that ends."""
        for lane in list(self._lanes):
            lane.write_out()

    @property
    def dropped(self) -> int:
        """How many events full buffers had lost when they were written out."""
        return sum(batch.dropped for lane in self._lanes for batch in lane.batches)

    @property
    def outlines(self) -> dict[int, Outline]:
        """By model id, at the sizes of each model's last run."""
        return {model: self._subjects.outline(model) for model in list(self._subjects.models)}

    def records(self) -> Iterator[Record]:
        """The events that have been written out, in time order. First come those that name things."""
        subjects, start = self._subjects, self._start or 0
        lanes = [list(lane.batches) for lane in list(self._lanes)]
        for model in list(subjects.models):
            yield from subjects.model_records(model, start)
        if self._functions:
            yield from subjects.symbol_records(list(itertools.chain(*lanes)), start)
        for thread in list(subjects.threads):
            yield subjects.thread_record(thread, start)
        streams = [itertools.chain.from_iterable(map(subjects.records, batches)) for batches in lanes]
        yield from heapq.merge(*streams, key=operator.attrgetter("timestamp"))

    def write_ctf(self, folder: str | os.PathLike[str]) -> None:
        """A folder with the TSDL `metadata` and a file for each stream."""
        write_ctf(self.records(), folder)

    def write_text(self, path: str | os.PathLike[str]) -> None:
        write_text(self.records(), path)

    def _probe(self, subject: Subject) -> Probe | None:
        """For an inference that the calling thread is about to run, unless that is not to be recorded."""
        if is_listening.get() or not self._is_on:
            return None
        # After an inference the processor's caches are cold, and each call here costs microseconds.
        key, last = (subject, given_ids.get()), getattr(self._local, "probe", None)
        if last is None or last[0] != key:
            model = 0 if self._functions else self._subjects.identify(subject, given_ids.get()[0])
            lane = self._lane()
            last = self._local.probe = key, Probe(lane, model, self._thread_id(lane), self._functions)
        return last[1]

    def _thread_id(self, lane: Lane) -> int:
        given = given_ids.get()[1]
        thread = lane.thread_id if given is None else given
        if thread not in self._subjects.threads:
            self._subjects.threads[thread] = lane.thread.name
        return thread

    def _lane(self) -> Lane:
        try:
            lane: Lane = self._local.lane
        except AttributeError:
            for old in list(self._living):  # A server may start a thread for each request.
                if not old.thread.is_alive():
                    self._living.discard(old)
                    old.write_out()
                    old.buffer = Buffer(1, False, False)
            buffer = Buffer(self._capacity, self._is_ring, pauses=self._flush == "event")
            lane = self._local.lane = Lane(buffer, self._flush, self._deliver if self._listeners else None)
            self._lanes.append(lane)
            self._living.add(lane)
        return lane

    def _deliver(self, batch: Batch) -> None:
        token = is_listening.set(True)
        try:
            for record in self._subjects.records(batch):
                for item in (*self._introductions(record.timestamp), record):
                    for listener in self._listeners:
                        listener(item)
        finally:
            is_listening.reset(token)

    def _introductions(self, timestamp: int) -> Iterator[Record]:
        """Of the models and threads that the listeners have not heard of."""
        subjects = self._subjects
        for model in list(subjects.sizes):
            if ("model", model) not in self._announced:
                self._announced.add(("model", model))
                yield from subjects.model_records(model, timestamp)
        for thread in list(subjects.threads):
            if ("thread", thread) not in self._announced:
                self._announced.add(("thread", thread))
                yield subjects.thread_record(thread, timestamp)


def _forget() -> None:
    """A forked child records nothing, and does not write out what its parent will."""
    while recordings:
        recordings.pop()._lanes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
