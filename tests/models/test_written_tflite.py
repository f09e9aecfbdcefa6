"""Published models of every format, written as TFLite, give their recorded outputs in LiteRT."""

import numpy as np
import pytest

import opsmith
from benchmarks import cases, store
from tests.formats.tflite.models import LiteRT
from tests.formats.tflite.writing.files import REFERENCE, XNNPACK, Written
from tests.support import assert_close

SHARED = store.SHARED / "models"
FLOAT = [
    *(f"onnx/{name}.onnx" for name in ["mnist_cntk", "fastestdet", "ultraface_rfb_320", "yunet_s_dynamic"]),
    *(f"onnx/{name}.onnx" for name in ["dtln_stage1", "gtcrn_stream", "sentence_split_bilstm"]),
    *(f"caffe/{name}.caffemodel" for name in ["mtcnn_det1", "mtcnn_det3", "wechat_qr_detect", "wechat_qr_sr"]),
    *(f"tensorflow/{name}.pb" for name in ["espcn_x2", "fsrcnn_x3", "kws_ds_cnn_s", "kws_lstm_s"]),
    *(f"armnn/{name}.armnn" for name in ["mlperf_resnet8_float_v2008", "legacy_lstm", "legacy_resizebilinear"]),
    *(f"tflite/{name}.tflite" for name in ["mlperf_vww_float", "mlperf_kws_hybrid", "mnist_lstm_float"]),
]
QUANTIZED = [
    "deeplabv3_mnv2_dm05_uint8", "dtln_noise_suppression_int8", "hello_world_int8", "micro_speech_int8",
    "mlperf_ad01_int8", "mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8", "mnist_lstm_int8",
    "mobilenet_v1_025_128_uint8", "mobilenet_v2_100_224_int8", "seanet_add0_int16", "seanet_conv4_int16",
    "seanet_leaky_relu0_int16", "seanet_transpose_conv0_int16",
]  # fmt: skip

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the models are in ../shared, which is not here")


def opened(name):
    path = SHARED / name
    inputs, outputs = cases.recording(path.with_suffix(".expected.npz"))
    shapes = {name: x.shape for name, x in inputs.items()}
    options = {"inputs": shapes, "outputs": list(outputs)} if path.suffix == ".pb" else {}
    if path.suffix == ".caffemodel":
        path, options = path.with_suffix(".prototxt"), {"weights": path, "inputs": shapes}
    return opsmith.load(path, **options), inputs, outputs


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("name", FLOAT)
def test_float_model(name):
    graph, inputs, expected = opened(name)
    written = Written(graph)
    for resolver in REFERENCE, XNNPACK:
        actual = written.run(inputs, resolver)
        for key, y in expected.items():
            assert_close(actual[key], y, 1e-4)


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("name", QUANTIZED)
def test_an_integer_file_keeps_its_answers(name):
    graph, inputs, expected = opened(f"tflite/{name}.tflite")
    written = Written(graph)
    assert not written.float_tensors and not written.warnings
    np.testing.assert_equal(written.run(inputs), expected)
    source = LiteRT((SHARED / f"tflite/{name}.tflite").read_bytes(), XNNPACK)
    np.testing.assert_equal(written.run(inputs, XNNPACK), source.run(inputs))


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("name", ["onnx/mnist_cntk.onnx", "onnx/ultraface_rfb_320.onnx", "caffe/mtcnn_det3.caffemodel"])
def test_from_channels_first_floats_to_int8(name):
    graph, inputs, _ = opened(name)
    small = opsmith.quantize(graph, [inputs], integer_io=True, backends=["ref"], report=None)
    ((key, x),) = inputs.items()
    steps = opsmith.ops.quantize(x, "int8", small.inputs[key].type.quantization)
    written = Written(small, channels_last=True)
    assert not written.float_tensors and not written.warnings and "TRANSPOSE" not in written.kinds
    expected = opsmith.compile(small, backends=["ref"]).run({key: steps})
    np.testing.assert_equal(written.run({key: np.ascontiguousarray(steps.transpose(0, 2, 3, 1))}), expected)
