"""Runs a program in a process of its own, for tests that fork, exit or send signals."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and POSIX threads")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SETUP = """
import faulthandler, itertools, os, signal, sys, threading, time
import numpy as np, opsmith
from opsmith import ops
from opsmith.backends.cpu import threads
from tests.support import graph_of

faulthandler.enable()
signal.signal(signal.SIGINT, signal.default_int_handler)
threads.usable_processors = lambda: 8  # so that every worker starts, whatever the machine
x = np.ones((400, 400), np.float32)

def cubing(count=3):
    return opsmith.compile(graph_of(lambda x: x @ x @ x, x), backends=["cpu"], threads=count)

def check(model):
    assert (model(x) == 160_000).all()

def compile_anew(size):
    '''Each size is a kernel of its own.'''
    row = np.arange(size, dtype=np.float32)
    model = opsmith.compile(graph_of(lambda x: x * row + 1, row), backends=["cpu"])
    assert (model(row) == row * row + 1).all()

def for_ever(work):
    '''Calls `work(n)` on a daemon thread, and returns once it has come round.'''
    def loop():
        for n in itertools.count(1):
            work(n)
            started.set()
    started = threading.Event()
    threading.Thread(target=loop, daemon=True).start()
    started.wait()
"""


def printed_by(program, before_importing="", **environment):
    """The words that it prints. It must end with status 0 and no complaint."""
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", before_importing + SETUP + textwrap.dedent(program)],
        capture_output=True,
        text=True,
        timeout=180,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()
