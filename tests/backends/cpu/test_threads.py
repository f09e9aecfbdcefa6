import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu import threads as pools
from opsmith.ops.conv import Conv
from opsmith.ops.reduce import Mean
from opsmith.ops.softmax import Softmax
from tests.support import graph_of, normal

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SETUP = """
import os, time, numpy as np, opsmith
from opsmith.ops.matmul import MatMul
from tests.support import graph_of
import opsmith.backends.cpu.threads
opsmith.backends.cpu.threads.usable_processors = lambda: 8
x = np.ones((400, 400), np.float32)
model = opsmith.compile(graph_of(lambda x: MatMul()(MatMul()(x, x), x), x), backends=["cpu"], threads=3)
def threads():
    return set(os.listdir("/proc/self/task"))
def run():
    assert (model(x) == 160_000).all()
"""


def in_a_process(program):
    command = [sys.executable, "-W", "ignore", "-c", SETUP + textwrap.dedent(program)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_results_do_not_depend_on_the_thread_count(rng, monkeypatch):
    monkeypatch.setattr(pools, "usable_processors", lambda: 8)
    monkeypatch.setattr(pools, "pools", {})

    def network(x):
        x = Conv(pads=[(1, 1)] * 2)(x, normal(rng, 64, 3, 3, 64))
        x = Conv(pads=[(1, 1)] * 2, groups=64)(x, normal(rng, 64, 3, 3, 1))
        x = Conv(strides=(2, 2))(x, normal(rng, 96, 3, 3, 64))
        return Softmax()(x), Mean(axes=(1, 2))(x)

    x = normal(rng, 2, 60, 60, 64)
    graph = graph_of(network, x)
    expected = opsmith.compile(graph, backends=["cpu"], threads=1)(x)
    for threads in (2, 3, 7):
        model = opsmith.compile(graph, backends=["cpu"], threads=threads)
        for _ in range(20):
            assert all(map(np.array_equal, model(x), expected))


def test_the_floating_point_mode_is_left_as_it_was():
    tiny = np.array([1e-40], np.float32)
    opsmith.compile(graph_of(lambda x: x + x, tiny), backends=["cpu"])(tiny)
    assert (tiny + tiny).view(np.int32) == 2 * tiny.view(np.int32)


@linux_only
def test_workers_start_on_first_use_and_sleep_when_idle():
    program = """
        before = threads()
        run()
        workers = threads() - before
        def states():
            return [open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0] for worker in workers]
        while states() != ["S"] * len(workers):
            time.sleep(0.01)
        run()
        print(len(workers))
    """
    assert in_a_process(program) == ["2"]


@linux_only
def test_a_forked_child_starts_its_own_workers():
    program = """
        run()
        if (child := os.fork()) == 0:
            for _ in range(20):
                run()
            os._exit(len(threads()))
        for _ in range(20):
            run()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert in_a_process(program) == ["3"]
