"""`inputs=` and `outputs=` on a saved graph give what ONNX Runtime gives for that part of its source."""

import functools

import numpy as np
import onnx
import pytest

import opsmith
from tests.formats.models import BOTH, assert_matches, compiled, kinds, load, normal, session
from tests.formats.onnx import test_control
from tests.formats.osm.support import TEXTS, content_of, loaded, sample, stateful_model
from tests.formats.tflite.models import LiteRT


@functools.cache
def content(name):
    return content_of(sample(name))


def expected(name, outputs, **feed):
    source = test_control.model(TEXTS.get(name, name))
    source.graph.output.extend(onnx.helper.make_empty_tensor_value_info(it) for it in outputs)
    return dict(zip(outputs, session(source).run(outputs, feed), strict=True))


def check(graph, feed, answers, backend="ref"):
    results = compiled(loaded(content_of(graph)), backend).run(feed)  # a part can be saved in its turn
    assert list(results) == list(graph.outputs)
    for name, result in results.items():
        assert_matches(result, answers[name], 1e-5)


def shapes(values):
    return {name: [size if isinstance(size, int) else str(size) for size in it.shape] for name, it in values.items()}


@pytest.mark.parametrize("given", [(3, 2, 9, 6), (None, None, 9, -1), ("w", 2, "n", "h")])
def test_free_dimensions_are_fixed_or_renamed(given):
    graph, x = loaded(content("images"), inputs={"image": given}), normal(3, 2, 9, 6)
    assert shapes(graph.outputs) == shapes(load(test_control.model(TEXTS["images"]), inputs={"image": given}).outputs)
    check(graph, {"image": x}, expected("images", ["scores", "map"], image=x))


@pytest.mark.parametrize("given", [(1, 2, 5, 3), (None,) * 4, ("b", 2, "h", "rows")])
def test_a_cut_after_a_stride(given):
    answers = expected("images", ["features", "pooled", "scores", "map"], image=(x := normal(1, 2, 9, 6)))
    check(loaded(content("images"), outputs=["pooled", "features"]), {"image": x}, answers)
    check(loaded(content("images"), inputs={"features": given}), {"features": answers["features"]}, answers)


NEEDS_SIZE = """
main (float[1, 1, h] x) => (float[?, ?, ?] y) {
    half = MaxPool <kernel_shape = [2], strides = [2]> (x)
    size = Shape(x)
    [back] y = Resize(half, , , size)
}"""


def test_an_input_stays_if_its_shape_is_needed():
    answers = expected(NEEDS_SIZE, ["half", "y"], x=(x := normal(1, 1, 7)))
    graph = loaded(content_of(load(test_control.model(NEEDS_SIZE))), inputs={"half": (1, 1, 3)})
    check(graph, {"x": x, "half": answers["half"]}, answers)
    with pytest.raises(opsmith.Error, match="must agree with the rest of the model"):
        compiled(graph, "ref")(normal(1, 1, 9), answers["half"])


def test_the_rules_of_what_is_cut_away_go_with_it():
    text = "main (float[n] x) => (float[?, ?] y) <int64[2] s = {2, 2}> { r = Relu(x)  [fold] y = Reshape(r, s) }"
    saved = content_of(load(test_control.model(text)))
    assert shapes(loaded(saved, inputs={"x": [5]}, outputs=["r"]).outputs) == {"r": [5]}
    with pytest.raises(opsmith.Error, match=r"Reshape 'fold': \[5\] cannot be reshaped"):
        loaded(saved, inputs={"x": [5]})


def test_a_branch_that_was_kept_alone_keeps_its_guard():
    saved = content_of(load(test_control.model(test_control.RANKS)))
    with pytest.raises(opsmith.Error, match="its second branch is not supported"):
        compiled(loaded(saved, outputs=["y"]), "ref")(np.False_)
    assert list(loaded(saved, outputs=["x"]).inputs) == ["x"]


def test_a_measured_size_becomes_a_free_one():
    feed = {"x": normal(9), "y": normal(1)}
    answers = expected("selection", ["chosen", "kept", "places", "sum"], **feed)
    graph = loaded(content("selection"), inputs={"chosen": [None]}, outputs=["kept"])
    assert (kinds(graph), list(graph.inputs), graph.sizes) == (["Sqrt"], ["chosen"], {})
    check(graph, {"chosen": answers["chosen"]}, answers)
    check(loaded(content("selection"), inputs={"x": [9], "y": [1]}), feed, answers)
    assert not loaded(content("selection"), outputs=["sum"]).sizes


@pytest.mark.parametrize("length", [2, 5])
def test_a_known_condition_leaves_one_branch(length):
    graph, x = loaded(content("by_size"), inputs={"x": [length]}), normal(length)
    assert "If" not in kinds(graph) and shapes(graph.outputs) == {"y": [length]}
    check(graph, {"x": x}, expected("by_size", ["y"], x=x))


@pytest.mark.parametrize("backend", BOTH)
def test_subgraphs_get_the_sizes_too(backend):
    feed = {"trips": np.array(3), "go": np.array(True), "x": normal(4), "limit": np.array(99, np.float32)}
    graph = loaded(content("growing"), inputs={"x": [4]})
    assert graph.outputs["steps"].shape[1] == 4
    check(graph, feed, expected("growing", ["all", "sum", "steps"], **feed), backend)
    feed = {"c": np.array(False), "x": normal(2, 3)}
    check(loaded(content("branches"), inputs={"x": [2, 3]}), feed, expected("branches", ["y", "z"], **feed), backend)


def test_state_and_quantization_are_kept():
    builder = stateful_model()
    graph = loaded(content("stateful"), outputs=list(sample("stateful").outputs))
    ours, theirs = compiled(graph, "ref").session(), LiteRT(builder.content())
    for _ in range(2):
        assert_matches(*(next(iter(it.run(builder.feed).values())) for it in (ours, theirs)), 1e-5)
    graph = loaded(content("quantized"), inputs={"t0_3": [1, 2, 2, 2]})
    assert str(graph.inputs["t0_3"].type) == "int8[1, 2, 2, 2] (scale 0.3, zero point -9)"


@pytest.mark.parametrize(
    ("name", "cuts", "complaint"),
    [
        ("images", {"outputs": ["poled"]}, "no tensor 'poled'.*its other tensors are 'pooled'"),
        ("images", {"inputs": {"image": [1, 2]}}, "has 4 dimensions"),
        ("images", {"inputs": {"image": [1, 3, 8, 8]}}, "Conv 'conv': the input has 3 channels"),
        ("images", {"inputs": {"image": [2**30, 2, 8, 8]}}, "the limit is tensor_bytes"),
        ("selection", {"inputs": {"x": ["#0"]}}, "cannot be called '#0'"),
    ],
)
def test_a_wrong_cut(name, cuts, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        loaded(content(name), **cuts)
