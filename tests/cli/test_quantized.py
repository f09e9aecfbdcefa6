import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from opsmith.passes.rounding import rounding_of
from opsmith.tools.compare.loading import load_both
from tests.formats.tflite.models import Builder

QUANTIZATION = {"scales": [0.25], "zero_points": [-8], "axis": None}
QUICK = "--backends ref --seconds 0.001 --threads 1"


@pytest.fixture(autouse=True)
def models(command):
    for name, shape in ("relu", (1, 1, 1, 3)), ("picture", (1, 2, 2, 3)):
        builder = Builder()
        builder.RELU(builder.input(np.zeros(shape, np.int8), (0.25, -8), name="x"))
        Path(f"{name}.tflite").write_bytes(builder.content())


def values(result):
    (output,) = json.loads(result.stdout)["outputs"].values()
    assert (output["dtype"], output["quantization"]) == ("int8", QUANTIZATION)
    return np.ravel(output["values"]).tolist()


def test_real_values_go_in_and_come_out(command):
    Path("x.txt").write_text("1 -2 99")
    np.save("x.npy", [[[[0.6, -2, np.inf]]]])
    for _ in range(2):  # the second time, the model is recalled without its file being read
        assert "(scale 0.25, zero point -8)\n  1 0 33.75\n" in command("run relu.tflite -i x.txt").stdout
    assert values(command("run relu.tflite -i x.npy --json --rounding micro")) == [0.5, 0, 33.75]


def test_integers_go_in_and_are_saved_as_they_are(command):
    np.save("x.npy", [[[[0, -9, 4]]]])
    assert values(command("run relu.tflite -i x.npy --json")) == [2, 0, 3]
    command("run relu.tflite -i x.npy -o y.npz")
    with np.load("y.npz") as saved:
        assert [saved[name].ravel().tolist() for name in saved] == [[0, -8, 4]]


def test_an_image_spans_the_range_unless_it_is_normalised(command):
    Image.new("RGB", (2, 2), (255, 128, 51)).save("x.png")
    assert values(command("run picture.tflite -i x.png --json")) == [33.75, 2, 0] * 4
    assert values(command("run picture.tflite -i x.png --json --std 0.1")) == [10, 5, 2] * 4


def test_nan_is_refused(command):
    Path("x.txt").write_text("1 nan 2")
    assert "holds NaN" in command("run relu.tflite -i x.txt", 1).stderr


def test_inspect_shows_the_quantization(command):
    assert json.loads(command("inspect relu.tflite --json").stdout)["inputs"]["x"]["quantization"] == QUANTIZATION
    assert "x: int8[1, 1, 1, 3] (scale 0.25, zero point -8)" in command("inspect relu.tflite").stdout


@pytest.mark.parametrize("name", ["run", "bench", "inspect"])
def test_choices_reach_the_reader(command, name):
    assert "'other'" in command(f"{name} relu.tflite --signature other", 1).stderr
    assert "no rounding to choose" in command(f"{name} double.onnx --rounding micro", 1).stderr


@pytest.mark.parametrize("rounding", ["onnx", "armnn"])
@pytest.mark.parametrize("other", ["sum.osm", "sum.tflite"])
def test_compare_gives_a_rounding_only_to_the_file_that_has_it(command, other, rounding):
    builder = Builder()
    x = builder.input(np.zeros((1, 4), np.int8), (0.25, -8), name="x")
    builder.ADD(x, x)
    Path("sum.tflite").write_bytes(builder.content())
    command("convert sum.tflite sum.osm")
    command("convert sum.tflite sum.armnn")
    for files in f"sum.armnn {other}", f"{other} sum.armnn":
        report = json.loads(command(f"compare {files} --rounding {rounding} {QUICK} --json").stdout)
        assert report["first_diverging"] is None
    a, b = load_both(Path(other), Path("sum.armnn"), {"rounding": rounding})
    assert [{rounding_of(node) for node in graph.nodes} - {None} for graph in (a, b)] == [{"litert"}, {rounding}]
    assert "rounding must be" in command(f"compare {other} {other} --rounding {rounding} {QUICK}", 1).stderr
