"""The process's memory and CPU load, sampled by a thread of their own."""

import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opsmith.trace.events import Event, builtin
from opsmith.trace.recording.recorder import Recording

_HEAP = 1  # ZPL_HEAP


@contextmanager
def sampling(interval: float, recording: Recording) -> Iterator[None]:
    """At the start, every `interval` seconds, and at the end."""
    done = threading.Event()

    def write(event: Event, **fields: int) -> None:
        lane = recording._lane()
        lane.write_other((event.name, fields))
        if lane.flush != "request":
            lane.write_out()

    def sample_memory() -> None:
        if resident := _resident_bytes():
            used = min(resident, 0xFFFFFFFF)
            write(builtin.MEMORY, memory_region=_HEAP, memory_addr=0, used=used, unused=0, for_thread_id=0)

    def watch(wall: int, busy: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        is_last = False
        while not is_last:
            is_last = done.wait(interval)
            (wall_before, busy_before), (wall, busy) = (wall, busy), _times()
            load = 1000 * (busy - busy_before) // (cores * max(wall - wall_before, 1))
            write(builtin.CPU_LOAD, cpu_id=0, cpu_load=min(load, 1000))
            sample_memory()

    sample_memory()
    thread = threading.Thread(target=watch, args=_times(), name="opsmith sampler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _times() -> tuple[int, int]:
    return time.perf_counter_ns(), time.process_time_ns()


def _resident_bytes() -> int | None:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return None
