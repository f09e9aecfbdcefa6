import sys

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends import Backend, interface
from opsmith.ir.graph import constant
from tests.runtime.third_party import Logged
from tests.support import assert_close, graph_of, normal, pick

TABLE = opsmith.TensorType("float32", ["batch", 3])
X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
SANDWICH = graph_of(lambda x: -(x + 1) + 2, TABLE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc"], ["GpuAcc", "CpuAcc", "CpuRef"]])
def test_arm_nn_names(backends):
    assert_close(opsmith.compile(SANDWICH, backends=backends)(X), 1 - X)
    assert_close(opsmith.compile(graph_of(lambda x: x, TABLE), backends=backends)(X), X)


@pytest.mark.parametrize(
    ("backends", "message"),
    [
        (["GpuAcc"], "no backend in the list is available:\n  opencl: it is turned off"),
        (["cpu", "Gpu"], "there is no backend 'Gpu'"),
        ([Logged], "a name or an instance"),
        (["GpuAcc", Logged("Neg")], r"Add \(opencl: it is unavailable: .*, logged: it has no Add\)"),
    ],
)
def test_no_backend_is_left(backends, message):
    with pytest.raises(opsmith.Error, match=message):
        opsmith.compile(SANDWICH, backends=backends)


def test_a_backend_that_finds_no_hardware_is_passed_over(monkeypatch):
    monkeypatch.setitem(interface.defined, "npu", Backend)

    class Npu(Logged):
        name = "npu"

        def __init__(self):
            raise OSError("no device")

    with pytest.warns(opsmith.FallbackWarning, match="npu: it is unavailable: OSError: no device") as caught:
        model = opsmith.compile(SANDWICH, backends=["npu", "ref"])
        assert_close(model(X), 1 - X)
    assert [warning.filename for warning in caught] == [__file__]


def test_parallel_branches_share_their_parts():
    backend = Logged("Neg")
    graph = graph_of(lambda x: (-(x + 1) * 2, -(x + 2) * 3, -x), TABLE)
    assert_close(opsmith.compile(graph, backends=[backend, "cpu"])(X)[1], -(X + 2) * 3)
    assert backend.log.count("prepare") == 1


@pytest.mark.seeds(20)
def test_any_graph_on_three_backends(rng):
    def network(*inputs):
        values = list(inputs)
        for _ in range(rng.integers(0, 12)):
            values.append(pick(rng, [ops.add, ops.sub, ops.mul])(pick(rng, values), pick(rng, values)))
        return [values[-1], *(pick(rng, [*values, constant(X)]) for _ in range(rng.integers(0, 4)))]

    graph = graph_of(network, TABLE, TABLE)
    inputs = {"x0": normal(rng, 2, 3), "x1": normal(rng, 2, 3)}
    expected = opsmith.compile(graph, backends=["ref"]).run(inputs)
    backends = [Logged(kind, name=kind) for kind in ("Add", "Sub", "Mul")]
    actual = opsmith.compile(graph, backends=backends, after=pick(rng, [None, lambda *_: None])).run(inputs)
    for name in expected:
        assert_close(actual[name], expected[name])
    arrays = [*actual.values(), *inputs.values(), X]
    assert not any(np.shares_memory(a, b) for position, a in enumerate(arrays) for b in arrays[:position])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda results: [results[0][:1]], r"output 0 must be float32\[2, 3\], but is float32\[1, 3\]"),
        (lambda results: [results[0].astype(np.int8)], r"output 0 must be float32\[2, 3\], but is int8"),
        (lambda results: [results[0].tolist()], "output 0 must be a NumPy array, not list"),
        (lambda results: results * 2, "`run` must return 1 arrays, but returned 2"),
        (lambda results: results[0], "`run` must return a list of arrays, not ndarray"),
        (lambda results: 1 / 0, r"ZeroDivisionError: division by zero\n  at .*test_placement.py"),
        (lambda results: sys.exit(1), "SystemExit"),
    ],
)
def test_a_wrong_result_is_an_error(spoil, message):
    model = opsmith.compile(SANDWICH, backends=[Logged("Neg", spoil=spoil), "cpu"])
    with pytest.raises(opsmith.Error, match=f"Neg: backend 'logged': {message}"):
        model(X)


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("refusal", lambda node: False, "must return a reason or None, not False"),
        ("refusal", lambda node: node.weights, "AttributeError"),
        ("prepare", lambda graph, threads: None, "must return a Program, not NoneType"),
    ],
)
def test_a_wrong_answer_is_an_error(method, replacement, message):
    backend = Logged("Neg")
    setattr(backend, method, replacement)
    with pytest.raises(opsmith.Error, match=f"backend 'logged': .*{message}"):
        opsmith.compile(SANDWICH, backends=[backend, "cpu"])


def test_results_may_lie_in_the_backends_own_memory():
    memory = np.zeros((2, 3), ">f4", order="F")

    def stored(results):
        memory[...] = results[0]
        return [memory]

    graph = graph_of(lambda x: (y := -x, y + 1), TABLE)
    model = opsmith.compile(graph, backends=[Logged("Neg", spoil=stored), "cpu"])
    first, _ = model(X), model(X * 2)
    assert_close(first[0], -X)
    assert_close(first[1], 1 - X)
