import json

import onnx
import pytest

from opsmith import ops
from tests.formats.onnx.test_control import GROWING, model

NETWORK = """<ir_version: 8, opset_import: ["" : 17]>
network (float[batch, 2] x) => (float[batch, 3] y, double[batch, 3] z) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    [dense] product = MatMul(x, w)
    [rectify] positive = Relu(product)
    [normalise] y = Softmax(positive)
    [widen] z = Cast <to = 11> (y)
}"""


@pytest.fixture
def inspect(command, monkeypatch):
    monkeypatch.setattr(ops.cast.operator, "kernel", None)  # so that one node is left to `ref`
    onnx.save(onnx.parser.parse_model(NETWORK), "network.onnx")
    return lambda options, exit_code=0: command(f"inspect network.onnx {options}", exit_code)


def test_report(inspect):
    report = json.loads(inspect("--json --shape x=100,2").stdout)
    assert report["inputs"] == {"x": {"dtype": "float32", "shape": [100, 2]}}
    assert report["outputs"]["z"] == {"dtype": "float64", "shape": [100, 3]}
    assert report["operators"] == {"MatMul": 1, "Relu": 1, "Softmax": 1, "Cast": 1}
    assert report["parameters"] == 6
    assert report["flops"] == 100 * 3 * (2 * 2 + 1 + 5 + 1)
    assert report["arena_bytes"] == 1216  # 300 floats, rounded up to whole cache lines
    assert report["live_bytes"] == 2 * 100 * 3 * 4
    placed = [(node["name"], node["backends"], node["kernels"]) for node in report["nodes"]]
    assert placed == [
        ("dense", ["cpu"], [0]),
        ("rectify", ["cpu"], [0]),
        ("normalise", ["cpu"], [1]),
        ("widen", ["ref"], []),
    ]
    assert report["nodes"][3]["refusals"] == ["cpu: it has no kernel for Cast on float32[100, 3]"]


def test_free_dimensions_stay_symbolic(inspect):
    report = json.loads(inspect("--json").stdout)
    assert (report["inputs"]["x"]["shape"], report["flops"], report["arena_bytes"]) == (["batch", 2], "33*batch", 64)


def test_table(inspect):
    lines = [line.split() for line in inspect("").stdout.splitlines()]
    assert ["rectify", "Relu", "cpu", "0", "matmul"] in lines
    assert ["input", "x:", "float32[batch,", "2]"] in lines


def test_code_by_node_or_number(inspect, monkeypatch):
    assert "llvm.fmuladd" in inspect("--ir dense").stdout
    assert inspect("--ir rectify").stdout == inspect("--ir 0").stdout != inspect("--ir 1").stdout
    monkeypatch.setenv("OPSMITH_TARGET", "neon")
    assert "fmla" in inspect("--assembly dense").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [("--ir 2", "one of the 2 kernels"), ("--assembly widen", "has no kernel"), ("--backends cpu", "Cast 'widen'")],
)
def test_errors(inspect, options, message):
    assert message in inspect(options, exit_code=1).stderr


def test_the_nodes_inside_a_loop_are_listed_with_their_kernels(command):
    onnx.save(model(GROWING), "loop.onnx")
    nodes = {node["name"]: node for node in json.loads(command("inspect loop.onnx --json").stdout)["nodes"]}
    assert nodes["all"]["operator"] == "Loop"
    assert nodes["gained"]["kernels"]
