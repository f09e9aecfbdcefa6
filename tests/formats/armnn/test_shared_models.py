"""Files that Arm NN wrote give what it gave, and published models that we write run in it."""

import numpy as np
import pytest

import opsmith
from benchmarks import cases, store
from tests.formats.armnn.models import run

MODELS = store.SHARED / "models"
pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="the models are in ../shared, which is not here")

LARGE = ["deeplabv3_mnv2_dm05_uint8_v2308", "ssd_mobilenet_v3_small_2019"]
SMALL = [
    *(
        f"{name}_v{release}"
        for name in ("hello_world_float", "mlperf_resnet8_float", "mobilenet_v1_025_128_uint8")
        for release in (2008, 2308)
    ),
    *(f"legacy_{name}" for name in ("l2normalization", "lstm", "merger", "pad", "resizebilinear")),
    *(f"{name}_v2308" for name in ("micro_speech_int8", "mlperf_kws_int8", "mlperf_resnet8_int8", "seanet_add0_int16")),
    "micro_speech_int8_v2008_untagged",
    "mlperf_resnet8_quantizer_v2008",
    "mock_model",
]
# With the steps by which Arm NN's rounding moves a quantized result from LiteRT's.
CONVERTED = {
    "onnx/mnist_cntk.onnx": 0,
    "onnx/dtln_stage1.onnx": 0,
    "onnx/yunet_s_dynamic.onnx": 0,
    "tflite/mlperf_kws_int8.tflite": 0,
    "tflite/mlperf_resnet8_float.tflite": 0,
    "tflite/mlperf_resnet8_int8.tflite": 4,
    "tflite/mnist_lstm_float.tflite": 0,
    "tflite/seanet_conv4_int16.tflite": 1,
    "caffe/mtcnn_det1.prototxt": 0,
    "caffe/mtcnn_det2.prototxt": 0,
    "tensorflow/espcn_x2.pb": 0,
    "tensorflow/kws_ds_cnn_s.pb": 0,
}


def assert_recorded(actual, expected, most_steps=0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = 1e-4 * abs(expected).max() if expected.dtype.kind == "f" else most_steps
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)


def assert_matches_arm_nn(name, backend):
    inputs, expected = cases.recording(MODELS / f"armnn/{name}.expected.npz")
    actual = opsmith.compile(MODELS / f"armnn/{name}.armnn", backends=[backend], threads=1).run(inputs)
    assert actual.keys() == expected.keys()
    for key, wanted in expected.items():
        if name.startswith("deeplab"):
            assert np.mean(actual[key] != wanted) < 0.043  # LiteRT's share; near a tie, Arm NN's float sums decide
        else:
            assert_recorded(actual[key], wanted)


@pytest.mark.parametrize("name", SMALL)
def test_a_file_of_arm_nns(name):
    assert_matches_arm_nn(name, "ref")


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("name", SMALL + LARGE)
def test_a_file_of_arm_nns_in_native_code(name):
    assert_matches_arm_nn(name, "cpu")


@pytest.mark.sampled(0.34)
@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_model_runs_in_arm_nn(name, armnn, tmp_path):
    source, path = MODELS / name, tmp_path / "model.armnn"
    inputs, expected = cases.recording(source.with_suffix(".expected.npz"))
    weights = source.with_suffix(".caffemodel") if name.startswith("caffe") else None
    graph = opsmith.load(source, inputs={key: x.shape for key, x in inputs.items()}, outputs=expected, weights=weights)
    opsmith.save(graph, path, layout="old")
    written = opsmith.load(path)
    arrays = [*(inputs[key] for key in graph.inputs), *(state.initial for state in graph.state.values())]
    feed = dict(zip(written.inputs, arrays, strict=True))
    for results in armnn.run(path.read_bytes(), feed, written.outputs).values(), run(written, feed):
        for actual, wanted in zip(results, expected.values(), strict=False):
            assert_recorded(actual, wanted, CONVERTED[name])
