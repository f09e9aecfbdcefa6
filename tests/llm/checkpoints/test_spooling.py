import io
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import opsmith
from opsmith.cli.output import status
from opsmith.data.progress import spinners
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.checkpoints.spooling import spooled
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from tests.llm.checkpoints.samples import VALUES, folder

F32, Q4_0 = ENCODINGS["f32"], ENCODINGS["q4_0"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses /proc and /dev/full")


def tensors():
    floats = Encoded.of(VALUES, F32)
    return {"first": floats.converted(Q4_0), "floats": floats, "last": floats.converted(ENCODINGS["q8_0"])}


def assert_unchanged(result):
    assert list(result) == list(tensors())
    for name, tensor in tensors().items():
        np.testing.assert_array_equal(result[name].decoded(), tensor.decoded(), strict=True)


def test_only_tensors_that_are_made_go_to_the_file():
    result = spooled(tensors())
    assert_unchanged(result)
    assert [tensor.raw.flags.writeable for tensor in result.values()] == [False, True, False]


@on_linux
def test_a_full_disk_only_costs_memory(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    assert_unchanged(spooled(tensors()))


@on_linux
def test_a_large_tensor_is_never_resident_whole(tmp_path):
    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    save_file({"a.weight": np.ones((4096, 4096), np.float32)}, folder(tmp_path) / "model.safetensors")
    checkpoint = open_checkpoint(tmp_path)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    checkpoint.digest()
    spooled({"a": checkpoint.tensors["a.weight"].converted(Q4_0)})
    assert peak() - before < checkpoint.tensors["a.weight"].nbytes / 2


def test_a_terminal_gets_a_bar_in_place_of_the_spinner(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def read():
        assert not spinners[0].is_started
        raise opsmith.Error("no good")

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with status("Loading"):
        with pytest.raises(opsmith.Error, match="tensor 'a': no good"):
            spooled({"a": Encoded(Q4_0, (32,), read)})
        assert spinners[0].is_started
    assert "Converting tensors" in terminal.getvalue()
