import pytest

from opsmith.ops.activations import Gelu
from opsmith.ops.matmul import MatMul
from opsmith.ops.views import Transpose
from tests.support import check, free_axes, normal, pick

BATCHES = [((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 3), (2, 3)), ((2,), (1, 1))]


@pytest.mark.seeds(48)
def test_products(rng, seed):
    rows, depth, columns = (pick(rng, [0, 1, 1, 2, 5, 16, 31, 31, 67, 67, 130]) for _ in range(3))
    left, right = pick(rng, BATCHES)
    a = normal(rng, depth) if rng.random() < 0.15 else normal(rng, *left, rows, depth)
    b = normal(rng, depth) if rng.random() < 0.15 else normal(rng, *right, depth, columns)
    free = free_axes(rng, range(max(a.ndim - 2, 0), a.ndim), chance=0.5)
    if rng.random() < 0.5:
        check(lambda a: MatMul()(a, b) + 1, a, seed=seed, free=free)
    else:
        free |= free_axes(rng, range(max(b.ndim - 2, 0), b.ndim), of=1)
        check(MatMul(), a, b, seed=seed, free=free)


@pytest.mark.seeds(4)
def test_transposed_operands_and_a_long_epilogue(rng, seed):
    flip = Transpose(order=(0, 2, 1))
    check(
        lambda a, b: flip(Gelu()(MatMul()(flip(a), flip(b)))), normal(rng, 2, 9, 21), normal(rng, 2, 35, 9), seed=seed
    )


@pytest.mark.seeds(12)
def test_a_computed_right_operand_that_is_transposed(rng, seed):
    a, b = (
        normal(rng, 2, 3, [70, 70, 3][seed % 3], 300),
        normal(rng, *pick(rng, [(), (3,), (2, 1)]), pick(rng, [2, 7, 61, 96]), 300),
    )
    free = free_axes(rng, [b.ndim - 2, b.ndim - 1], chance=0.7, of=1)
    check(lambda a, b: a @ b.swapaxes(-1, -2), a, b, seed=seed, free=free)


@pytest.mark.seeds(4)
def test_large_weights(rng, seed):
    weight = normal(rng, 2048, 300)
    check(
        lambda a: MatMul()(a, weight), normal(rng, pick(rng, [1, 150]), 2048), seed=seed, free=free_axes(rng, [0], 0.5)
    )
