"""Reshaping, slicing, padding, and tensors made from nothing."""

import numpy as np
import pytest
from onnx import numpy_helper

import opsmith
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, kinds, load, normal, single

X = normal(2, 3, 4, 5)
FREE = ("n", 3, "h", "w")
OTHER_SIZES = [[normal(1, 3, 7, 3)], [normal(3, 3, 6, 8)]]
LARGEST = 2**63 - 1

fixed_and_free = pytest.mark.parametrize("shape", [None, FREE], ids=["fixed", "free"])


def check_sizes(kind, *constants, shape, **attributes):
    return check(single(kind, X, *constants, shape=shape, **attributes), feeds=OTHER_SIZES if shape else ())


@fixed_and_free
@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("Reshape", [ints(0, -1, 0)], {}),
        ("Flatten", [], {"axis": 0}),
        ("Flatten", [], {"axis": -1}),
        ("Flatten", [], {"axis": 4}),
        ("Unsqueeze", [ints(-1, 1)], {}),
        ("Unsqueeze", [], {"opset": 11, "axes": [5, 0]}),
        ("Transpose", [], {}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Expand", [ints(2, 1, 3, 1, 1)], {}),
        ("Tile", [ints(2, 1, 3, 1)], {}),
        ("Shape", [], {"start": 1, "end": -1}),
        ("Size", [], {}),
        ("Slice", [], {"opset": 9, "starts": [1, -2], "ends": [1000, -1], "axes": [2, 3]}),
        ("Slice", [ints(0, 1), ints(LARGEST, 3)], {}),
        ("Slice", [ints(-1, 2), ints(-LARGEST - 1, 0), ints(-1, 2), ints(-2, -1)], {}),
        ("Slice", [ints(LARGEST), ints(-LARGEST), ints(2), ints(-LARGEST)], {}),
        ("Slice", [ints(-6), ints(-100), ints(2), ints(-1)], {}),
        ("Slice", [ints(3), ints(1), ints(3)], {}),
        ("Gather", [np.int64(-1)], {"axis": 1}),
        ("Gather", [np.int64(-1)], {"axis": 2}),
        ("Gather", [ints([2, 0], [-1, 1])], {"axis": -1}),
        ("Split", [ints(1, 2)], {"axis": 1, "outputs": 2}),
        ("Split", [], {"opset": 11, "axis": -3, "split": [2, 1], "outputs": 2}),
        ("Split", [], {"opset": 13, "axis": 1, "outputs": 3}),
        ("Split", [], {"axis": 3, "num_outputs": 2, "outputs": 2}),
        ("Pad", [], {"opset": 7, "pads": [0, 1, 2, 0, 1, 0, 0, 3], "value": 1.5}),
        ("Pad", [ints(0, 0, -1, 2, 0, 0, 3, -2), floats(7)], {}),
        ("Pad", [ints(1, 2, 0, 1), None, ints(-1, 2)], {"mode": "reflect"}),
        ("Pad", [ints(-1, 2), None, ints(2)], {"mode": "edge"}),
        ("Pad", [ints(2, 1), None, ints(3)], {"mode": "wrap"}),
    ],
)
def test_moves_elements_as_onnx_runtime_does(kind, constants, attributes, shape):
    check_sizes(kind, *constants, shape=shape, **attributes)


def test_reshape_keeps_a_zero_if_allowed():
    check(single("Reshape", normal(2, 0), ints(0, 5), allowzero=1))


def test_reshape_takes_an_empty_batch():
    check(single("Reshape", normal(0, 3, 4), ints(0, -1), shape=("n", 3, 4)), expected=[normal(0, 12)])


@pytest.mark.parametrize(("constants", "attributes"), [([], {}), ([ints(-2)], {}), ([], {"opset": 11, "axes": [0]})])
def test_squeeze(constants, attributes):
    check(single("Squeeze", normal(1, 3, 1, 2), *constants, **attributes))


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(
    ("kind", "constant", "attributes"), [("Squeeze", ints(0), {}), ("Split", ints(1, 1), {"outputs": 2})]
)
def test_a_free_size_that_does_not_fit_is_an_error_when_run(kind, constant, attributes, backend):
    model = compiled(load(single(kind, X, constant, shape=FREE, **attributes)), backend)
    with pytest.raises(opsmith.Error, match=kind):
        model(normal(3, 3, 4, 5))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space(mode):
    check(single("DepthToSpace", normal(2, 12, 5, 7), shape=("n", 12, "h", "w"), blocksize=2, mode=mode))


def test_space_to_depth():
    check(single("SpaceToDepth", normal(2, 3, 4, 10), shape=FREE, blocksize=2))


def test_space_to_depth_undoes_depth_to_space_in_the_other_mode_too():
    builder, x = Builder(28), normal(2, 12, 5, 7)
    builder.SpaceToDepth(builder.DepthToSpace(builder.input(x), blocksize=2, mode="CRD"), blocksize=2, mode="CRD")
    check(builder, expected=[x])


def test_one_constant_index_is_a_view():
    assert kinds(load(single("Gather", X, np.int64(1), axis=2))) == ["Slice", "Reshape"]


def test_a_cut_may_reach_into_the_padding_at_the_other_end():
    check(single("Pad", floats(1, 2, 3), ints(-4, 2), floats(9)), expected=[floats(9)])


@pytest.mark.parametrize(
    ("kind", "constants"),
    [
        ("Identity", []),
        ("Dropout", [np.float32(0.5), np.False_]),
        ("Pad", [ints(*[0] * 8)]),
        ("Tile", [ints(1, 1, 1, 1)]),
    ],
)
def test_what_changes_nothing_vanishes(kind, constants):
    assert kinds(check(single(kind, X, *constants))) == []


def test_dropout_mask_keeps_everything():
    check(single("Dropout", X, outputs=2), expected=[X, np.ones(X.shape, bool)])


@pytest.mark.parametrize(
    "attribute",
    [
        {"value": numpy_helper.from_array(X)},
        {"value_float": 1.5},
        {"value_floats": [1.5, 2.0]},
        {"value_int": 3},
        {"value_ints": [3, 4]},
    ],
)
def test_constant(attribute):
    builder = Builder()
    builder.Constant(**attribute)
    check(builder)


@pytest.mark.parametrize("attributes", [{}, {"value": numpy_helper.from_array(ints(7))}])
@pytest.mark.parametrize("shape", [ints(2, 3), ints(), ints(0)])
def test_constant_of_shape(shape, attributes):
    builder = Builder()
    builder.ConstantOfShape(shape, **attributes)
    check(builder)


@pytest.mark.parametrize(
    "bounds", [ints(3, 10, 3), ints(10, 3, -2), ints(3, 1, 1), floats(0, 0.3, 0.1), floats(1, 0, -0.25)]
)
def test_range(bounds):
    builder = Builder()
    builder.Range(*bounds)
    check(builder)
