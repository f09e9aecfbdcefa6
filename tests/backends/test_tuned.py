import numpy as np
import pytest

import opsmith
from opsmith import lang, ops
from opsmith.backends import tuned
from opsmith.backends.cpu.backend import CpuBackend  # noqa: F401  (its own kernels register before any is restored)
from tests.support import check, graph_of, kernel_kinds, native, normal


@pytest.fixture(autouse=True)
def forget_kernels():
    before = {key: list(choices) for key, choices in tuned.registered.items()}
    yield
    tuned.registered.clear()
    tuned.registered.update(before)
    for forget in tuned.on_change:
        forget()


def test_a_kernel_on_a_built_in_inherits_no_claims(rng):
    """Both would be wrong if `y` were their input, or had an epilogue."""

    @opsmith.tuned("CpuAcc", ops.relu)
    def zero_first(op, y, x):
        for at in lang.elements(y.shape):
            y[at] = 0
            y[at] = lang.maximum(y[at], x[at])

    @opsmith.tuned("cpu", ops.matmul)
    def accumulating(op, y, a, b):
        for i, j in lang.grid(*y.shape):
            y[i, j] = 0
            for k in lang.loop(a.shape[1]):
                y[i, j] += a[i, k] * b[k, j]

    weight = normal(rng, 5, 5)
    graph = check(lambda x: ops.relu(x @ weight + 1) @ weight, normal(rng, 3, 5))
    assert kernel_kinds(graph) == ["accumulating", "add", "zero_first", "accumulating"]


@pytest.mark.parametrize(
    ("backend", "operator", "message"),
    [
        ("CPU", ops.relu, "not for 'CPU'"),
        ("ref", ops.relu, "not for 'ref'"),
        ("cpu", "Relu", "such as ops.relu"),
        ("cpu", ops.relu.operator(), "such as ops.relu"),
        ("cpu", ops.transpose, "no kernel to replace"),
    ],
)
def test_a_registration_that_could_never_be_used(backend, operator, message):
    with pytest.raises(opsmith.Error, match=message):
        opsmith.tuned(backend, operator)


def test_a_fill_that_returns_its_result():
    @opsmith.tuned("cpu", ops.add)
    def packed_add(op, y, a, b):
        lang.apply(op.formula, y, a, lang.packed(b, b.shape, lambda original, _: original * 1))

    x = np.ones(3, np.float32)
    with pytest.raises(opsmith.Error, match="writes into its second argument"):
        native(graph_of(lambda a: a + x, x))


def test_a_new_reference_does_not_inherit_the_old_native_code():
    class Relu6(ops.relu.operator, register=False):
        def reference(self, x):
            return np.clip(x, 0, 6)

        def compose(self, x):
            return ops.clip(x, 0, 6)

    assert Relu6()([-1.0, 3.0, 9.0]).tolist() == [0, 3, 6]
