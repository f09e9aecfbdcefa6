"""Keeps compiling away from the end of a C program, whose `exit` destroys LLVM's globals while its threads run on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opsmith.nnapi.status import DriverError, Status

has_begun = False
after_compiling: list[Callable[[], None]] = []
_compilations = 0
_changed = threading.Condition()


@contextmanager
def held_off() -> Iterator[None]:
    global _compilations
    with _changed:
        if has_begun:
            raise DriverError("nothing can be compiled while the program exits", Status.DEVICE_UNAVAILABLE)
        _compilations += 1
    try:
        yield
    finally:
        for call in after_compiling:
            call()
        with _changed:
            _compilations -= 1
            _changed.notify_all()


def begin_exit() -> None:
    """Waits for the compilations that are under way, and refuses any other."""
    global has_begun
    with _changed:
        has_begun = True
        _changed.wait_for(lambda: not _compilations)
