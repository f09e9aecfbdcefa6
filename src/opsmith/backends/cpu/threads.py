"""The step loop, and one thread pool for each thread count. Both outlive every model, since workers never stop."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opsmith.backends.cache import Cache
from opsmith.backends.cores import usable_processors
from opsmith.backends.cpu.compiler import compile_cached
from opsmith.codegen import llvm, step_loop
from opsmith.codegen.step_loop.layout import BUSY, CONDITION, LINE, MUTEX, SHARE_POOL, SHARE_THREAD, SHARES, THREADS

_WORD = 8

_lock = threading.Lock()
_library: llvm.Library | None = None
pools: dict[int, int] = {}  # addresses, by thread count


def load_step_loop(cache: Cache) -> Callable[[int, int], int]:
    global _library
    with _lock:
        if _library is None:
            text = step_loop.module(llvm.host_architecture(), sys.platform == "win32")
            _, image = compile_cached(text, llvm.host_targets()[-1], cache)
            library = llvm.Library([image], ["opsmith_run", "opsmith_worker"])
            library.keep_for_ever()
            _library = library
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(_library.address("opsmith_run"))


def start_pool(threads: int) -> int:
    """The address of a pool with that many threads, or with as many as can run at once if those are fewer."""
    size = min(threads, usable_processors())
    with _lock:
        if size not in pools:
            pools[size] = _new_pool(size)
        return pools.setdefault(threads, pools[size])


def _new_pool(threads: int) -> int:
    """A worker that the system refuses only costs speed: the others take its share."""
    assert _library
    libc, pointer = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), ctypes.c_void_p
    libc.calloc.restype = pointer
    length = SHARES + threads * LINE
    start: int = libc.calloc(length + LINE, _WORD)  # not Python's memory, which is freed at exit under the workers
    if not start:
        raise MemoryError
    address = start + -start % (LINE * _WORD)
    words = (ctypes.c_int64 * length).from_address(address)
    words[THREADS] = threads
    words[BUSY] = threads == 1  # With no workers it is always taken, so that callers do not cut their steps up.
    shares = range(SHARES + LINE, length, LINE)
    for thread, share in enumerate(shares, 1):
        words[share + SHARE_POOL], words[share + SHARE_THREAD] = address, thread
    routine = pointer(_library.address("opsmith_worker"))
    if sys.platform == "win32":
        for share in shares:
            libc._beginthread(routine, 0, pointer(address + share * _WORD))
    else:
        libc.pthread_mutex_init(pointer(address + MUTEX * _WORD), None)
        libc.pthread_cond_init(pointer(address + CONDITION * _WORD), None)
        with _signals_blocked():
            for share in shares:
                libc.pthread_create(ctypes.byref(pointer()), None, routine, pointer(address + share * _WORD))
    return address


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Workers inherit this, and so never take a signal that one of the program's own threads is waiting for."""
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _after_fork() -> None:
    # The child has none of the workers, and one of them may have held a mutex.
    global _lock
    _lock = threading.Lock()
    pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
