"""A write that does not finish leaves the old file whole."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import opsmith
from opsmith.files import writing
from tests.support import graph_of

resource = pytest.importorskip("resource", reason="needs POSIX")

KILLED = """
import os, pathlib, sys
from opsmith.files import writing
with writing(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""


def test_a_kill(tmp_path):
    (path := tmp_path / "model.osm").write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("suffix", ["osm", "json", "onnx", "tflite", "armnn"])
def test_a_full_disk(tmp_path, suffix):
    graph = graph_of(lambda x: x + np.arange(50_000, dtype=np.float32), np.zeros(50_000, np.float32))
    opsmith.save(graph, path := tmp_path / f"model.{suffix}")
    path.write_bytes(b"old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        with pytest.raises(opsmith.Error, match=rf"cannot write .*model\.{suffix}: File too large"):
            opsmith.save(graph, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [it.read_bytes() for it in tmp_path.iterdir()] == [b"old"]


def test_a_link_and_the_permissions_stay(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with writing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(opsmith.Error, match="it is a pipe"), writing(path):
        pass
    assert path.is_fifo()
