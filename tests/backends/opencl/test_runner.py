import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.opencl import OpenCLBackend, driver, status
from opsmith.backends.opencl.launching import Launcher
from opsmith.backends.opencl.transfers import MappedTransfers, Transfers, WrappedTransfers
from opsmith.ir import deadlines
from tests.backends.opencl.support import GPU, assert_layers, backend, layers, named
from tests.runtime.test_growing_state import history
from tests.support import assert_close, graph_of, normal
from tests.trace.recorded import BRANCH, LOOP, saved

pytestmark = pytest.mark.usefixtures("opencl")


@pytest.fixture(params=[WrappedTransfers, MappedTransfers, Transfers])
def compile(request, monkeypatch):
    monkeypatch.setattr(OpenCLBackend, "_transfers", request.param)
    return lambda graph: opsmith.compile(graph, backends=[backend()])


@pytest.fixture
def commands(monkeypatch):
    """The driver's commands from now on: "wait" for all that blocks, and "note" for a copy within the device."""
    cl, seen = driver.library(), []

    def noting(owner, name, word):
        function = getattr(owner, name)

        def noted(*arguments, **options):
            is_host_side = any(isinstance(it, np.ndarray) for it in arguments) or word == "map"
            is_blocking = is_host_side and options.get("is_blocking", True)
            seen.append("wait" if is_blocking else "note" if word == "copy" and not is_host_side else word)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, noted)

    noting(cl, "enqueue_copy", "copy")
    noting(cl, "enqueue_map_buffer", "map")
    noting(cl, "enqueue_nd_range_kernel", "kernel")
    noting(cl.CommandQueue, "finish", "wait")
    return seen


def test_free_dimensions_need_no_new_code(compile, rng):
    model = compile(layers())
    results = [(x := normal(rng, rows, 16), model(x)) for rows in (3, 0, 70, 70, 1)]
    for x, y in results:
        assert_layers(lambda _, y=y: y, x)  # no later run has touched it


@pytest.mark.parametrize(
    ("is_processor", "shares", "expected"),
    [
        (True, True, "kernel kernel kernel map wait"),
        (False, True, "kernel kernel kernel map map wait"),  # the output, and the next run's input
        (False, False, "copy kernel kernel kernel copy wait"),
    ],
)
def test_a_run_moves_only_its_ends_and_waits_once(rng, commands, is_processor, shares, expected):
    facts = replace(backend().facts, is_processor=True) if is_processor else GPU
    model = opsmith.compile(layers(), backends=[backend(checked=False, facts=facts, shares_memory=shares)])
    model(x := normal(rng, 5, 16))
    commands.clear()
    assert_layers(model, x)
    assert commands == expected.split()


def test_inputs_may_overlap_be_read_only_or_be_misaligned(compile, rng):
    model = compile(graph_of(lambda a, b: a - 2 * b, normal(rng, 50), normal(rng, 50)))
    whole = normal(rng, 60)
    odd = np.frombuffer(b"." + whole.tobytes(), np.float32, 50, offset=1)
    for a, b in (whole[:50], whole[:50]), (whole[7:57], whole[1:51]), (odd, whole[10:]):
        assert_close(model(a, b), a - 2 * b)


def test_a_bad_index_names_its_node_and_spoils_no_later_run(compile):
    table = np.array([1, 2, 7, 0])
    model = compile(graph_of(lambda i: named("outer", ops.gather, table, named("inner", ops.gather, table, i)), table))
    for indices, culprit in ([0, 1, 4, 0], "inner"), ([0, 2, 0, 0], "outer"):
        with pytest.raises(opsmith.Error, match=f"^Gather '{culprit}': an index is out of range for axis 0, of size 4"):
            model(np.array(indices))
        assert model(np.array([0, 1, 3, -1])).tolist() == [2, 7, 1, 1]


def test_checks_are_noted_on_the_device_and_read_once(rng, commands):
    model = opsmith.compile(layers(), backends=[backend(shares_memory=False)])
    model(x := normal(rng, 5, 16))
    commands.clear()
    assert_layers(model, x)
    assert commands == ["copy", *["kernel", "note"] * 3, "copy", "copy", "wait"]


def test_more_checks_than_the_log_holds(monkeypatch):
    def chain(i):
        for name in "abcde":
            i = named(name, ops.gather, table, i)
        return i

    monkeypatch.setattr(status, "_LOG_ENTRIES", 2)
    table = np.array([0, 2, 3, 9])
    model = opsmith.compile(graph_of(chain, table), backends=[backend()])
    for index, culprit in (1, "d"), (2, "c"), (3, "b"):
        with pytest.raises(opsmith.Error, match=f"^Gather '{culprit}': an index is out of range"):
            model(np.array([0, 0, index, 0]))
    assert model(np.zeros(4, np.int64)).tolist() == [0] * 4


def test_a_kernel_that_the_device_aborts_is_an_error_and_no_result(compile, rng, monkeypatch):
    def aborting(launcher, *arguments):
        events = enqueue(launcher, *arguments)
        return [SimpleNamespace(command_execution_status=-5)] if launcher.launch.origins[0].name == "second" else events

    model, x, enqueue = compile(layers()), normal(rng, 4, 16), Launcher.enqueue
    with monkeypatch.context() as patch, opsmith.trace.record():
        patch.setattr(Launcher, "enqueue", aborting)
        with pytest.raises(opsmith.Error, match="'second': the device aborted its kernel, with OpenCL error -5"):
            model(x)
    assert_layers(model, x)


def test_a_size_that_the_device_measures(compile, rng, tmp_path):
    text = "find (bool[n] x) => (int64[1, m] y) { found = NonZero(x) y = Add(found, found) }"
    model = compile(saved(tmp_path, text))
    for count, share in (5, 0.5), (3000, 0.7), (9, 0):
        x = rng.random(count) < share
        assert_close(model(x), np.array(np.nonzero(x)) * 2)


def test_branches_and_loops(compile, rng, tmp_path):
    x, branch, loop = normal(rng, 4), compile(saved(tmp_path, BRANCH)), compile(saved(tmp_path, LOOP))
    for condition, function in (True, np.sin), (False, np.cos):
        assert_close(branch(np.array(condition), x), np.exp(function(x)) / np.exp(function(x)).sum())
    for count in 0, 300, 2:
        expected = x
        for _ in range(count):
            expected = np.sin(expected)
        assert_close(loop(np.array(count), x), expected, 1e-4)
    token = deadlines.loops_end.set(time.monotonic() + 0.02)
    try:
        with pytest.raises(deadlines.DeadlineError):
            loop(np.array(2**60), x)
    finally:
        deadlines.loops_end.reset(token)
    assert_close(loop(np.array(1), x), np.sin(x))


def test_state_grows_in_place_and_a_failed_run_changes_nothing(compile):
    model = compile(history())
    first, second = model.session(), model.session()
    assert (first([1, 2]).tolist(), second([4]).tolist()) == ([100, 200], [400])
    with pytest.raises(opsmith.Error, match="out of range"):
        first([3, 9])
    assert first([3]).tolist() == [102, 202, 302]
    first.truncate(1)
    assert (first([0]).tolist(), second([]).tolist()) == ([101, 1], [401])


def test_threads_share_a_model(compile):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(15):
            assert_layers(model, normal(rng, rng.integers(1, 40), 16))

    model = compile(layers())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_ctrl_c_waits_for_the_device_before_the_arrays_go(compile, rng, monkeypatch, commands):
    def interrupted(*arguments):
        enqueue(*arguments)
        raise KeyboardInterrupt

    model, enqueue = compile(layers()), Launcher.enqueue
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Launcher, "enqueue", interrupted)
        model(normal(rng, 2000, 16))
    assert commands[-2:] == ["kernel", "wait"]
    assert_layers(model, normal(rng, 4, 16))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix
def test_a_forked_child_is_told_why_and_does_not_hang(rng):
    model, x = opsmith.compile(layers(), backends=[backend()]), normal(rng, 4, 16)
    model(x)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(60)
            with pytest.raises(opsmith.Error, match="started before this process was forked"):
                model(x)
            model.close()
            with pytest.warns(opsmith.FallbackWarning, match="started before this process was forked"):
                assert_layers(opsmith.compile(layers(), backends=["opencl", "ref"]), x)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_layers(model, x)
