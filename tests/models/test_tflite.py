"""Published TFLite models give what LiteRT's reference kernels do: integers bit for bit."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import opsmith
from benchmarks import store
from opsmith.ir import registry
from tests.formats.tflite.models import LiteRT, OpResolverType, assert_same, packed, uniform
from tests.support import assert_close

FOLDER = store.SHARED / "models/tflite"
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/transpose_conv_bias.py"
MODELS = """
    deeplabv3_mnv2_dm05_uint8 dtln_noise_suppression_int8 hello_world_float hello_world_int8 micro_speech_int8
    mlperf_ad01_float mlperf_ad01_int8 mlperf_kws_hybrid mlperf_kws_int8 mlperf_resnet8_float mlperf_resnet8_int8
    mlperf_vww_float mlperf_vww_int8 mnist_lstm_float mnist_lstm_int8 mobilenet_v1_025_128_uint8
    mobilenet_v1_050_160_uint8 mobilenet_v2_100_224_int8 person_detect_int8 seanet_add0_int16 seanet_conv0_int16
    seanet_conv4_int16 seanet_leaky_relu0_int16 seanet_transpose_conv0_int16 ultraface_slim_320_float
"""
MEDIAPIPE = """
    face_detection/face_detection_full_range_sparse face_detection/face_detection_short_range
    selfie_segmentation/selfie_segmentation_landscape holistic_landmark/hand_recrop
"""
MORE_MEDIAPIPE = """
    face_landmark/face_landmark hand_landmark/hand_landmark_full hand_landmark/hand_landmark_lite
    iris_landmark/iris_landmark palm_detection/palm_detection_full palm_detection/palm_detection_lite
    pose_detection/pose_detection pose_landmark/pose_landmark_full selfie_segmentation/selfie_segmentation
"""

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared, which is not here")


def pytest_generate_tests(metafunc):
    if "module" in metafunc.fixturenames:
        metafunc.parametrize("module", (MEDIAPIPE + MORE_MEDIAPIPE * metafunc.config.getoption("--whole")).split())


def peer_of(path, outputs):
    """LiteRT, giving these tensors. It refuses a bias that names its weight's axis, as one of the files has."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    main = model.subgraphs[0]
    for tensor in main.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    main.outputs = [[tensor.name.decode() for tensor in main.tensors].index(name) for name in outputs]
    return LiteRT(packed(model))


def like(rng, x):
    """Wide integers are settings, and stay."""
    if x.dtype.kind == "f":
        return rng.uniform(x.min(), x.max() + 1e-3, x.shape).astype(x.dtype)
    return uniform(rng, x.dtype, *x.shape) if x.itemsize < 4 else x


@pytest.mark.parametrize("name", MODELS.split())
def test_stored_and_random_inputs(name, rng):
    path, stored, expected = FOLDER / f"{name}.tflite", {}, {}
    for key, array in np.load(FOLDER / f"{name}.expected.npz").items():
        role, _, tensor = key.partition(":")
        (stored if role == "in" else expected)[tensor] = array
    # One rounding that goes the other way moves a hybrid layer's result by a step of its input.
    tolerance = 1e-3 if "hybrid" in name else 3e-5
    session = opsmith.compile(opsmith.load(path, outputs=list(expected)), backends=["cpu"]).session()
    peer = peer_of(path, expected)
    for feed in (
        stored,
        *({key: like(rng, x) for key, x in stored.items()} for _ in range(1 if "deeplab" in name else 3)),
    ):
        assert_same(session.run(feed), peer.run(feed), tolerance)
    session.reset()
    assert_same(session.run(stored), expected, tolerance)


def portrait(height, width):
    """On noise these models' results turn on the last bits, and LiteRT's own kernels disagree."""
    recording = np.load(FOLDER / "deeplabv3_mnv2_dm05_uint8.expected.npz")
    (pixels,) = (recording[key] for key in recording if key.startswith("in:"))
    return np.asarray(Image.fromarray(pixels[0]).resize((width, height)), np.float32)[None] / 255


def test_mediapipe(module, monkeypatch):
    monkeypatch.setattr(registry, "operators", dict(registry.operators))
    monkeypatch.setattr(registry.translations, "maps", [{}, registry.translations.maps[-1]])
    runpy.run_path(str(EXAMPLE))
    path = store.from_wheel("mediapipe==0.10.14", f"mediapipe/modules/{module}.tflite")
    graph = opsmith.load(path)
    feed = {name: portrait(*x.shape[1:3]) for name, x in graph.inputs.items()}
    # Only XNNPACK has the custom operator.
    peer = LiteRT(path.read_bytes(), OpResolverType.AUTO)
    actual, expected = opsmith.compile(graph, backends=["cpu"]).run(feed), peer.run(feed)
    # Where LiteRT's two sets of kernels are further apart than the tolerance, that is the measure.
    other = LiteRT(path.read_bytes()).run(feed) if "pose_landmark" in module else expected
    assert list(actual) == list(expected)
    for name, y in expected.items():
        assert_close(actual[name], y, max(1e-4, 2 * abs(other[name] - y).max() / abs(y).max()))
