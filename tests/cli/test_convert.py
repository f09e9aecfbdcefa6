import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import opsmith

X = np.float32([[1, -2, 3]])
SUFFIXES = ["osm", "json", "onnx", "tflite", "armnn"]


def save(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> main {graph}'), path)


def result(path):
    return opsmith.compile(path, backends=["ref"])(X)


@pytest.mark.parametrize("second", SUFFIXES)
@pytest.mark.parametrize("first", SUFFIXES)
def test_between_any_two_formats(command, first, second):
    command(f"convert double.onnx a.{first} --shape x=1,3")
    report = json.loads(command(f"convert a.{first} b.{second} --json").stdout)
    assert report == {"path": f"b.{second}", "bytes": Path(f"b.{second}").stat().st_size}
    np.testing.assert_array_equal(result(f"b.{second}"), 2 * X)


@pytest.mark.parametrize("source", ["onnx", "osm"])
def test_cutting_at_both_ends(command, source):
    save("chain.onnx", "(float[2] x) => (float[2] y) { a = Exp(x) b = Neg(a) y = Relu(b) }")
    command("convert chain.onnx chain.osm")
    command(f"convert chain.{source} middle.osm --shape a=n --output-tensor b")
    model = opsmith.compile("middle.osm", backends=["ref"])
    assert str(model.inputs["a"]) == "float32[n]"
    np.testing.assert_array_equal(model.run({"a": X[0]})["b"], -X[0])


def test_what_the_target_lacks_is_listed_and_the_old_file_stays(command):
    save("odd.onnx", "(float[4] x) => (int64[1, ?] y) { [finder] y = NonZero(x) }")
    Path("odd.armnn").write_bytes(b"old")
    assert "'finder'" in command("convert odd.onnx odd.armnn", exit_code=1).stderr
    assert Path("odd.armnn").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("line", "exit_code", "complaint"),
    [
        ("absent.onnx out.pb", 1, "its suffix must name a format"),
        ("double.onnx nowhere/out.osm", 1, "there is no folder nowhere"),
        ("double.onnx out.osm --layout old", 1, "have no layout"),
        ("double.onnx out.osm --weights w", 1, "have no weights"),
        ("pair.onnx out.osm --limit nodes=1", 1, "the limit is nodes=1"),
        ("double.onnx out.osm --limit rank=1", 1, "the limit is rank=1"),
        ("double.onnx out.osm --limit tensor_bytes=11", 1, "--limit tensor_bytes=N"),
        ("double.onnx out.osm --limit size=1", 2, "nodes, rank, nesting, tensor_bytes"),
        ("double.onnx out.osm --limit rank=65", 2, "64 at most"),
    ],
)
def test_refusals(command, line, exit_code, complaint):
    assert complaint in command(f"convert {line}", exit_code).stderr
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("limit", ["nodes=1", "rank=1", "tensor_bytes=11"])
def test_every_reader_applies_the_limits(command, suffix, limit):
    save("two.onnx", "(float[1, 3] x) => (float[1, 3] y) { a = Exp(x) y = Neg(a) }")
    command(f"convert two.onnx again.{suffix}")
    assert f"the limit is {limit}" in command(f"convert again.{suffix} out.osm --limit {limit}", exit_code=1).stderr
