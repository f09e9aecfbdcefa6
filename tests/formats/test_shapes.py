"""Shape arithmetic, spelt as exporters spell it, folds into dimensions."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from opsmith.formats.meanings.ratios import Ratio
from tests.formats.models import Builder, check, floats, ints, kinds, load, normal

OTHER_SIZES = [[normal(1, 3, 7, 4)], [normal(3, 3, 2, 9)]]


class Image(Builder):
    """A model whose input `x` has a free batch, height and width."""

    def __init__(self, opset=21):
        super().__init__(opset)
        self.x = self.input(normal(2, 3, 5, 6), ("n", 3, "h", "w"))

    def size(self, axis):
        return self.Gather(self.Shape(self.x), ints(axis))

    def real(self, value):
        return self.Cast(value, to=TensorProto.FLOAT)

    def whole(self, value):
        return self.Cast(value, to=TensorProto.INT64)

    def folds_to(self, *expected):
        graph = check(self, feeds=OTHER_SIZES)
        assert kinds(graph) == list(expected)
        return str(next(iter(graph.outputs.values())).type)


def test_reshape_target():
    b = Image()
    batch = b.Unsqueeze(b.Gather(b.Shape(b.x), np.int64(0)), ints(0))
    b.Reshape(b.x, b.Concat(batch, ints(-1), b.Mul(b.size(2), b.size(3)), axis=0))
    assert b.folds_to("Reshape") == "float32[n, 3, h*w]"


def test_product_and_quotient_in_int32():
    b = Image()
    count = b.ReduceProd(b.Cast(b.Shape(b.x), to=TensorProto.INT32))
    b.Reshape(b.x, b.Concat(b.whole(b.Div(count, np.int32(3))), ints(3), axis=0))
    assert b.folds_to("Reshape") == "float32[h*n*w, 3]"


def test_expand_with_minus_one_for_keep():
    b = Image()
    target = b.Concat(b.size(0), ints(-1), axis=0)
    ones = b.ConstantOfShape(b.Shape(target), value=numpy_helper.from_array(ints(1)))
    b.Expand(normal(1, 4), b.Where(b.Equal(target, b.Mul(ones, ints(-1))), ones, target))
    assert b.folds_to("Expand") == "float32[n, 4]"


def test_slice_bounds():
    b = Image()
    b.Slice(b.x, b.Div(b.size(2), ints(2)), b.Sub(b.size(2), ints(1)), ints(2))
    b.folds_to("Slice")


def test_pads_reordered_as_pytorch_does():
    b = Image()
    pairs = b.Reshape(b.Concat(ints(0), b.size(0), b.Neg(b.size(0)), ints(1, 0, 0, 0, 0), axis=0), ints(-1, 2))
    flipped = b.Slice(pairs, ints(-1), ints(-100), ints(0), ints(-1))
    b.Pad(b.x, b.Reshape(b.Transpose(flipped), ints(-1)))
    assert kinds(check(b, feeds=[[normal(1, 3, 7, 4)]])) == ["Slice", "Pad"]


@pytest.mark.parametrize(("rounding", "scale"), [("Floor", 2), ("Floor", 1.5), ("Ceil", 0.6)])
def test_sizes_scaled_in_floating_point(rounding, scale):
    b = Image()
    space = b.node(rounding, b.Mul(b.real(b.Shape(b.x, start=2)), floats(scale)))
    b.Resize(b.x, None, None, b.Concat(b.Shape(b.x, end=2), b.whole(space), axis=0), mode="linear")
    b.folds_to("Resize")


def test_scales_that_stand_for_sizes():
    b = Image(9)
    space = b.real(b.Slice(b.Shape(b.x), starts=[2], ends=[4]))
    b.Upsample(b.x, b.Concat(floats(1, 1), b.Div(floats(14, 18), space), axis=0), mode="linear")
    assert b.folds_to("Resize") == "float32[n, 3, 14, 18]"


def test_tile_and_fill():
    b = Image()
    b.Tile(b.ConstantOfShape(b.size(2)), b.size(0))
    assert b.folds_to("Expand", "Reshape", "Expand", "Reshape") == "float32[h*n]"


@pytest.mark.parametrize("step", [1, 2, -1])
def test_range(step):
    b = Image()
    bounds = [np.int64(3), b.Squeeze(b.size(2))][:: 1 if step > 0 else -1]
    b.Range(*bounds, np.int64(step))
    assert "Arange" in kinds(check(b, feeds=OTHER_SIZES))


@pytest.mark.parametrize(
    "kind", ["Div", "Max", "Min", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Sub"]
)
def test_sizes_of_either_sign_are_exact(kind):
    b = Image()
    b.whole(b.node(kind, b.Sub(b.size(2), ints(7, 3, 0)), ints(2, -2, 5)))
    b.folds_to("Sizes")


def test_logic_on_sizes():
    b = Image()
    tall, single = b.Greater(b.size(2), b.size(3)), b.Not(b.Cast(b.Sub(b.size(0), ints(2)), to=TensorProto.BOOL))
    b.Where(b.Concat(b.And(tall, single), b.Or(tall, single), axis=0), b.Abs(b.Sub(b.size(3), ints(6))), ints(-1))
    b.folds_to("Sizes")


def test_what_cannot_fold_runs():
    b = Image()
    b.Div(b.x, b.Sqrt(b.real(b.size(3))))
    b.folds_to("Sizes", "Cast", "Sqrt", "Div")


def test_a_narrow_integer_still_wraps():
    b = Image()
    b.whole(b.Cast(b.Mul(b.size(3), ints(50)), to=TensorProto.UINT8))
    b.folds_to("Sizes", "Cast", "Cast")


def test_fixed_sizes_among_free_ones_are_constants():
    b = Image()
    b.Sqrt(b.Gather(b.real(b.Shape(b.x)), ints(1)))
    b.folds_to()


def test_fixing_the_input_folds_everything():
    b = Image()
    b.Mul(b.size(0), b.size(3))
    (output,) = load(b, inputs={b.x: (2, 3, 5, 6)}).outputs.values()
    assert output.data.tolist() == [12]


@pytest.mark.parametrize(("number", "ratio"), [(0.7, Ratio(7, 10)), (1 / 3, Ratio(1, 3)), (-2.5, Ratio(-5, 2))])
def test_a_float_stands_for_a_simple_fraction(number, ratio):
    assert Ratio.of(np.float32(number)) == ratio
