import json
import struct
import sys
from pathlib import Path

import pytest

from opsmith.api import plugins
from opsmith.ir import registry
from opsmith.trace.events import EVENTS
from tests.support import NO_SUCH_FILE
from tests.trace.devices import BOOT, Device, saved, spans

DEVICE = Device()
RUN = DEVICE.run(1000, ["Add"], 0x10008000)
PLUGIN = """
from opsmith import trace

FIELDS = {"thread_id": "u32", "op_idx": "u8", "tag": "char[8]", "joules": "f32"}

class Npu(trace.Runtime):
    title = "NPU"
    prefix = "NPU"
    enter = trace.define("npu_start", FIELDS, id=0x300, stream=1)
    exit = trace.define("npu_stop", FIELDS, id=0x301, stream=1)

    def name(self, fields):
        return fields["tag"].upper()

    def arguments(self, fields):
        return {"millijoules": 1000 * fields["joules"]}

    def describe(self, path):
        tensor = {"name": "x", "index": 0, "shape": [2], "dtype": "int8"}
        op = {"op_name": path.read_text(), "index": 0, "inputs": [0], "outputs": []}
        return {"inputs": [0], "outputs": [], "tensors": [tensor], "ops": [op]}
"""


@pytest.fixture
def npu(command, monkeypatch):
    """A trace with a plug-in's events. What the plug-in defines is forgotten afterwards."""
    from opsmith.tools.tracing import runtimes  # noqa: F401 (the built-in ones stay)

    for table in "by_name", "by_id", "by_flat_id":
        monkeypatch.setattr(EVENTS, table, dict(getattr(EVENTS, table)))
    before = dict(registry.runtimes)
    payload = struct.pack("<IB8sf", 0x20000100, 0, b"gemm", 0.5)
    saved(
        Path(),
        [RUN[0], *(DEVICE.event(2000 + 1000 * end, 1, 0x300 + end, None, payload, b"") for end in (0, 1)), RUN[-1]],
    )
    Path("model.npu").write_text("gemm")
    yield
    registry.runtimes.clear()
    registry.runtimes.update(before)


def written():
    return json.loads(Path("out.json").read_text())


def test_losses_are_warnings_or_json(command):
    saved(Path(), [BOOT, *RUN, RUN[0][:9]])
    result = command("trace convert trace.bin -o out.json --model double.onnx --model-id 0x10008000")
    assert result.stdout == "Wrote out.json: 5 events\n"
    assert result.stderr.splitlines()[1] == "Warning: trace.bin: bytes 229 to 238: the trace ends inside an event"
    assert "\x1b" not in result.stderr
    assert written()[0]["args"]["id"] == 0x10008000
    report = json.loads(command("trace convert trace.bin -o out.json --json").stdout)
    assert (report["events"], report["formats"], report["loss_counts"]) == (4, ["packet"], {"bytes": 2})
    assert [(loss["start"], loss["end"]) for loss in report["losses"]] == [(0, 77), (229, 238)]


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("nothing -o out.json", 1, f"cannot read nothing: {NO_SUCH_FILE}"),
        ("double.onnx -o out.json", 1, "double.onnx: expected a trace"),
        ("empty -o out.json", 1, "empty: expected a folder with the stream files"),
        ("trace.bin -o trace.bin", 1, "it is the trace itself"),
        ("trace.bin -o double.onnx --model double.onnx", 1, "it is the --model file"),
        ("trace.bin -o out.json --model-id 4294967296", 2, "not a 32-bit number"),
        ("trace.bin -o nowhere/out.json", 1, "cannot write nowhere/out.json"),
        ("trace.bin -o out.json --model nothing", 1, "cannot read nothing"),
        ("trace.bin -o out.json --model trace.bin", 1, "expected a model file"),
        ("trace.bin -o out.json --elf empty", 1, "cannot read empty"),
        ("trace.bin -o out.json --metadata double.onnx", 1, "double.onnx: "),
        ("trace.bin -o out.json --model-id zz", 2, "not a 32-bit number"),
        ("trace.bin", 2, "--output"),
    ],
)
def test_mistakes(command, line, code, cause):
    saved(Path(), RUN)
    Path("empty").mkdir()
    assert cause in command(f"trace convert {line}", code).stderr
    assert not Path("out.json").exists()


def test_a_model_file_replaces_its_description_in_tef(command):
    saved(Path(), [*RUN, *DEVICE.run(9000, ["Add", "Mul"], 7)])
    given = "--model double.onnx --model-id 0x10008000 --model double.onnx --model-id 7"
    command(f"trace convert trace.bin -o old.json {given}")
    Path("old.json").write_text(Path("old.json").read_text().replace('"pid":0,', '"pid":0.0,'))
    assert command("trace convert old.json -o out.json --model pair.onnx").stderr == ""
    models = [(it["args"]["id"], it["args"]["name"]) for it in written() if it["name"] == "MODEL"]
    assert (models, len(written())) == ([(7, "pair.onnx"), (0x10008000, "double.onnx")], 12)


def test_a_plugin_adds_a_runtime(command, npu):
    assert "1 packet with id 0x300" in command("trace convert trace.bin -o out.json").stderr
    Path("npu.py").write_text(PLUGIN)
    assert command("trace convert trace.bin -o out.json --plugin npu.py --model model.npu").stderr == ""
    model, _, operator, *_ = events = written()
    assert spans(events)[1] == ("NPU::GEMM", 2, 3, "INFERENCE::MODEL")
    assert (operator["args"]["runtime"], operator["args"]["millijoules"]) == ("NPU", 500)
    assert model["args"]["ops"][0]["inputs_shapes"] == {"0": [2]}


def test_an_installed_package_adds_a_runtime(command, npu, monkeypatch):
    Path("npu_package.py").write_text(PLUGIN)
    Path("npu-1.dist-info").mkdir()
    Path("npu-1.dist-info/METADATA").write_text("Name: npu\nVersion: 1\n")
    Path("npu-1.dist-info/entry_points.txt").write_text("[opsmith.runtimes]\nnpu = npu_package\n")
    monkeypatch.syspath_prepend(Path.cwd())
    for flag in "_started", "_finished":
        monkeypatch.setattr(plugins, flag, False)
    command("trace convert trace.bin -o out.json")
    del sys.modules["npu_package"]
    assert spans(written())[1][0] == "NPU::GEMM"


@pytest.mark.parametrize(
    ("old", "new", "causes"),
    [
        ('"op_idx"', '"index"', ["the event 'npu_start' lacks the field op_idx"]),
        ('title = "NPU"', "", ["`title` and `prefix` must be strings"]),
        ("0x301", "0x100", ["belongs to 'zpl_tflm_enter'"]),
        ('fields["tag"]', 'fields["tog"]', ["cannot convert npu_start", "KeyError: 'tog'", "npu.py:13"]),
        ('"inputs": [0], "outputs": []}', '"inputs": [7], "outputs": []}', ["NPU cannot describe it", "tensor 7"]),
    ],
)
def test_a_plugins_mistakes(command, npu, old, new, causes):
    Path("npu.py").write_text(PLUGIN.replace(old, new))
    Path("out.json").write_text("[]")
    message = command("trace convert trace.bin -o out.json --plugin npu.py --model model.npu", 1).stderr
    assert all(cause in message for cause in causes), message
    assert written() == []
