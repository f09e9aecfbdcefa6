"""Events. A sync fence is any file descriptor that becomes readable when it signals, as Android's do."""

import os
import select
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nnapi.background import in_background
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.ndk.table import exported, find, release


class Fence:
    """Owns a file descriptor."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False  # a thread may still be waiting on it

    def signal(self) -> None:
        os.eventfd_write(self.fd, 1)

    def wait(self) -> None:
        poll = select.poll()
        poll.register(self.fd, select.POLLIN)
        if not poll.poll()[0][1] & select.POLLIN:
            raise CodedError(Code.OP_FAILED, "the fence reported an error")


@dataclass
class Event:
    future: Future[Any]
    fence: Fence | None = None


def fenced(start: Callable[[], Future[Any]]) -> Event:
    """The fence is made first, so that a call which fails has started nothing."""
    fence = Fence(os.eventfd(0))
    signalled: Future[None] = Future()  # so that whoever has waited for the event finds the fence ready
    owner = [fence]  # a future keeps its callbacks

    def finish(work: Future[Any]) -> None:
        try:
            owner.pop().signal()
            signalled.set_result(work.result())
        except BaseException as error:
            signalled.set_exception(error)

    start().add_done_callback(finish)
    return Event(signalled, fence)


@exported("Event_createFromSyncFenceFd(int syncFenceFd) -> Event* event")
def from_fence(fd: int) -> Event:
    if fd <= 0:
        raise Error(f"{fd} is not the file descriptor of a fence")
    try:
        fence = Fence(os.dup(fd))
    except OSError as error:
        raise Error(f"file descriptor {fd} cannot be used: {error.strerror}") from error
    return Event(in_background(fence.wait, may_never_end=True), fence)


@exported("Event_getSyncFenceFd(const Event* event, int* syncFenceFd)")
def get_fence(event: Event, fd: int) -> None:
    pointers.store("i", fd, -1)
    if event.fence is None:
        raise Error("the event has no fence; only a fence and startComputeWithDependencies give it one")
    pointers.store("i", fd, os.dup(event.fence.fd))


@exported("Event_wait(Event* event)")
def wait(event: Event) -> None:
    event.future.result()


@exported("Event_free(Event*? event)")
def free(handle: int) -> None:
    """It waits first, since the client may go on to free what the execution writes."""
    find(handle, "Event").future.exception()
    release("Event", handle)
