import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import opsmith
from benchmarks.engines import prepare_onnxruntime
from tests.quantization.networks import convnet, spread_depthwise
from tests.support import normal


@pytest.fixture
def images(rng, tmp_path):
    convnet(rng, tmp_path)
    np.savez(tmp_path / "samples.npz", x=(x := normal(rng, 8, 3, 8, 8)))
    return x


def test_onnx_to_int8_tflite_is_one_command(command, images):
    result = command(
        "quantize network.onnx small.tflite --samples samples.npz --integer-io --channels-last --backends ref"
    )
    assert "signal to noise" in result.stdout and "Wrote small.tflite" in result.stdout and not result.stderr
    litert = Interpreter("small.tflite", experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    assert {it["dtype"] for it in litert.get_tensor_details()} == {np.int8, np.int32}
    ((x,), (y,)) = litert.get_input_details(), litert.get_output_details()
    steps = np.rint(images[:1].transpose(0, 2, 3, 1) / x["quantization"][0]) + x["quantization"][1]
    litert.set_tensor(x["index"], np.int8(steps.clip(-128, 127)))
    litert.invoke()
    scale, zero = y["quantization"]
    expected = prepare_onnxruntime("network.onnx", 1)({"x": images[:1]})["y"]
    np.testing.assert_allclose((litert.get_tensor(y["index"]).astype(int) - zero) * scale, expected, atol=5 * scale)


def test_json_says_what_a_budget_kept(command, rng):
    opsmith.save(spread_depthwise(rng), "spread.osm")
    np.save("samples.npy", normal(rng, 3, 8, 8, 4))
    line = "quantize spread.osm small.osm --samples samples.npy --no-equalize --backends ref --json"
    assert "ruined" in command(line).stderr
    report = json.loads(command(f"{line} --budget 25").stdout)
    assert report["widened"] == {"depthwise": "int16", "undoing": "int16"}
    assert report["snr"] == report["outputs"]["y"]["snr"] > 25 and report["samples"] == 3


def test_without_samples_it_warns_and_takes_overrides(command, images):
    assert "only good for timing" in command("quantize network.onnx small.osm --override x=-1,1.55 --integer-io").stderr
    assert opsmith.load("small.osm").inputs["x"].type.quantization == opsmith.Quantization(0.01, -28)
    assert "small.osm: the model is already quantized" in command("quantize small.osm again.osm", 1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        ("small.osm --override x=1", 2, "not a name and a range"),
        ("small.osm --override nothing=0,1", 1, "names no tensor"),
        ("small.osm --percentile 99 --calibration minmax", 2, "--percentile"),
        ("small.txt", 1, "cannot write small.txt"),
        ("small.osm --samples missing", 1, "missing"),
    ],
)
def test_a_wrong_call_writes_nothing(command, images, tmp_path, arguments, code, complaint):
    assert complaint in command(f"quantize network.onnx {arguments}", code).stderr
    assert not list(tmp_path.glob("small*"))
