"""When a worker rests, and for how long, on clocks that the test sets."""

import ctypes

import pytest

from opsmith.codegen import llvm, step_loop
from opsmith.codegen.step_loop import pool, waiting

MILLISECOND = 1_000_000
HARNESS = """
@times = global [4 x i64] zeroinitializer  ; by clock id; the first is all the time slept
declare i64 @llvm.smin.i64(i64, i64)
define internal i32 @clock_gettime(i32 %clock, ptr %time) {
  %at = getelementptr i64, ptr @times, i32 %clock
  %now = load i64, ptr %at
  %filled = insertvalue [2 x i64] zeroinitializer, i64 %now, 1
  store [2 x i64] %filled, ptr %time
  ret i32 0
}
define internal i32 @nanosleep(ptr %span, ptr %left) {
  %both = load [2 x i64], ptr %span
  %nanoseconds = extractvalue [2 x i64] %both, 1
  %wall = getelementptr i64, ptr @times, i32 1
  atomicrmw add ptr @times, i64 %nanoseconds monotonic
  atomicrmw add ptr %wall, i64 %nanoseconds monotonic
  ret i32 0
}
define void @look(ptr %pool, ptr %record) {
  call void @rest_if_crowded(ptr %pool, ptr %record)
  ret void
}
"""


@pytest.fixture(scope="module")
def library():
    unused = (line.replace("declare", "define internal") for line in pool.POSIX.splitlines() if "pthread" in line)
    stubs = "\n".join(f"{line} {{ ret i32 0 }}" for line in unused)
    text = step_loop.with_layout(waiting.IR) + HARNESS + stubs
    return llvm.Library([llvm.compile_object(text, llvm.host_targets()[-1])], ["look", "times"])


@pytest.mark.parametrize(
    ("threads", "turns", "rests"),
    [
        pytest.param(2, [(5, 0.5)] * 6, [0] * 6, id="a core to itself"),
        pytest.param(2, [(50, 4)] * 4, [0] * 4, id="disturbed now and then"),
        pytest.param(2, [(20, 4), *[(3, 3)] * 5], [0, 1, 5, 21, 64, 64], id="a neighbour"),
        pytest.param(64, [(3, 3)] * 6, [1, 5, 21, 85, 256, 256], id="a large pool"),
        pytest.param(2, [(3, 3), (3, 3), (3, 0), (50, 3), (3, 3)], [1, 5, 0, 0, 1], id="the neighbour leaves"),
        pytest.param(2, [(0, 3)] * 3, [0] * 3, id="no clock for threads"),
    ],
)
def test_a_worker_rests_only_while_it_keeps_losing_its_core(library, threads, turns, rests):
    """A turn is the milliseconds that it runs, and those that it then loses."""
    look = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library.address("look"))
    times, record = (ctypes.c_int64 * 4).from_address(library.address("times")), (ctypes.c_int64 * 4)()
    times[:], slept = [0] * 4, []
    for ran, lost in turns:
        times[0] = 0
        times[1] += int((ran + lost) * MILLISECOND)
        times[3] += ran * MILLISECOND
        look(ctypes.byref(ctypes.c_int64(threads)), record)
        slept.append(times[0] / MILLISECOND)
    assert slept == rests
