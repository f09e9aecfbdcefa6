"""A mutated file ends in a result or an `opsmith.Error`: never a signal, a hang or another exception."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.campaign import FORMATS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps on time and memory are Linux's")

SABOTAGE = """
import os, runpy, opsmith
from tests.fuzz import trials
trials.READ_SECONDS, parent, load = 0.2, os.getpid(), opsmith.load
def sabotaged(path):
    if os.getpid() != parent:
        {}
    return load(path)
opsmith.load = sabotaged
runpy.run_module("tests.fuzz", run_name="__main__")
"""


def fuzz(*arguments):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # threads do not survive a fork
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=environment)


@pytest.mark.parametrize("format", FORMATS)
def test_mutated_files(format, request, record_property):
    reads, runs = (50_000, 500) if request.config.getoption("--whole") else (400, 4)
    done = fuzz("-m", "tests.fuzz", format, "--reads", reads, "--runs", runs)
    assert done.returncode == 0, done.stderr
    record_property("counts", done.stdout)
    counts = json.loads(done.stdout)
    assert (counts["reads"], counts["runs"]) == (reads, runs)
    assert counts["refused"] > reads / 10
    assert counts["result"] >= runs / 4


@pytest.mark.parametrize(
    ("sabotage", "said"),
    [
        ("raise KeyError", "KeyError"),
        (f"os.kill(os.getpid(), {signal.SIGSEGV})", "ended by SIGSEGV"),
        ("while True: pass", "ended by SIGPROF"),
        ("bytearray(8 << 30)", "MemoryError"),
    ],
)
def test_the_fuzzer_notices_a_fault(sabotage, said):
    done = fuzz("-c", SABOTAGE.format(sabotage), "tflite", "--reads", 2)
    assert (done.returncode, json.loads(done.stdout)) == (1, {"reads": 2, "fault": 2})
    assert said in done.stderr
