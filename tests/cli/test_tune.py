import json
from pathlib import Path

from opsmith.backends.opencl import tuning


def test_it_adds_to_a_file_that_other_commands_then_use(command, opencl, monkeypatch):
    tuning.write_devices(Path("tuning.json"), {"Mali-G78": {"kept": {"tile": "4x4"}}})
    report = json.loads(command("tune double.onnx -o tuning.json --runs 1 --json").stdout)
    (kernel,) = report["kernels"]
    assert 0 < kernel["seconds"] <= kernel["default_seconds"]
    expected = {"Mali-G78": {"kept": {"tile": "4x4"}}, opencl.name: {kernel["kernel"]: kernel["settings"]}}
    assert tuning.read_devices(Path("tuning.json")) == expected
    monkeypatch.setenv("OPSMITH_OPENCL_TUNING", "tuning.json")
    assert "timed by the device" in command("profile double.onnx --backends opencl --runs 1 --threads 1").stdout


def test_what_is_wrong_is_said_before_the_search(command):
    assert "turned off by OPSMITH_OPENCL_DEVICE=none" in command("tune double.onnx -o tuning.json", 1).stderr
    assert "there is no folder gone" in command("tune double.onnx -o gone/tuning.json", 1).stderr
    assert "pair.onnx: not" in command("tune double.onnx -o pair.onnx", 1).stderr
    assert not Path("tuning.json").exists()
