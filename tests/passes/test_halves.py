"""Halves are computed in float32, and rounded where a half is really needed."""

import numpy as np
import pytest

from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.types import element_type
from tests.support import graph_of, kernel_kinds, native, normal

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.parametrize("dtype", [element_type("float16"), element_type("bfloat16")], ids=str)


def computed(function, *arrays):
    return native(graph_of(function, *arrays))(*arrays)


def test_a_network_runs_the_float32_kernels_between_two_conversions(rng, dtype):
    x, first, second = (normal(rng, *shape).astype(dtype) for shape in [(1, 9, 8, 16), (24, 1, 1, 16), (24, 5)])

    def network(x):
        return ops.relu(ops.conv(x, first.astype(x.dtype))) @ second.astype(x.dtype)

    assert kernel_kinds(graph_of(network, x))[1:-1] == kernel_kinds(graph_of(network, x.astype(np.float32)))
    a, b, c = (torch.from_numpy(array.astype(np.float64)) for array in (x, first[:, 0, 0], second))
    actual, exact = computed(network, x), (torch.relu(a @ b.T) @ c).numpy()
    assert actual.dtype == dtype
    np.testing.assert_allclose(
        actual.astype(np.float64), exact, rtol=2**-8 if dtype != "float16" else 2**-11, atol=1e-4
    )


def test_a_cast_rounds_inside_a_fused_chain(rng, dtype):
    def chain(x):
        return (x * 3).astype(dtype).astype(np.float32) + 1

    x = normal(rng, 100)
    assert len(kernel_kinds(graph_of(chain, x))) == 1
    np.testing.assert_array_equal(computed(chain, x), chain(x))


def test_a_comparison_sees_the_rounded_value(dtype):
    x = np.full(20, 4096, dtype)
    assert computed(lambda x: ops.equal(x + 1, x), x).all()


def test_an_epsilon_too_small_for_a_half_survives(dtype):
    x = np.zeros((2, 8), dtype)
    assert not computed(lambda x: ops.standardize(x, epsilon=1e-12), x).astype(np.float32).any()


def test_a_table_that_is_only_looked_up_stays_in_halves(dtype):
    table = np.ones((1000, 64), dtype)
    graph = graph_of(lambda indices: ops.exp(ops.gather(table, indices)), np.zeros(3, np.int64))
    assert CpuBackend().lower(graph).plan.weight_bytes == table.nbytes
