import json
import re

import pytest

import opsmith
from opsmith.backends.catalogue import named
from opsmith.backends.opencl import OpenCLBackend, tuning
from tests.backends.opencl.support import layers

pytestmark = pytest.mark.usefixtures("opencl")
HEAD = {"format": "opsmith OpenCL tuning", "version": 1}


def test_a_file_from_the_option_or_the_environment_changes_the_kernels(opencl, tmp_path, monkeypatch):
    class Listening(tuning.Tuning):
        def offer(self, kernel, choices):
            last[kernel] = {name: options[-1] for name, options in choices.items()}

    last, graph, path = {}, layers(64), tmp_path / "tuning.json"
    plain = OpenCLBackend(tuning=Listening()).lower(graph).modules
    assert list(last) == ["MatMul float32[64,16] float32[16,16] -> float32[64,16]"]
    tuning.write_devices(path, {opencl.name: last})
    tuned = OpenCLBackend(tuning=path).lower(graph).modules
    monkeypatch.setenv("OPSMITH_OPENCL_TUNING", str(path))
    assert plain != tuned == named("opencl").lower(graph).modules

    stale = {kernel: {**dict.fromkeys(settings, -7), "gone": "x"} for kernel, settings in last.items()}
    tuning.write_devices(path, {opencl.name: stale})
    assert named("opencl").lower(graph).modules == plain
    tuning.write_devices(path, {"Mali-G78": last})
    with pytest.warns(UserWarning, match="has no tuning for .*, only for 'Mali-G78'; the defaults are used"):
        assert named("opencl").lower(graph).modules == plain


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("{", "not a tuning file, which is JSON: .* line 1"),
        ("[" * 100_000, "not a tuning file, which is JSON"),
        ([], 'not a tuning file: it lacks "format"'),
        (HEAD | {"version": 2}, "its version is 2, and this opsmith reads 1"),
        (HEAD, '"devices" must be a JSON object'),
        (HEAD | {"devices": {"a": {"b": 3}}}, "the kernel 'b' must be a JSON object"),
        (HEAD | {"devices": {"a": {"b": {"c": [1]}}}}, r"'c' of 'b' must be a whole number or text, not \[1\]"),
    ],
    ids=lambda it: str(it)[:20],
)
def test_a_bad_file_is_an_error_and_no_reason_to_fall_back(tmp_path, monkeypatch, content, message):
    (path := tmp_path / "bad.json").write_text(content if isinstance(content, str) else json.dumps(content))
    monkeypatch.setenv("OPSMITH_OPENCL_TUNING", str(path))
    with pytest.raises(opsmith.Error, match=f"{re.escape(str(path))}: {message}"):
        opsmith.compile(layers(), backends=["opencl", "cpu"])
