"""Many callers at once, and more threads than cores."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu import threads
from tests.stress.programs import linux_only, printed_by
from tests.support import graph_of

CALLERS = 8


@pytest.fixture
def together(monkeypatch):
    """Calls `work(number)` on each of the threads, which start at once and swap often."""
    monkeypatch.setattr(threads, "usable_processors", lambda: CALLERS)
    monkeypatch.setattr(threads, "pools", {})
    barrier, interval = threading.Barrier(CALLERS), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(CALLERS) as pool:
        yield lambda work: list(pool.map(lambda number: (barrier.wait(), work(number)), range(CALLERS)))
    sys.setswitchinterval(interval)


def whole_numbers(rng, *shape):
    """Their sums are exact, in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def test_eight_models_compile_and_run_at_once(together, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path))

    def work(number):
        rng, width = np.random.default_rng(number), 128 + 16 * (number % 2)  # some want the same cache entries
        weight, x = whole_numbers(rng, width, width), whole_numbers(rng, 96, width)
        expected = np.maximum(x @ weight, 0) @ weight
        graph = graph_of(lambda x: ops.relu(x @ weight) @ weight, x)
        with opsmith.compile(graph, backends=["cpu"], threads=1 + number % 4) as model:
            for _ in range(50):
                np.testing.assert_array_equal(model(x), expected)

    together(work)


def test_a_failed_run_does_not_fail_the_others_that_share_its_pool(together, rng):
    table, indices = whole_numbers(rng, 50, 64), rng.integers(0, 50, 4000)
    model = opsmith.compile(graph_of(lambda at: ops.gather(table, at), indices), backends=["cpu"], threads=3)

    def work(number):
        wrong = indices.copy()
        wrong[500 * number] = 50
        for _ in range(20):
            with pytest.raises(opsmith.Error, match="out of range"):
                model(wrong)
            assert np.array_equal(model(indices), table[indices])

    together(work)
    assert 3 in threads.pools


def test_first_eager_calls_at_once(together):
    class Affine(opsmith.Elementwise, register=False):
        def reference(self, x):
            return 3 * x + 1

        formula = reference

    def work(number):
        for rows in range(1, 12):
            x = whole_numbers(np.random.default_rng(number), rows, 5 + number)
            np.testing.assert_array_equal(Affine()(x), 3 * x + 1)

    together(work)


@linux_only
def test_workers_are_as_many_as_can_run_and_any_number_are_right_on_one_core():
    program = """
        from opsmith.backends import cores
        def workers_for(model):
            before = set(os.listdir("/proc/self/task"))
            for _ in range(20):
                check(model)
            return len(set(os.listdir("/proc/self/task")) - before)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(workers_for(cubing(8)))
        threads.usable_processors = cores.usable_processors
        print(cubing(None).threads, workers_for(cubing(16)))
    """
    assert printed_by(program) == ["7", "1", "0"]
