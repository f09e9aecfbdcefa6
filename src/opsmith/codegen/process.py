"""Keeps a fork and the end of the process away from another thread's compile."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading


def guard(*locks: threading.RLock) -> None:
    """A fork and the exit will wait for these, which are given in the order that threads take them."""
    atexit.register(_Exit(locks).begin)
    if hasattr(os, "register_at_fork"):
        for lock in reversed(locks):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class _Exit:
    """The C library's `exit` destroys LLVM's globals, and a daemon thread that is still in LLVM then aborts.

    So the locks are taken for good. That happens when `atexit` lets go of its handlers, after the last of them, since
    one may be waiting for a thread that compiles.
    """

    def __init__(self, locks: tuple[threading.RLock, ...]) -> None:
        self.locks, self.has_begun = locks, False

    def begin(self) -> None:
        self.has_begun = True  # `multiprocessing` drops the handlers without running them

    def __del__(self) -> None:
        if self.has_begun:
            for lock in self.locks:
                lock.acquire()


def _renew_property_locks() -> None:
    """Before Python 3.12 a cached property has a lock, which a thread that the child lacks may have held."""
    modules = [module for name, module in list(sys.modules.items()) if module and name.startswith("opsmith.")]
    for owner in {item for module in modules for item in vars(module).values() if isinstance(item, type)}:
        for member in vars(owner).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_property_locks)
