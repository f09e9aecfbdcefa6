"""Operators whose output size depends on data."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, load, normal, single
from tests.formats.onnx.run_time import at_run_time

X = normal(3, 4, 70)
LARGEST = 2**63 - 1


def test_non_zero():
    others = [[np.zeros((2, 3, 1), np.float32)], [X[:0]], [floats(np.nan, -0.0, 1).reshape(1, 3, 1)]]
    check(at_run_time("NonZero", X.round(), free=True), feeds=others)
    builder = Builder()
    builder.NonZero(builder.Transpose(builder.input(X > 1)))
    check(builder)


def test_a_scalar_has_positions_with_no_coordinates():
    check(single("NonZero", np.array(True)), expected=[np.zeros((0, 1), np.int64)])


@pytest.mark.parametrize("attributes", [{}, {"axis": 1}, {"axis": -1}], ids=str)
def test_compress(attributes):
    others = [[X, np.zeros(3, bool)], [X, normal(9) > 0]]
    check(at_run_time("Compress", X, np.array([True, False, True]), free=True, **attributes), feeds=others)


@pytest.mark.parametrize(("axis", "largest"), [(-1, 1), (1, 0)])
def test_top_k_with_k_given_at_run_time(axis, largest):
    builder = Builder()
    x = builder.input(X.round(), ("a", "b", "c"))
    builder.TopK(x, builder.input(ints(2)), axis=axis, largest=largest, outputs=2)
    long = (normal(1, 300, 300) * 20).round()
    rising = np.arange(3000, dtype=np.float32).reshape(1, 3, 1000)
    check(builder, feeds=[[X, ints(0)], [X, ints(4)], [rising, ints(3)], *([long, ints(k)] for k in (1, 90, 300))])


def test_top_k_as_an_attribute():
    check(single("TopK", X, k=3, opset=9, outputs=2))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_sorting_whole_ranges_of_integers(rng, dtype):
    limits = np.iinfo(dtype)
    x = np.append(rng.integers(limits.min, limits.max, 500, dtype), np.array([limits.max, limits.min], dtype))
    np.testing.assert_array_equal(ops.top_k(x, len(x), largest=False)[1], np.argsort(x, kind="stable"))


def test_nan_is_the_largest_and_zeros_tie():
    x = floats(-0.0, np.inf, -np.nan, 0, -np.inf, np.nan, -0.0)
    for largest, order in (1, ints(2, 5, 1, 0, 3, 6, 4)), (0, ints(4, 0, 3, 6, 1, 2, 5)):
        check(single("TopK", x, ints(7), largest=largest, outputs=2), expected=[x[order], order])


@pytest.mark.parametrize("backend", BOTH)
def test_a_bad_k_names_the_node(backend):
    model = compiled(load(at_run_time("TopK", X, ints(1), name="culprit", outputs=2)), backend)
    for k in 71, -1, LARGEST:
        with pytest.raises(opsmith.Error, match="culprit"):
            model(X, ints(k))
    np.testing.assert_array_equal(model(X, ints(1))[0], X.max(-1, keepdims=True))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": -1}], ids=str)
def test_unique(rng, attributes, is_sorted):
    first, *others = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((200, 3), (2, 30), (1, 1)))
    builder = at_run_time("Unique", first, sorted=is_sorted, outputs=4, free=True, **attributes)
    check(builder, feeds=[[x] for x in others])


def test_unique_of_nothing_and_of_nan():
    check(single("Unique", floats(), shape=("n",), outputs=4), expected=[floats(), ints(), ints(), ints()])
    expected = [floats(1, np.nan), ints(1, 0), ints(1, 0, 1), ints(1, 2)]
    check(single("Unique", floats(np.nan, 1, np.nan), outputs=4), expected=expected)


def detections(rng, images, classes, count):
    boxes = rng.uniform(0, 10, (images, count, 4)).astype(np.float32)
    return boxes, rng.random((images, classes, count), np.float32).round(2)


@pytest.mark.parametrize("center", [0, 1])
def test_non_max_suppression(rng, center):
    def inputs(shape, limit, overlap, threshold):
        return [*detections(rng, *shape), ints(limit), floats(overlap), floats(threshold)]

    builder = Builder()
    shapes = ("b", "n", 4), ("b", "c", "n"), None, None, None
    builder.NonMaxSuppression(
        *map(builder.input, inputs((2, 3, 300), LARGEST, 0.4, 0.2), shapes), center_point_box=center
    )
    settings = [
        ((2, 9, 5), 2, 0, 0.9),
        ((1, 1, 40), 99, 1, -1),
        ((1, 2, 9), 5, 0.5, 2),
        ((1, 2, 9), -1, 0.5, 0),
        ((1, 2, 0), 5, 0.5, 0),
    ]
    check(builder, feeds=[inputs(*setting) for setting in settings])


@pytest.mark.parametrize("constants", [[], [ints(3)], [ints(LARGEST), floats(0.3)]], ids=len)
def test_non_max_suppression_with_defaults(rng, constants):
    builder = Builder()
    builder.NonMaxSuppression(*map(builder.input, detections(rng, 1, 2, 20)), *constants)
    check(builder)


def test_no_detections_flow_on(rng):
    builder, (boxes, scores) = Builder(), detections(rng, 1, 2, 20)
    names = builder.input(boxes), builder.input(scores)
    picks = builder.NonMaxSuppression(*names, ints(LARGEST), floats(0.5), floats(0.5))
    chosen = builder.Gather(names[0], builder.Gather(picks, np.int64(2), axis=1), axis=1)
    check(builder, builder.MatMul(chosen, normal(4, 3)), builder.ReduceSum(chosen), feeds=[[boxes, scores * 0]])


@pytest.mark.parametrize("backend", BOTH)
def test_a_bad_overlap_names_the_node(rng, backend):
    inputs = *detections(rng, 1, 1, 5), ints(1)
    model = compiled(load(at_run_time("NonMaxSuppression", *inputs, floats(0), name="culprit")), backend)
    with pytest.raises(opsmith.Error, match=r"culprit.*from 0 to 1"):
        model(*inputs, floats(1.5))
    assert model(*inputs, floats(0.5)).tolist() == [[0, 0, inputs[1].argmax()]]
