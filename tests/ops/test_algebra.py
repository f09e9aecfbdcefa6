"""Einstein sums and determinants."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.catalogue import named
from tests.formats.models import check, kinds, load, normal
from tests.formats.onnx.run_time import at_run_time


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 5, 7), (2, 3, 4, 7)]),
        ("ij,jk,kl -> li", [(2, 3), (3, 4), (4, 5)]),
        ("bA", [(2, 3)]),
        ("ii", [(4, 4)]),
        ("ijii->ji", [(3, 2, 3, 3)]),
        ("i...j,...j", [(2, 1, 3, 4), (5, 1, 4)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("ij,ij->i", [(2, 9), (2, 9)]),
        ("i,,j", [(2,), (), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    check(at_run_time("Einsum", *inputs, equation=equation), expected=[np.asarray(np.einsum(equation, *inputs))])


@pytest.mark.seeds(12)
def test_random_equations(rng):
    sizes = dict(zip("abcde", rng.integers(1, 5, 5).tolist(), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(1, 4))) for _ in range(rng.integers(1, 5))]
    letters = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(rng.permutation(letters)[: rng.integers(len(letters) + 1)])
    inputs = [rng.integers(-3, 4, [sizes[letter] for letter in term]).astype(np.float32) for term in terms]
    builder = at_run_time("Einsum", *inputs, equation=equation, free=bool(rng.integers(2)))
    check(builder, expected=[np.asarray(np.einsum(equation, *inputs))])


def test_a_chain_is_multiplied_in_the_cheapest_order():
    graph = load(at_run_time("Einsum", normal(50, 2), normal(2, 50), normal(50, 3), equation="ij,jk,kl"))
    optimized = named("cpu").optimize(graph)
    products = [node for node, kind in zip(optimized.nodes, kinds(optimized), strict=True) if kind == "MatMul"]
    assert [node.outputs[0].shape for node in products] == [(2, 3), (50, 3)]


@pytest.mark.parametrize(
    ("equation", "complaint"),
    [
        ("i.j", "not an equation"),
        ("i", "does not fit"),
        ("ij,j", "does not fit"),
        ("ii", "no diagonal"),
        ("ij->k", "distinct letters"),
        ("ij->ii", "distinct letters"),
    ],
)
def test_bad_equations(equation, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        ops.einsum(normal(2, 3), equation=equation)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 35])
def test_determinants(size):
    x = normal(3, size, size) / np.float32(max(size, 1) ** 0.5) + np.eye(size, dtype=np.float32)[::-1] * 2
    np.testing.assert_allclose(ops.det(x), np.linalg.det(x.astype(np.float64)), rtol=1e-4)


def test_singular_matrices_and_nan():
    x = np.float32([[[0, 1], [0, 2]], [[1, 2], [2, 4]], [[0, 1], [np.nan, 2]]])
    np.testing.assert_array_equal(ops.det(x), [0, 0, np.nan])
