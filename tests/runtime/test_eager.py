import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith import lang, ops
from opsmith.backends import tuned
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.cpu.program import NativeRunner
from opsmith.runtime import eager
from tests.support import assert_close, integers, normal

pytestmark = pytest.mark.filterwarnings("error::opsmith.FallbackWarning")


@pytest.fixture
def compilations(monkeypatch):
    graphs, prepare = [], CpuBackend.prepare
    eager._compiled.cache_clear()
    monkeypatch.setattr(CpuBackend, "prepare", lambda *args: graphs.append(args[1]) or prepare(*args))
    return graphs


@pytest.fixture
def native_arrays(monkeypatch):
    """The inputs and outputs that the last native run was given."""
    seen, run_into = [], NativeRunner.run_into

    def spy(self, inputs, outputs):
        seen[:] = [*inputs, *outputs]
        return run_into(self, inputs, outputs)

    monkeypatch.setattr(NativeRunner, "run_into", spy)
    return seen


def test_a_new_shape_compiles_nothing(rng, compilations):
    for rows, depth, columns in [(1, 1, 1), (3, 5, 7), (0, 4, 4), *(integers(rng, 1, 150, 3) for _ in range(20))]:
        x, weight, matrix = normal(rng, rows, depth), normal(rng, depth), normal(rng, depth, columns)
        assert_close(ops.rms_norm(x, weight), x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * weight)
        assert_close(ops.matmul(x, matrix), x @ matrix)
        assert_close(ops.add(x, weight), x + weight)
        assert_close(ops.softmax(x, axis=-1), np.exp(x) / np.exp(x).sum(-1, keepdims=True))
        assert_close(ops.reshape(x, (depth, rows)), x.reshape(depth, rows))
    assert len(compilations) == 4


def test_each_way_of_broadcasting_compiles_once(rng, compilations):
    for size in (3, 20, 41):
        for a, b in [(size, size), (size, size)], [(size, 1), (1, size)], [(1, size), (size, size)]:
            a, b = normal(rng, *a), normal(rng, *b)
            assert_close(ops.sub(a, b), a - b)
    assert len(compilations) == 3


def test_convolution_compiles_once_for_a_weights_shape(rng, compilations):
    for size in (5, 9, 30):
        x, weight = normal(rng, 2, size, 4), normal(rng, 6, 3, 4)
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)
        assert_close(ops.conv(x, weight), np.einsum("nxct,otc->nxo", windows, weight))
    assert len(compilations) == 1


def test_a_kernel_that_needs_constant_sizes_gets_them():
    class Unrolled(opsmith.Operator, register=False):
        def infer(self, x):
            return x

        def reference(self, x):
            return x[::-1]

        def kernel(self, y, x):
            for _ in lang.grid():
                for i in range(x.shape[0]):
                    y[i] = x[x.shape[0] - 1 - i]

    assert [Unrolled()(np.arange(size, dtype=np.float32)).tolist() for size in (2, 3)] == [[1, 0], [2, 1, 0]]


def test_a_tuned_kernel_that_arrives_later_is_used():
    class Marked(opsmith.Elementwise, register=False):
        def reference(self, x):
            return x

        def formula(self, x):
            return x

    assert Marked()(1.0) == 1
    opsmith.tuned("cpu", Marked)(lambda op, y, x: lang.apply(lambda value: value + 1, y, x))
    try:
        assert Marked()(1.0) == 2
    finally:
        del tuned.registered["cpu", Marked]


def test_ways_to_call(rng):
    x = normal(rng, 3, 4)
    for y in ops.mean(x, -1, True), ops.mean(x, axes=[1], keepdims=True), ops.mean(x=x, axes=(-1,), keepdims=True):
        assert_close(y, x.mean(-1, keepdims=True))
    assert_close(ops.sub(2, x), 2 - x)
    assert_close(ops.concat(x, x, x, axis=0), np.tile(x, (3, 1)))
    assert_close(ops.relu([[-1.0, 2.0]]), np.array([[0, 2]], np.float32))
    assert_close(ops.add(np.float32(1), 2), np.array(3, np.float32))
    assert_close(ops.neg(x.astype(">f4")), -x)
    assert_close(ops.neg(x[::-1, ::2]), -x[::-1, ::2])
    assert_close(ops.arange(3), np.arange(3))
    assert not np.shares_memory(ops.transpose(x, (0, 1)), x)


def test_names_and_signatures_can_be_discovered():
    assert {"conv", "matmul", "rms_norm", "softmax"} <= set(dir(ops))
    assert str(inspect.signature(ops.mean)) == "(x, axes=None, keepdims=False, *, out=None)"
    assert "mean" in ops.mean.__doc__
    with pytest.raises(AttributeError, match="did you mean 'softmax'"):
        ops.sofmax  # noqa: B018


def test_arrays_are_not_copied(rng, native_arrays):
    x, out = normal(rng, 5, 6, 7).transpose(2, 0, 1), np.empty((7, 5, 6), np.float32)
    assert ops.relu(x, out=out) is out
    assert [np.shares_memory(a, b) for a, b in zip(native_arrays, (x, out), strict=True)] == [True, True]
    assert_close(out, np.maximum(x, 0))


def test_pytorch_tensors_are_not_copied(native_arrays):
    torch = pytest.importorskip("torch")
    x, weight, out = torch.randn(9, 4).T, torch.nn.Parameter(torch.randn(9)), torch.empty(4, 9)
    assert ops.rms_norm(x, weight, out=out) is out
    assert [array.ctypes.data for array in native_arrays] == [tensor.data_ptr() for tensor in (x, weight, out)]
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, [9], weight, 1e-5))


def test_any_dlpack_array_is_read_where_it_lies(rng, native_arrays):
    x = normal(rng, 3, 4)

    class Foreign:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    assert_close(ops.neg(Foreign()), -x)
    assert np.shares_memory(native_arrays[0], x)


def test_out_may_overlap_an_input_or_have_gaps(rng):
    x, wide = normal(rng, 40, 40), np.zeros((40, 80), np.float32)
    expected = x @ x
    ops.matmul(x, x, out=wide[:, ::2])
    ops.matmul(x, x, out=x)
    assert_close(x, expected)
    assert_close(wide[:, ::2], expected)
    assert not wide[:, 1::2].any()


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add(X, X.T), r"Add: shapes \[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda: ops.add(X, X.astype(np.int32)), "must have one element type"),
        (lambda: ops.add(X), "Add takes 2 inputs, but got 1"),
        (lambda: ops.add(X, "1"), "takes arrays and numbers, not str"),
        (lambda: ops.softmax(X.astype(np.int32)), r"Softmax takes float32.*but got int32\[2, 3\]"),
        (lambda: ops.softmax(X, axis=2), "axis 2 is out of range for 2 dimensions"),
        (lambda: ops.softmax(X, axis="last"), "'axis' must be int"),
        (lambda: ops.softmax(X, dim=1), r"the call is softmax\(x, axis=-1, \*, out=None\), but .* unexpected 'dim'"),
        (lambda: ops.softmax(X, 1, 2), "3 arguments by position"),
        (lambda: ops.reshape(X), "missing 1 required .* 'shape'"),
        (lambda: ops.reshape(X, (4, -1)), r"cannot be reshaped"),
        (
            lambda: ops.relu(X, out=np.empty((3, 2), np.float32)),
            r"out= must be float32\[2, 3\], but is float32\[3, 2\]",
        ),
        (lambda: ops.relu(X, out=np.empty((2, 3))), r"but is float64\[2, 3\]"),
        (lambda: ops.relu(X, out=np.broadcast_to(X, X.shape)), "read-only"),
        (lambda: ops.relu(X, out=X.tolist()), "out= must be an array"),
        (lambda: ops.gather(X, np.array([2])), "out of range"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(opsmith.Error, match=message):
        call()


def test_a_fallback_warns_once(compilations, monkeypatch):
    monkeypatch.setattr(ops.sqrt.operator, "kernel", None)
    with pytest.warns(opsmith.FallbackWarning, match="no kernel for Sqrt") as warnings:
        results = [ops.sqrt(np.full(size, 4.0)).tolist() for size in (1, 2, 2)]
    assert (len(warnings), results) == (1, [[2], [2, 2], [2, 2]])


def test_many_threads(rng):
    arrays = [normal(rng, rows, 300) for rows in rng.integers(1, 30, 400)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(arrays, pool.map(lambda x: ops.sum(x, 0), arrays), strict=True):
            assert_close(y, x.sum(0))


def test_an_element_wise_operator_needs_only_its_reference():
    class Twice(opsmith.Elementwise, register=False):
        def reference(self, x):
            return 2 * x

    class Native(Twice, register=False):
        def formula(self, x):
            return 2 * x

    with pytest.warns(opsmith.FallbackWarning, match="no kernel for Twice"):
        assert Twice()(1.5) == 3
    assert Native()(1.5) == 3


def test_code_that_compares_a_size_is_used_only_where_it_was_right():
    class Gate(opsmith.Operator, register=False):
        def infer(self, x):
            if x.shape == (7,):
                raise opsmith.Error("not seven")
            return x

        def reference(self, x):
            return x * (2 if len(x) == 4 else 3)

        def compose(self, x):
            return x * (2 if x.shape[0] == 4 else 3)

    assert [Gate()(np.ones(size, np.float32))[0] for size in (4, 3, 4, 5)] == [2, 3, 2, 3]
    with pytest.raises(opsmith.Error, match="not seven"):
        Gate()(np.ones(7, np.float32))


def test_a_free_size_works_as_a_number():
    class Average(opsmith.Operator, register=False):
        def infer(self, x):
            return x.with_shape(())

        def reference(self, x):
            return x.mean()

        def compose(self, x):
            return ops.sum(x) / x.shape[0]

    assert [Average()([1.0, 2.0, 6.0][:size]) for size in (2, 3)] == [1.5, 3]


def test_a_pending_negation_is_not_lost():
    torch = pytest.importorskip("torch")
    assert ops.add(torch.tensor([1 + 2j]).conj().imag, 0).tolist() == [-2]


def test_the_two_zeros_are_different_attributes():
    assert [np.signbit(ops.leaky_relu(-1.0, alpha=alpha)) for alpha in (0.0, -0.0, 0.0)] == [True, False, True]
