"""Events. A sync fence is any file descriptor that becomes readable when it signals, as Android's do."""

import contextlib
import os
import select
import weakref
from concurrent.futures import Future
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.ndk.table import exported, find, release
from opsmith.nnapi.prepared import in_background


class Event:
    def __init__(self, future: Future[Any], fence: int | None = None) -> None:
        """It takes over the descriptor `fence`."""
        self.future, self.fence = future, fence
        if fence is not None:
            weakref.finalize(self, os.close, fence)


def fenced(future: Future[Any]) -> Event:
    fence = os.eventfd(0)
    event = Event(future, os.dup(fence))

    def signal(_: object) -> None:
        os.eventfd_write(fence, 1)
        os.close(fence)

    future.add_done_callback(signal)
    return event


@exported("Event_createFromSyncFenceFd(int syncFenceFd) -> Event* event")
def from_fence(fd: int) -> Event:
    if fd <= 0:
        raise Error(f"{fd} is not the file descriptor of a fence")
    try:
        watched = os.dup(fd)
    except OSError as error:
        raise Error(f"file descriptor {fd} cannot be used: {error.strerror}") from error

    def wait() -> None:
        try:
            poll = select.poll()
            poll.register(watched, select.POLLIN)
            if not poll.poll()[0][1] & select.POLLIN:
                raise CodedError(Code.OP_FAILED, "the fence reported an error")
        finally:
            os.close(watched)

    return Event(in_background(wait, may_never_end=True), os.dup(fd))


@exported("Event_getSyncFenceFd(const Event* event, int* syncFenceFd)")
def get_fence(event: Event, fd: int) -> None:
    pointers.store("i", fd, -1)
    if event.fence is None:
        raise Error("the event has no fence; only a fence and startComputeWithDependencies give it one")
    pointers.store("i", fd, os.dup(event.fence))


@exported("Event_wait(Event* event)")
def wait(event: Event) -> None:
    event.future.result()


@exported("Event_free(Event*? event)")
def free(handle: int) -> None:
    """It waits first, since the client may go on to free what the execution writes."""
    future = find(handle, "Event").future
    with contextlib.suppress(Exception):
        future.result()
    release(handle, "Event")
