"""Published frozen graphs give the outputs recorded from TensorFlow, as native code."""

import numpy as np
import pytest

import opsmith
from benchmarks import store
from tests.support import assert_close

FOLDER = store.SHARED / "models/tensorflow"
KEYWORDS = ["kws_dnn_s", "kws_cnn_s", "kws_ds_cnn_s", "kws_lstm_s"]

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared, which is not here")


def recording(name):
    with np.load(FOLDER / f"{name}.expected.npz") as arrays:
        found = [(*key.split(":", 1), array) for key, array in arrays.items()]
    return ({name: array for role, name, array in found if (role == "in") == is_input} for is_input in (True, False))


def assert_reproduces(model, inputs, expected):
    actual = model.run(inputs)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], 1e-4)


@pytest.mark.parametrize("name", ["espcn_x2", "fsrcnn_x3", "mobilenet_v1_features"])
def test_with_no_options(name):
    assert_reproduces(opsmith.compile(FOLDER / f"{name}.pb", backends=["cpu"]), *recording(name))


@pytest.mark.parametrize("name", KEYWORDS)
def test_keywords_from_their_features(name):
    inputs, expected = recording(name)
    graph = opsmith.load(FOLDER / f"{name}.pb", inputs={"Mfcc": inputs["Mfcc"].shape}, outputs=expected)
    assert_reproduces(opsmith.compile(graph, backends=["cpu"]), inputs, expected)


def test_the_error_says_where_to_cut():
    with pytest.raises(opsmith.Error, match=r"(?s)DecodeWav.*cut the graph.*inputs=\{'Mfcc': SHAPE\}"):
        opsmith.load(FOLDER / "kws_lstm_s.pb")


def test_faces_in_a_pyramid_of_images():
    inputs, expected = recording("mtcnn")
    model = opsmith.compile(FOLDER / "mtcnn.pb", backends=["cpu"])
    assert_reproduces(model, inputs, expected)
    for size in 16, 64:  # no scale fits the first, and the second has no face
        found = model.run(inputs | {"input": np.zeros((size, size, 3), np.float32)})
        assert [y.shape for y in found.values()] == [(0,), (0, 10), (0, 4)]
