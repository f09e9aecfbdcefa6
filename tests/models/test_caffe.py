"""Published Caffe models give the outputs that were recorded from OpenCV."""

import pytest

import opsmith
from benchmarks import cases, store
from tests.formats.models import assert_matches

FOLDER = store.SHARED / "models/caffe"
SMALL = ["mtcnn_det1", "mtcnn_det2", "mtcnn_det3", "wechat_qr_sr"]
LARGE = ["ultraface_rfb_320", "ultraface_slim_320", "wechat_qr_detect"]

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared, which is not here")


def assert_reproduces(name, suffix, backend):
    inputs, expected = cases.recording(FOLDER / f"{name}.expected.npz")
    graph = opsmith.load(FOLDER / f"{name}.{suffix}", inputs={key: x.shape for key, x in inputs.items()})
    actual = opsmith.compile(graph, backends=[backend]).run(inputs)
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_matches(actual[key], expected[key], 1e-4, key)


@pytest.mark.parametrize("name", SMALL + LARGE)
def test_published_model(name):
    assert_reproduces(name, "prototxt", "cpu")


@pytest.mark.parametrize("name", ["ultraface_slim_320", "wechat_qr_detect"])
def test_the_weights_alone(name):
    assert_reproduces(name, "caffemodel", "ref")


def test_a_snapshot_of_training_gives_what_its_losses_read():
    inputs, expected = cases.recording(FOLDER / "mtcnn_det2.expected.npz")
    model = opsmith.compile(FOLDER / "mtcnn_det2.caffemodel", backends=["ref"])
    actual = model.run({"data24": inputs["data"]})
    assert list(actual) == ["conv5-1", "conv5-2", "conv5-3"]
    assert_matches(actual["conv5-2"], expected["conv5-2"], 1e-4)
