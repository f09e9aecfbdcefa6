import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith.ir.graph import Origin, constant, originating
from opsmith.ops.conv import Conv
from opsmith.ops.functions import Sqrt
from opsmith.ops.matmul import MatMul
from opsmith.ops.views import Reshape
from tests.support import assert_close, graph_of, normal

TABLE = opsmith.TensorType("float32", ["batch", 3])


@pytest.fixture(params=["cpu", "ref"])
def compile(request):
    return lambda function, *types: opsmith.compile(graph_of(function, *types), backends=[request.param])


def test_run_and_call(rng, compile):
    model, a, b = compile(lambda a, b: (a - b, a), TABLE, TABLE), normal(rng, 2, 3), normal(rng, 2, 3)
    outputs = model.run({"x1": b, "x0": a})
    assert list(outputs) == ["y0", "y1"]
    np.testing.assert_array_equal(outputs["y0"], a - b)
    assert isinstance(model(a, b), tuple)
    np.testing.assert_array_equal(compile(lambda a: -a, TABLE)(a), -a)
    assert dict(model.inputs) == {"x0": TABLE, "x1": TABLE}


def test_results_belong_to_the_caller(rng, compile):
    model = compile(lambda x: (x + 1, x, Reshape(shape=(-1,))(x), constant(np.ones(2, np.float32))), TABLE)
    x = normal(rng, 2, 3)
    kept, first = x.copy(), model(x)
    second = model(x * 5)
    for array in second:
        array[...] = 7
    np.testing.assert_array_equal(first[0], kept + 1)
    np.testing.assert_array_equal(model(x)[3], [1, 1])
    assert not any(np.shares_memory(array, x) for array in first)
    np.testing.assert_array_equal(x, kept)


def awkward_forms(x):
    read_only = x.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    return [
        read_only,
        unaligned,
        strided,
        np.asfortranarray(x),
        x[::-1].copy()[::-1],
        x.astype(">f4"),
        x.astype(float),
        x.tolist(),
    ]


def test_any_form_of_array_works(rng, compile):
    model, x = compile(lambda x: x * 2, TABLE), normal(rng, 40, 3)
    for form in awkward_forms(x):
        y = model(form)
        assert y.dtype == np.float32
        np.testing.assert_array_equal(y, x * 2)


def test_any_type_passes_through(compile):
    half, wide = np.array([1.5, -2], np.float16), np.array([0.1, 1e300])
    outputs = compile(lambda x: (constant(half), x), wide)(wide)
    assert [(y.dtype, y.tolist()) for y in outputs] == [(half.dtype, half.tolist()), (wide.dtype, wide.tolist())]


def test_scalars(compile):
    y = compile(lambda x: x + 1, opsmith.TensorType("int64", []))(41)
    assert (y.shape, y.dtype, y.item()) == ((), np.int64, 42)


GOOD = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x0": GOOD, "image": GOOD}, r"'x1' is missing, and there is no input 'image'; the inputs are 'x0': float32"),
        ({"x0": GOOD, "x1": GOOD.T}, r"'x1' must have shape \[batch, 3\], batch being 2, but has \[3, 2\]"),
        ({"x0": GOOD, "x1": GOOD[:1]}, r"'x1' must have shape \[batch, 3\], batch being 2, but has \[1, 3\]"),
        ({"x0": GOOD[0], "x1": GOOD}, r"'x0' must have shape \[batch, 3\], but has \[3\]"),
        ({"x0": GOOD, "x1": GOOD.astype(np.uint8)}, r"'x1' must be float32\[batch, 3\], but is uint8\[2, 3\]"),
        ({"x0": GOOD, "x1": "cat.jpg"}, "but is str"),
        ({"x0": GOOD, "x1": None}, "but is NoneType"),
        ({"x0": GOOD, "x1": [[1], [2, 3]]}, "is not an array"),
        ([GOOD, GOOD], "expected a dict of arrays by name"),
    ],
)
def test_wrong_inputs_say_what_was_expected_and_what_came(compile, inputs, message):
    model = compile(lambda a, b: a + b + 1, TABLE, TABLE)
    with pytest.raises(opsmith.Error, match=message):
        model.run(inputs)
    assert model(GOOD, GOOD).tolist() == [[1] * 3] * 2


def test_a_repeated_run_is_checked_like_the_first(rng, compile):
    model, x = compile(lambda a: -a, TABLE), normal(rng, 3, 3)
    for given in x, x + 1, x.T, x.astype(np.float64), x.astype(">f4"), x.tolist(), x[:2], x[:2], x:
        np.testing.assert_array_equal(model.run({"x0": given})["y0"], -np.float32(given))
    for inputs in {"x0": x, "other": x}, {"other": x}, {"x0": x.view(np.int32)}, {"x0": x.reshape(1, 9)}:
        with pytest.raises(opsmith.Error, match="input"):
            model.run(inputs)
    model.close()
    with pytest.raises(opsmith.Error, match="closed"):
        model.run({"x0": x})


def test_wrong_count_of_inputs(compile):
    with pytest.raises(opsmith.Error, match=r"expected 1 input \('x0': float32\[batch, 3\]\), but got 2"):
        compile(lambda x: x, TABLE)(GOOD, GOOD)


def test_free_sizes_that_a_node_cannot_take_name_the_node(rng, compile):
    def network(x):
        with originating(Origin("stem", "Conv")):
            return Conv()(x, np.ones((1, 5, 1), np.float32))

    model = compile(network, opsmith.TensorType("float32", [1, "length", 1]))
    with pytest.raises(opsmith.Error, match=r"Conv 'stem': a window that covers 5 cells does not fit.*length = 4"):
        model(normal(rng, 1, 4, 1))
    assert model(np.ones((1, 6, 1), np.float32)).ravel().tolist() == [5, 5]


def test_many_threads_call_one_model(rng):
    weight = normal(rng, 200, 200)
    graph = graph_of(lambda x: MatMul()(MatMul()(x, weight), weight), opsmith.TensorType("float32", ["n", 200]))
    model = opsmith.compile(graph, backends=["cpu"], threads=3)
    batches = [normal(rng, rows, 200) for rows in rng.integers(1, 200, 200)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(batches, pool.map(model, batches), strict=True):
            assert_close(y, x @ weight @ weight)


def test_a_model_keeps_no_copy_of_the_graphs_weights(rng):
    weight = normal(rng, 64, 64).copy()
    graph = graph_of(lambda x: MatMul()(x, weight), weight)
    model, expected, alive = opsmith.compile(graph, backends=["cpu"]), weight.copy(), weakref.ref(weight)
    graph = weight = None
    gc.collect()
    assert alive() is None
    np.testing.assert_array_equal(model(np.eye(64, dtype=np.float32)), expected)


class SlowSqrt(Sqrt, register=False):
    def reference(self, x):
        return np.sqrt(x)


def through_numpy(x):
    y = x + 1
    with originating(Origin("root", "Sqrt")):
        z = SlowSqrt()(y)
    return z * y, y, x, y


def test_a_fallback_is_announced_and_right():
    with pytest.warns(opsmith.FallbackWarning, match=r"Sqrt 'root' \(cpu: it has no kernel for SlowSqrt"):
        model = opsmith.compile(graph_of(through_numpy, TABLE))
    outputs = model(np.array([[0, 3, 8]], np.float32))
    assert [y.tolist() for y in outputs] == [[[1, 8, 27]], [[1, 4, 9]], [[0, 3, 8]], [[1, 4, 9]]]


def test_cpu_alone_means_native_code_or_an_error():
    with pytest.raises(opsmith.Error, match=r"no backend can run these nodes:\n  Sqrt 'root' \(cpu: it has no kernel"):
        opsmith.compile(graph_of(through_numpy, TABLE), backends=["cpu"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["gpu"]}, "there is no backend 'gpu'; the backends are cpu, ref"),
        ({"backends": "cpu"}, "must be a list"),
        ({"backends": []}, "must be a list"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"threads": 1.5}, "threads must be a whole number"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(opsmith.Error, match=message):
        opsmith.compile(graph_of(lambda x: x, TABLE), **options)
