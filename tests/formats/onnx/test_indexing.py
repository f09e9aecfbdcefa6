"""Gathering, scattering, and what depends on an element's position."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, kinds, load, normal, single
from tests.formats.onnx.run_time import at_run_time

X = normal(3, 4, 70)


@pytest.mark.seeds(8)
def test_elements_are_gathered_and_scattered(rng, seed):
    shape = rng.choice([2, 3, 19], rng.integers(1, 4))
    x, axis = normal(*shape), int(rng.integers(-len(shape), len(shape)))
    sizes = rng.integers(1, shape + 1)
    sizes[axis] = 5
    indices = rng.integers(-shape[axis], shape[axis], sizes).astype(rng.choice(["int32", "int64"]))
    options = {"axis": axis, "free": bool(seed % 2)}
    check(at_run_time("GatherElements", x, indices, **options))
    reduction = ["none", "add", "mul", "max", "min"][seed % 5]
    check(at_run_time("ScatterElements", x, indices, normal(*sizes, seed=1), reduction=reduction, **options))


@pytest.mark.parametrize(
    ("indices", "is_view"), [([[1, 4], [7, 10]], True), ([-2, -1], True), ([1, 2, 4], False), ([3, 3], False)]
)
def test_evenly_spaced_constants_make_a_view(indices, is_view):
    assert ("Gather" not in kinds(check(single("Gather", X, np.array(indices), axis=-1)))) == is_view


def test_an_expanded_index_moves_whole_rows():
    builder = Builder()
    x, indices = (
        builder.input(X),
        builder.Expand(builder.input(ints(3, -1, 0, 3, 1, 1).reshape(3, 2, 1)), ints(3, 2, 70)),
    )
    rows = builder.GatherElements(x, indices, axis=1)
    check(builder, rows, builder.ScatterElements(x, indices, rows, axis=1, reduction="add"))


def test_the_old_name_of_scatter_elements():
    check(at_run_time("Scatter", X[0], ints(1, 3).reshape(1, 2), normal(1, 2), opset=9))


@pytest.mark.parametrize("length", [1, 2, 3])
def test_rows_of_indices(rng, length):
    indices = rng.integers(-3, 3, (2, 5, length))
    updates = normal(2, 5, *X.shape[length:])
    check(at_run_time("GatherND", X, indices))
    check(at_run_time("ScatterND", X, indices, updates))
    check(at_run_time("ScatterND", X, indices, updates, reduction="add"))
    if length < 3:
        check(at_run_time("GatherND", X, rng.integers(-4, 4, (3, 2, length)), batch_dims=1))


def test_rows_of_no_indices_name_the_whole_tensor():
    indices, updates = np.zeros((2, 0), np.int64), normal(2, 5)
    check(at_run_time("GatherND", updates[0], indices), expected=[updates[[0, 0]]])
    check(at_run_time("ScatterND", updates[0], indices, updates, reduction="add"), expected=[updates[[0, 0, 1]].sum(0)])


@pytest.mark.parametrize("box", [np.s_[1:2], np.s_[:, 1:3], np.s_[1:, :, 5:9], np.s_[:, :]], ids=str)
def test_assigning_to_a_slice_needs_no_indices(box):
    rank = len(np.index_exp[box])
    indices = np.moveaxis(np.indices(X.shape[:rank]), 0, -1)[box]
    builder = Builder()
    builder.ScatterND(builder.input(X), indices, builder.Neg(builder.input(normal(*X[box].shape))))
    assert "ScatterND" not in kinds(check(builder))


@pytest.mark.parametrize("rows", [(2, 1), (0, 2), (0, 2, 1, 3), (0, 0, 2)], ids=str)
def test_constant_indices_that_are_no_slice(rows):
    check(single("ScatterND", X[0], ints(*rows)[:, None], normal(len(rows), 70)))


@pytest.mark.parametrize("kind", ["ScatterND", "ScatterElements"])
def test_a_mean_counts_the_original_once_and_rounds_down(kind):
    indices = ints(0, 0, 2).reshape((3, 1) if kind == "ScatterND" else 3)
    big = 2**63 - 1
    for x, updates, mean in [
        (floats(1, 2, 3), floats(2, 6, 4), floats(3, 2, 3.5)),
        (ints(big, -5, -3), ints(big, big - 1, 0), ints(big - 1, -5, -2)),
        (np.uint8([255, 1, 2]), np.uint8([255, 255, 5]), np.uint8([255, 1, 3])),
    ]:
        check(at_run_time(kind, x, indices, updates, reduction="mean", opset=29), expected=[mean])


def test_halves_are_summed_in_float32():
    builder = at_run_time("ScatterElements", np.float16([2048]), ints(0, 0), np.float16([1, 1]), reduction="add")
    check(builder, expected=[np.float16([2050])])


@pytest.mark.parametrize("kind", ["ScatterND", "ScatterElements"])
def test_repeated_indices_do_not_depend_on_threads(rng, kind):
    x, updates = normal(4, 3000), normal(200, 3000)
    indices = rng.integers(0, 4, (200, 1) if kind == "ScatterND" else updates.shape)
    builder = at_run_time(kind, x, indices, updates, reduction="add")
    expected = x.copy()
    np.add.at(expected, (indices, np.arange(3000)), updates)
    for threads in 1, 3:
        model = opsmith.compile(load(builder), backends=["cpu"], threads=threads)
        np.testing.assert_array_equal(model(x, indices, updates), expected)


@pytest.mark.parametrize(("mode", "starts"), [("linear", None), ("linear", (2, 0, 1)), ("circular", (3, 9, 0))])
def test_tensor_scatter(mode, starts):
    update, expected = normal(3, 2, 70), X.copy()
    for sample, start in enumerate(starts or (0, 0, 0)):
        expected[sample, [start % 4, (start + 1) % 4]] = update[sample]
    inputs = [X, update, *([ints(*starts)] if starts else [])]
    check(at_run_time("TensorScatter", *inputs, mode=mode, opset=24, free=mode == "circular"), expected=[expected])


@pytest.mark.parametrize(("axis", "exclusive", "reverse"), [(0, 0, 0), (1, 1, 0), (-1, 0, 1), (-2, 1, 1)])
def test_cumulative_sums(axis, exclusive, reverse):
    builder = single("CumSum", X, np.int32(axis), shape=("a", "b", "c"), exclusive=exclusive, reverse=reverse)
    check(builder, feeds=[[normal(1, 2, 3)], [normal(2, 0, 3)]])


def test_an_axis_given_at_run_time():
    builder = at_run_time("CumSum", X, np.array(0), free=True, name="culprit")
    graph = check(builder, feeds=[[X, np.array(-2)], [normal(2, 0, 3), np.array(2)]])
    for backend in BOTH:
        with pytest.raises(opsmith.Error, match=r"culprit.*out of range"):
            compiled(graph, backend)(X, np.array(3))


def test_a_cumulative_product():
    builder = single("CumProd", ints(2, 3, 4), np.int64(0), exclusive=1, reverse=1, opset=26)
    check(builder, expected=[ints(12, 4, 1)])


@pytest.mark.parametrize("upper", [0, 1])
def test_triangles(upper):
    check(single("Trilu", np.full((4, 5), np.nan, np.float32), upper=upper))
    others = [[normal(2, 5, 3), np.array(k)] for k in (-2, 0, 99)]
    check(at_run_time("Trilu", X, np.array(1), upper=upper, free=True), feeds=others)


def test_eye_like():
    check(single("EyeLike", X[0], shape=("m", "n"), k=-1, dtype=7), feeds=[[normal(5, 2)]])
    check(single("EyeLike", X[0]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis):
    indices = ints(0, 4, -1, 5, -6, 2).reshape(2, 3)
    check(single("OneHot", indices, np.int64(5), floats(-1, 3), axis=axis, shape=("m", "n")))
    check(single("OneHot", indices.astype(np.float32), floats(5.5), floats(0, 1), axis=axis))
    check(
        at_run_time("OneHot", indices, floats(3), floats(0, 1), axis=axis), feeds=[[indices, floats(7), floats(2, 1)]]
    )


def test_one_hot_had_no_negative_indices():
    check(single("OneHot", ints(-1, 1), np.int64(2), ints(0, 1), opset=9), expected=[ints(0, 0, 0, 1).reshape(2, 2)])


@pytest.mark.parametrize("attributes", [{"opset": 11}, {"opset": 11, "axis": -1}, {}, {"axis": 1}], ids=str)
def test_hardmax_marks_the_first_of_equals(attributes):
    check(single("Hardmax", X.round(), shape=("n", 4, 70), **attributes))


def test_reverse_sequence():
    check(at_run_time("ReverseSequence", X, ints(3, 1, 0, 2), free=True))
    check(at_run_time("ReverseSequence", X, ints(4, 1, 3), time_axis=1, batch_axis=0))


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(
    ("kind", "shape", "others", "wrong", "attributes"),
    [
        ("Gather", (2,), [], (3, -4), {}),
        ("GatherElements", (1, 1, 2), [], (3, -4), {}),
        ("GatherND", (2,), [], (4, -5), {}),
        ("ScatterElements", (1, 1, 2), [normal(1, 1, 2)], (3, -4), {}),
        ("ScatterND", (2,), [normal(70)], (4, -5), {}),
        ("ReverseSequence", (4,), [], (4, -1), {}),
        ("TensorScatter", (3,), [normal(3, 2, 70)], (3, -1), {"opset": 24}),
    ],
)
def test_an_index_out_of_range_names_the_node(kind, shape, others, wrong, attributes, backend):
    def inputs(last):
        indices = np.ones(shape, np.int64)
        indices.flat[-1] = last
        return [X, *others, indices] if kind == "TensorScatter" else [X, indices, *others]

    model = compiled(load(at_run_time(kind, *inputs(1), name="culprit", **attributes)), backend)
    before = model(*inputs(1))
    for index in *wrong, 2**63 - 1, -(2**63):
        with pytest.raises(opsmith.Error, match=r"culprit.*out of range"):
            model(*inputs(index))
    np.testing.assert_array_equal(model(*inputs(1)), before)


@pytest.mark.parametrize(
    ("builder", "complaint"),
    [
        (single("GatherElements", X, np.zeros((1, 5, 1), np.int64)), "must fit inside"),
        (single("GatherND", X, ints(0, 0, 0, 0)), "at most 3 numbers"),
        (single("GatherND", X, ints(0, 0).reshape(2, 1), batch_dims=1), "agree on the batch axes"),
        (single("ScatterND", X, ints(3), normal(4, 70)), "out of range: 3"),
        (single("ScatterND", X, ints(0), normal(4, 7)), "updates must have shape"),
        (single("ScatterND", X, ints(0), X[0], reduction="median"), "reduction='median'"),
        (single("TensorScatter", X, X, axis=0, opset=24), "along axis 0"),
        (single("ReverseSequence", X, ints(1, 1, 1), batch_axis=0), "must be 0 and 1"),
        (single("OneHot", ints(1), np.int64(-1), floats(0, 1)), "depth cannot be negative"),
        (single("CumSum", X, np.int64(3)), "axis 3 is out of range"),
    ],
)
def test_bad_nodes_are_refused(builder, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(builder)
