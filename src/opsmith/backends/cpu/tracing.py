"""What a native runner needs for a traced run, beside its marked instructions."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opsmith.backends.cache import Cache
from opsmith.backends.cpu.assembly import Assembled
from opsmith.backends.cpu.compiler import compile_cached
from opsmith.codegen import llvm
from opsmith.codegen.step_loop import marks
from opsmith.codegen.step_loop.clock import posix_clock
from opsmith.codegen.step_loop.layout import MARK
from opsmith.trace.recording.buffer import CLOCK_ID, EXIT, FUNCTION, now
from opsmith.trace.recording.hooks import function_address
from opsmith.trace.recording.lanes import Probe

_PYTHON_CLOCK = ctypes.CFUNCTYPE(ctypes.c_int64)(now)


@functools.cache
def clock() -> int:
    """The address of a function that reads the same clock as Python's side of a trace."""
    if CLOCK_ID is None:
        return ctypes.cast(_PYTHON_CLOCK, ctypes.c_void_p).value or 0
    _, image = compile_cached(posix_clock(CLOCK_ID), llvm.host_targets()[-1], Cache())
    library = llvm.Library([image], ["opsmith_clock"])
    library.keep_for_ever()
    return library.address("opsmith_clock")


@contextmanager
def setting_up(probe: Probe) -> Iterator[None]:
    """Among functions, the tracer's work for a model's first run has its own name, so its time is no one else's."""
    address = function_address("(setting up the trace)")
    if probe.functions:
        probe.mark(FUNCTION, address, 0)
    try:
        yield
    finally:
        if probe.functions:
            probe.mark(FUNCTION + EXIT, address, 0)


def leave_all(marked: Assembled, words: Sequence[int], last: int, probe: Probe) -> None:
    """Record the exits that a run owes, which got no further than instruction `last`."""
    entered: list[Sequence[int]] = []
    for what, at, _, _ in marked.code[: last + 1].tolist():
        if what == MARK and words[at] & EXIT:
            entered.pop()
        elif what == MARK:
            entered.append(words[at : at + marks.FIELDS])
    for kind, *rest in reversed(entered):
        probe.mark(kind + EXIT, *rest)
