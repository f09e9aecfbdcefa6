"""Ctrl-C in a run without loops, and in a compile. `test_control.py` has the endless loop."""

import ctypes
import inspect
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith.backends.cache import Cache
from opsmith.backends.cpu import threads
from opsmith.codegen.step_loop import layout
from opsmith.ir import deadlines
from tests.stress.programs import linux_only, posix_only, printed_by
from tests.support import graph_of

SIDE = 1024


def powers(x, count):
    y = x
    for _ in range(count):
        y = y @ x
    return y


@posix_only
def test_ctrl_c_ends_a_long_run_early():
    """The handler is first heard with some of the run's steps still to do."""
    program = """
        from opsmith.codegen.step_loop.layout import END, FRAME_AT
        def powers(x):
            y = x
            for _ in range(100):
                y = y @ x
            return y
        graph = graph_of(powers, x, free={(0, 0): "n", (0, 1): "n"})
        model = opsmith.compile(graph, backends=["cpu"], threads=2)
        def interrupt(number, frame):
            runner = frame.f_locals.get("self")
            if frame.f_code.co_name == "_execute" and runner.frame[FRAME_AT] > runner.program.assembled.start:
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                print(runner.program.assembled.code[runner.frame[FRAME_AT], 0] != END)
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            model(np.eye(1024, dtype=np.float32))
        except KeyboardInterrupt:
            print((model(-np.eye(64, dtype=np.float32)) == -np.eye(64)).all())
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert printed_by(program) == ["True", "True"]


def test_a_run_goes_on_after_a_pause_that_is_no_loops_deadline():
    shift = np.roll(np.eye(SIDE, dtype=np.float32), 1, 0)
    model = opsmith.compile(graph_of(lambda x: powers(x, 24), shift), backends=["cpu"])
    token = deadlines.loops_end.set(time.monotonic() - 1)
    try:
        assert np.array_equal(model(shift), np.roll(shift, 24, 0))
    finally:
        deadlines.loops_end.reset(token)


def test_a_loop_whose_body_pauses_still_meets_its_deadline():
    """Each pause restarts the count, so the jump after a long step and a short one never finds the loop tired."""
    kernel = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: 0)
    function = ctypes.cast(kernel, ctypes.c_void_p).value
    words = np.array([function, 0, 1, 1, layout.LONG_PATIENCE, function, 0, 1, 1, 0])
    code = np.array([[layout.CALL, 0, 0, 0], [layout.CALL, 5, 0, 0], [layout.JUMP, 0, 0, 0]], np.int32)
    frame = np.array([code.ctypes.data, words.ctypes.data, 0, 0, 0])
    run = threads.load_step_loop(Cache())
    statuses = [run(frame.ctypes.data, int(frame[layout.FRAME_AT])) for _ in range(3)]
    assert statuses == [layout.PAUSED_OUTSIDE_LOOPS, layout.PAUSED, layout.PAUSED]


@pytest.mark.seeds(8)
def test_ctrl_c_anywhere_in_a_compile_leaves_all_in_order(rng, tmp_path, monkeypatch):
    weight = rng.integers(-3, 4, (8, 8)).astype(np.float32)

    def compile_and_check():
        model = opsmith.compile(graph_of(lambda x: x @ weight + 1, weight), backends=["cpu"])
        np.testing.assert_array_equal(model(weight), weight @ weight + 1)

    def calls_made(cache, limit):
        def count(frame, event, argument):
            nonlocal calls
            if event == "call" and frame.f_globals["__name__"].startswith("opsmith.") and is_plain(frame):
                calls += 1
                if calls == limit:
                    raise KeyboardInterrupt

        calls = 0
        monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path / cache))
        sys.setprofile(count)
        try:
            opsmith.compile(graph_of(lambda x: x @ weight + 1, weight), backends=["cpu"])
        finally:
            sys.setprofile(None)
        return calls

    compile_and_check()
    limit = rng.integers(1, calls_made("whole", None) * 9 // 10)
    with pytest.raises(KeyboardInterrupt):
        calls_made("cut short", limit)
    with ThreadPoolExecutor(1) as other:  # which would wait on any lock that was left held
        other.submit(compile_and_check).result()
    compile_and_check()


def is_plain(frame):
    """Python drops what is raised in a finalizer, so those that may be one are left out."""
    return not frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_code.co_name not in ("close", "__del__")


@linux_only
def test_workers_leave_signals_to_the_programs_own_threads():
    program = """
        check(cubing())
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) & {signal.SIGINT, signal.SIGTERM}
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait([signal.SIGTERM]).name)
    """
    assert printed_by(program) == ["SIGTERM"]
