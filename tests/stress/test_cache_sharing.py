"""One cache under many processes, kills and a full disk. tests/backends/test_cache.py has damage and the limit."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import opsmith
from opsmith.backends import cache
from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu import compiler
from opsmith.backends.cpu.backend import CpuBackend
from tests.support import assert_close, graph_of, normal

ROOT = Path(__file__).parents[2]
WEIGHT_BYTES = 400_000


def compile_and_check(seed=0):
    rng = np.random.default_rng(seed)
    weight, x = normal(rng, WEIGHT_BYTES // 256, 64), normal(rng, 1, WEIGHT_BYTES // 256)
    with opsmith.compile(graph_of(lambda x: x @ weight, x), backends=["cpu"], threads=1) as model:
        assert_close(model(x), x @ weight)


def in_a_child(function, *arguments):
    code = f"from {__name__} import *; {function.__name__}(*{arguments!r})"
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=600, check=False).returncode


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path))
    return tmp_path / "code"


def assert_whole(folder):
    entries = list(folder.iterdir())
    assert entries
    assert all(Cache().read(entry.name) is not None for entry in entries)


def crowd():
    """Forked, to import once. They start together, on the same models in different orders."""
    import multiprocessing

    def work(number):
        start.wait()
        for turn in range(12):
            compile_and_check(turn * number % 5)

    CpuBackend().identity()
    context = multiprocessing.get_context("fork")
    start, processes = context.Barrier(8), [context.Process(target=work, args=[number]) for number in range(8)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8


@pytest.mark.posix
@pytest.mark.parametrize("megabytes", [100, 1], ids=["filling", "evicting"])
def test_eight_processes_share_one_cache(folder, monkeypatch, megabytes):
    monkeypatch.setenv("OPSMITH_CACHE_MB", str(megabytes))
    assert in_a_child(crowd) == 0
    assert_whole(folder)
    large = [entry for entry in folder.iterdir() if entry.stat().st_size > WEIGHT_BYTES / 2]
    assert len(large) == 5 if megabytes == 100 else len(large) <= 2


def with_files_of_at_most(nbytes, is_fatal):
    """Past the limit a write fails, as on a full disk. Unless its signal is ignored, that kills the writer there."""
    import resource

    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))
    compile_and_check()


@pytest.mark.posix
def test_a_kill_during_a_write_leaves_only_a_file_that_is_swept_later(folder, monkeypatch):
    assert in_a_child(with_files_of_at_most, WEIGHT_BYTES // 2, True) == -signal.SIGXFSZ
    half = max(folder.glob("*.part"), key=lambda path: path.stat().st_size)
    assert half.stat().st_size == WEIGHT_BYTES // 2
    monkeypatch.setattr(Cache, "_untrimmed", float("inf"))  # as in a new process
    compile_and_check()
    assert half.exists()  # for all that anyone knows, its writer is alive
    for path in folder.glob("*.part"):
        os.utime(path, (0, 0))
    monkeypatch.setattr(Cache, "_untrimmed", float("inf"))
    compile_and_check(seed=1)
    assert_whole(folder)


@pytest.mark.posix
def test_a_disk_that_fills_during_a_write(folder):
    assert in_a_child(with_files_of_at_most, WEIGHT_BYTES // 2, False) == 0
    assert_whole(folder)
    compile_and_check()


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    compile_and_check()
    entries = set(folder.iterdir())
    with monkeypatch.context() as patch:  # Permissions would not stop root.
        for name in "open", "utime", "unlink":
            patch.setattr(cache.os, name, refuse)
        compile_and_check(seed=1)
        patch.setattr(CpuBackend, "lower", None)
        compile_and_check()
    assert set(folder.iterdir()) == entries


def test_a_compile_that_fails_stops_packing_and_stores_nothing(monkeypatch):
    abandoned, packed = threading.Event(), []
    monkeypatch.setattr(compiler, "threading", SimpleNamespace(Event=lambda: abandoned))
    weight = SimpleNamespace(offset=0, end=1, pack=lambda _: packed.append(abandoned.wait(60)))
    with pytest.raises(KeyboardInterrupt), compiler.packing([weight] * 3, np.zeros(1), lambda: packed.append("stored")):
        raise KeyboardInterrupt
    assert packed in ([], [True])


def test_a_plan_is_never_read_with_the_weights_of_another(folder, rng):
    """Two writers of one key take turns: the second's weights come last, and the first's plan."""
    backend, weight, key = CpuBackend(), normal(rng, 8, 8), digest("one key")
    first, second = (backend.lower(graph_of(lambda x, w=w: x @ w, weight)) for w in (weight, -weight))
    second = replace(second, plan=replace(second.plan, steps=second.plan.steps * 2))
    built, entry = compiler.build(first, backend.target, Cache(), key), Cache().read(key)
    compiler.build(second, backend.target, Cache(), key)
    Cache().write(key, entry)
    np.testing.assert_array_equal(compiler.restore(Cache(), key).weights, built.weights)
