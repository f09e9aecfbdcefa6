"""Shapes, bounds, pads and axes that arrive when the model runs, and free sizes that broadcast."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, kinds, load, normal
from tests.runtime.third_party import Logged

MOST = 2**63 - 1


def given(kind, *arrays, free=(), **attributes):
    """A model of one node whose inputs all arrive at run time."""
    builder = Builder()
    shapes = [free or None, *[None] * len(arrays)]
    inputs = [
        None if x is None else builder.input(np.asarray(x), shape) for x, shape in zip(arrays, shapes, strict=False)
    ]
    builder.node(kind, *inputs, name="node", **attributes)
    return builder


def check_all(kind, cases, **options):
    check(given(kind, *cases[0], **options), feeds=[[x for x in case if x is not None] for case in cases[1:]])


X = normal(4, 3, 5)


def test_reshape():
    check_all("Reshape", [(X, ints(*shape)) for shape in [(2, 6, 5), (0, -1, 1), (-1, 0, 10), (1, 1, -1)]])


@pytest.mark.seeds(3)
def test_slice(rng):
    def case():
        starts, ends = rng.choice([*range(-7, 7), MOST, -MOST - 1], (2, 2))
        steps = rng.choice([1, 2, -1, -3, MOST, -MOST], 2)
        # ONNX Runtime takes the largest end for "to the start" when going backwards, which the specification does not.
        ends = np.where((steps < 0) & (ends == MOST), 6, ends)
        return X, starts, ends, rng.permutation(3)[:2] - rng.choice([0, 3], 2), steps

    check_all("Slice", [case() for _ in range(40)])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad(mode):
    cases = [(ints(1, 0, 2, 1), ints(0, -1)), (ints(-1, 2, 1, -2), ints(1, 2)), (ints(0, 0, 0, 0), ints(2, 0))]
    check_all("Pad", [(X, pads, np.array(7, np.float32), axes) for pads, axes in cases], mode=mode)


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("kind", ["ReduceSum", "ReduceMean", "ReduceLogSumExp"])
def test_reductions(kind, keepdims):
    check_all(kind, [(X, ints(0, 2)), (X, ints(-1, 1)), (X[:1], ints(1, 0))], keepdims=keepdims, free=("n", 3, 5))


def test_squeeze_and_unsqueeze():
    check_all("Unsqueeze", [(X, ints(0, 4)), (X, ints(-2, 1))])
    check_all("Squeeze", [(normal(1, 3, 1), ints(0)), (normal(1, 3, 1), ints(-1))])


def test_expand_tile_and_constant_of_shape():
    check_all("Expand", [(normal(1, 3), ints(2, 4, 1)), (normal(5, 3), ints(0, 1, 3))], free=("n", 3))
    check_all("Tile", [(X, ints(1, 2, 3)), (X, ints(2, 0, 1))])
    check_all("ConstantOfShape", [[ints(2, 3)], [ints(0, 4)], [ints(300, 400)]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_range(dtype):
    cases = [(0, 10, 3), (10, 0, -3), (5, 5, 1), (5, 1, 2), (-4, 4, 4), (3, 4, -2), (3, 2, 2)]
    check_all("Range", [[np.array(number, dtype) for number in case] for case in cases])


def test_known_entries_of_a_shape_stay_known():
    builder = Builder()
    count = builder.ReduceMax(builder.input(ints(2, 5, 3)))
    builder.Expand(normal(1, 1, 1), builder.Concat(ints(4), count, count, axis=0))
    (y,) = check(builder, feeds=[[ints(0, 1, 0)]]).outputs.values()
    assert y.shape[0] == 4
    assert y.shape[1] == y.shape[2]


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(
    ("kind", "good", "bad", "complaint"),
    [
        ("Reshape", [X, ints(6, 10)], ints(7, 10), "cannot be reshaped"),
        ("Reshape", [X, ints(6, 10)], ints(-2, -30), "a size computed from tensor data is negative: -"),
        ("Reshape", [X, ints(6, 10)], ints(2**32 + 60, 2**32), "too large|cannot be reshaped"),
        ("ConstantOfShape", [ints(2, 3)], ints(2**40, 2**40), "too large|too big|memory"),
        ("ConstantOfShape", [ints(2, 3)], ints(2**23, 2**23), "memory"),
        ("ReduceSum", [X, ints(0, 1)], ints(0, 3), "its axes are not 2 distinct ones among 3"),
        ("Unsqueeze", [X, ints(0, 1)], ints(1, -4), "its axes are not 2 distinct ones among 5"),
        ("Expand", [X, ints(1, 5)], ints(2, 5), "do not broadcast"),
        ("Slice", [X, ints(0), ints(2), ints(0), ints(1)], ints(0), "step cannot be 0"),
        ("Pad", [X, ints(*[0] * 6)], ints(-3, 0, 0, -2, 0, 0), "the pads cut more"),
        ("Range", [np.array(0), np.array(3), np.array(1)], np.array(0), "delta cannot be 0"),
    ],
)
def test_a_bad_setting_names_its_node_and_leaves_the_model_usable(kind, good, bad, complaint, backend):
    model = compiled(load(given(kind, *good)), backend)
    before = model(*good)
    with pytest.raises(opsmith.Error, match=complaint) as caught:
        model(*good[:-1], bad)
    assert "memory" in complaint or f"{kind} 'node'" in str(caught.value)
    np.testing.assert_array_equal(model(*good), before)


def test_a_part_of_a_concatenation_is_not_written_before_the_whole_is_measured():
    builder = Builder()
    x = builder.Exp(builder.input(normal(3, 2)))
    rest = builder.ConstantOfShape(builder.Concat(ints(3), builder.input(ints(4)), axis=0))
    builder.Neg(builder.Concat(x, rest, axis=1))
    check(builder, feeds=[[normal(3, 2), ints(5000)], [normal(3, 2), ints(0)]])


def test_a_free_size_of_one_stretches():
    builder = Builder()
    total = builder.Add(builder.input(normal(2, 3), ("a", "b")), builder.input(normal(2, 3), ("c", "d")))
    builder.Mul(builder.Sub(total, "x0"), floats(1, 2, 3))
    shapes = [((1, 3), (4, 1)), ((4, 1), (1, 1)), ((0, 3), (1, 3)), ((1, 1), (0, 3))]
    check(builder, feeds=[[normal(*a), normal(*b)] for a, b in shapes])


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("names", [("n", "m"), ("n", "n")])
def test_inputs_that_disagree_name_the_node_where_they_meet(names, backend):
    builder = Builder()
    builder.Add(*(builder.Relu(builder.input(normal(3), (name,))) for name in names), name="sum")
    model = compiled(load(builder), backend)
    with pytest.raises(opsmith.Error, match="Add 'sum'"):
        model(normal(3), normal(4))
    assert model(normal(5), normal(5)).shape == (5,)


@pytest.mark.parametrize("backend", BOTH)
def test_squeezing_every_axis_takes_a_free_one_to_be_longer(backend):
    model = compiled(load(given("Squeeze", normal(2, 1), free=("n", 1))), backend)
    assert model(normal(3, 1)).shape == (3,)
    with pytest.raises(opsmith.Error, match="Squeeze 'node': axis 0 has size 1, so it changes the rank"):
        model(normal(1, 1))


@pytest.mark.parametrize("backend", BOTH)
def test_random_numbers_are_new_each_run_unless_seeded(backend):
    builder = Builder()
    x = builder.input(np.zeros(50_000, np.float32), ("n",))
    draws = [builder.RandomNormalLike(x, mean=3.0, scale=2.0) for _ in range(2)]
    seeded = builder.RandomUniformLike(x, low=-1.0, high=3.0, seed=5.0)
    model = compiled(load(builder.model(*draws, seeded)), backend)
    (a, b, uniform), (c, _, again) = (model.run(builder.feed).values() for _ in range(2))
    # Each bound is some seven standard errors.
    assert np.abs(np.corrcoef([a, b, c, uniform]) - np.eye(4)).max() < 0.03
    np.testing.assert_allclose([a.mean(), a.std(), (a < 5).mean()], [3, 2, 0.8413], atol=0.06)
    np.testing.assert_allclose(np.histogram(uniform, 4, (-1, 3))[0], 12_500, atol=700)
    np.testing.assert_array_equal(uniform, again)


def test_draws_follow_their_probabilities():
    chances = np.array([[0.1, 0.6, 0.3]], np.float32)
    draws = compiled(load(given("Multinomial", chances, sample_size=40_000, seed=1.0)), "cpu")(np.log(chances))
    np.testing.assert_allclose(np.bincount(draws[0]) / draws.size, chances[0], atol=0.01)
    chances = np.repeat(chances, 40_000, 0)
    np.testing.assert_allclose(
        compiled(load(given("Bernoulli", chances, seed=1.0)), "cpu")(chances).mean(0), chances[0], atol=0.01
    )


def test_another_backend_sees_a_run_time_size_as_a_free_dimension():
    builder = Builder()
    builder.Exp(builder.Neg(builder.Reshape(builder.Neg(builder.input(X)), builder.input(ints(6, 10)))))
    model = opsmith.compile(load(builder), backends=[other := Logged("Neg"), "cpu"])
    for shape in (6, 10), (6, 10), (-1, 4):
        np.testing.assert_allclose(model(X, ints(*shape)), np.exp(X).reshape(shape), rtol=1e-6)
    assert other.log.count("resize") == 3  # once for the first Neg, and for the second once for each shape
    with pytest.raises(opsmith.Error, match=r"Reshape .* cannot be reshaped"):
        model(X, ints(7, 10))


@pytest.mark.parametrize("backend", BOTH)
def test_a_size_may_depend_on_the_one_before_it_for_any_number_of_nodes(backend):
    builder = Builder()
    x = builder.input(normal(2000), ("n",))
    for _ in range(1100):
        x = builder.Slice(x, ints(0), ints(-1))
    np.testing.assert_array_equal(compiled(load(builder), backend)(normal(2000)), normal(2000)[:900])


@pytest.mark.parametrize("backend", BOTH)
def test_what_a_translation_itself_requires_of_a_free_size_is_checked(backend):
    builder = Builder()
    builder.Pad(builder.input(normal(9), ("n",)), ints(-3, -3), name="crop")
    with pytest.raises(opsmith.Error, match="Pad 'crop': the pads cut more from axis 0 than it has"):
        compiled(load(builder), backend)(normal(5))


@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_bound_computed_from_sizes_may_count_from_either_end(step):
    builder = Builder()
    x = builder.input(normal(3), ("n",))
    bounds = [builder.Sub(ints(4), builder.Shape(x)), builder.Sub(builder.Shape(x), ints(5))]
    builder.Slice(x, *bounds[:: 1 if step > 0 else -1], ints(0), ints(step))
    builder.Concat(builder.nodes[-1].output[0], builder.Slice(x, ints(0), bounds[1]), axis=0)
    check(builder, feeds=[[normal(n)] for n in range(1, 13)])


def test_a_slice_of_one_element_broadcasts():
    builder = Builder()
    x = builder.input(normal(2, 5), ("b", "n"))
    first, last = builder.Slice(x, ints(0), ints(1), ints(1)), builder.Slice(x, ints(-1), ints(MOST), ints(0))
    builder.Add(builder.Mul(builder.Sub(first, x), last), builder.Expand(first, builder.Shape(x)))
    check(builder, feeds=[[normal(1, 1)], [normal(3, 1)], [normal(4, 40)]])


def test_sizes_that_are_meant_to_be_equal_do_not_stretch():
    builder = Builder()
    x = builder.input(normal(1, 2, 8), (1, 2, "w"))
    builder.Add(x, builder.Resize(builder.MaxPool(x, kernel_shape=[2], strides=[2]), None, floats(1, 1, 2)))
    assert "Stretch" not in kinds(check(builder))


def test_an_operand_broadcasts_in_operators_that_are_composed():
    builder = Builder(23)
    q = builder.input(normal(2, 2, 3, 4), ("b", 2, "n", 4))
    builder.Attention(q, q, q, builder.input(normal(1, 2, 3, 3), ("c", "h", "i", "j")))
    gemm = builder.Gemm(builder.input(normal(3, 4), ("m", 4)), normal(4, 5), builder.input(normal(1, 5), ("r", "s")))
    check(builder, "attention0", gemm, feeds=[[normal(2, 2, 3, 4), normal(2, 1, 3, 3), normal(3, 4), normal(3, 1)]])


def test_a_bound_or_pad_computed_from_sizes_may_be_zero_or_negative():
    builder = Builder()
    x, count = builder.input(normal(9), ("n",)), builder.Shape(builder.input(normal(2), ("k",)))
    last = builder.Slice(x, builder.Neg(count), ints(MOST))
    padded = builder.Pad(x, builder.Concat(builder.Sub(count, ints(3)), ints(0), axis=0))
    check(builder, last, padded, feeds=[[normal(9), normal(k)] for k in (0, 3, 12)])


def test_an_empty_part_of_a_concatenation_may_have_any_shape():
    check(given("Concat", normal(0, 0), normal(2, 3), axis=0), expected=[normal(2, 3)])


def test_an_empty_result_takes_no_time():
    builder = Builder()
    builder.Softmax(builder.ConstantOfShape(builder.input(ints(2, 3))))
    assert compiled(load(builder), "cpu")(ints(2**50, 0)).shape == (2**50, 0)


@pytest.mark.parametrize("backend", BOTH)
def test_a_node_that_is_read_only_for_its_shape_is_still_checked(backend):
    builder = Builder()
    builder.Shape(builder.Add(*(builder.input(normal(3), (name,)) for name in "nm"), name="sum"))
    with pytest.raises(opsmith.Error, match="Add 'sum'"):
        compiled(load(builder), backend)(normal(3), normal(4))


@pytest.mark.parametrize("backend", BOTH)
def test_training_mode_is_refused_even_if_only_the_mask_is_read(backend):
    builder = given("Dropout", X, np.float32(0.5), np.True_, outputs=2)
    with pytest.raises(opsmith.Error, match="training mode is not supported"):
        compiled(load(builder.model("dropout0_1")), backend).run(builder.feed)
