import numpy as np
import onnx
import pytest

import opsmith
from tests.runtime.third_party import Logged
from tests.support import assert_close, graph_of, normal

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
network (float[batch, 2, 3, 4] image) => (float[batch, 1, 3, 4] y) <float[2, 2, 1, 1] w = {1, 2, -3, 4}> {
    [stem] features = Conv(image, w)
    [clip] positive = Relu(features)
    [halves] left, right = Split<axis = 1>(positive)
    [join] y = Sub(right, left)
}
"""


@pytest.mark.parametrize("backends", [["cpu"], ["ref"], [Logged("Conv", "Sub"), "cpu"]])
def test_callbacks_speak_in_the_files_names_and_layouts(rng, tmp_path, backends):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    calls, seen = [], {}

    def watcher(when):
        def watch(node, tensors):
            calls.append((when, node.name, node.kind, *sorted(tensors)))
            seen.update(tensors)

        return watch

    model = opsmith.compile(tmp_path / "model.onnx", backends=backends, before=watcher("in"), after=watcher("out"))
    image = normal(rng, 2, 2, 3, 4)
    y = model(image)
    assert calls == [
        ("in", "stem", "Conv", "image"),
        ("out", "stem", "Conv", "features"),
        ("in", "clip", "Relu", "features"),
        ("out", "clip", "Relu", "positive"),
        ("in", "halves", "Split", "positive"),
        ("out", "halves", "Split", "left", "right"),
        ("in", "join", "Sub", "left", "right"),
        ("out", "join", "Sub", "y"),
    ]
    features = np.einsum("oc,nchw->nohw", np.float32([[1, 2], [-3, 4]]), image)
    assert_close(seen["features"], features)
    assert_close(y, np.diff(np.maximum(features, 0), axis=1))
    assert not any(array.flags.writeable for array in seen.values())
    assert y.flags.writeable and image.flags.writeable


def test_nodes_without_names_are_still_seen_one_by_one():
    seen, x = [], np.ones(1, np.float32)
    opsmith.compile(graph_of(lambda x: x + 1 + 2, x), after=lambda node, tensors: seen.append(dict(tensors)))(x)
    assert seen == [{"%0": 2}, {"y0": 4}]


def test_a_callbacks_exception_reaches_the_caller_and_the_model_survives():
    def positive(node, tensors):
        if tensors["x0"] < 0:
            raise ValueError("negative")

    x = np.ones(1, np.float32)
    model = opsmith.compile(graph_of(lambda x: x + 1, x), before=positive)
    with pytest.raises(ValueError, match="negative"):
        model(-x)
    assert model(x) == 2


def test_a_callback_may_close_the_model():
    x = np.ones(1, np.float32)
    model = opsmith.compile(graph_of(lambda x: x + 1 + 2, x), after=lambda *_: model.close())
    assert model(x) == 4


def test_a_callback_must_be_a_function():
    with pytest.raises(opsmith.Error, match="after must be a function"):
        opsmith.compile(graph_of(lambda x: x, np.ones(1)), after=[])
