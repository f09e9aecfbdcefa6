import numpy as np
import pytest

from opsmith import ops
from tests.support import check, free_axes, kernel_kinds, normal, pick


def rms_norm(x, weight):
    return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-5) * weight


def softmax(x, axis):
    powers = ops.exp(x - ops.max(x, axis, keepdims=True))
    return powers / ops.sum(powers, axis, keepdims=True)


@pytest.mark.seeds(8)
def test_a_composed_norm_or_softmax_is_one_kernel(rng, seed):
    x = normal(rng, 3, 19, pick(rng, [1, 5, 70, 300]))
    weight, free = normal(rng, x.shape[-1]), free_axes(rng, [0, 1])
    for function in (
        lambda x: rms_norm(x, weight),
        lambda x: softmax(x, pick(rng, [1, 2])),
        lambda x: ops.standardize(x, (1, 2)) * weight + 1,
        lambda x: ops.sqrt(ops.sum(x * x, 1)),
    ):
        assert kernel_kinds(check(function, x, seed=seed, free=free)) == ["fusedrows"]


def test_a_product_keeps_its_epilogue(rng):
    weight = normal(rng, 20, 20)
    graph = check(lambda x: rms_norm(ops.relu(x @ weight + x), weight[0]), normal(rng, 9, 20))
    assert kernel_kinds(graph) == ["matmul", "fusedrows"]


@pytest.mark.parametrize(
    "near_match",
    [
        lambda x: x - ops.mean(x, -1),  # without keepdims, the means line up with the columns
        lambda x: x * ops.max(x, 0, keepdims=True) - ops.min(x, 1, keepdims=True),
        lambda x: (lambda mean: (x - mean, mean))(ops.mean(x, 1, keepdims=True)),
        lambda x: x / ops.sum(ops.abs(ops.transpose(x, (1, 0))), 1, keepdims=True),
        lambda x: ops.softmax(ops.softmax(x) - ops.mean(ops.softmax(x), 0, keepdims=True)),
        lambda x: ops.where(ops.max(ops.less(x, -2.0), 1, keepdims=True), x, 0.0),
    ],
)
def test_near_matches(rng, near_match):
    check(near_match, normal(rng, 20, 20))


@pytest.mark.parametrize("shape", [(33, 33), (5, 5, 5)])
def test_a_reduction_does_not_overwrite_an_operand_that_every_row_reads(rng, shape):
    check(lambda x, w: ops.softmax(ops.sum(x * ops.softmax(w), -1)), normal(rng, *shape), normal(rng, *shape[1:]))


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_empty(shape):
    x, scale = np.zeros(shape, np.float32), np.ones((shape[0], 1), np.float32)
    check(lambda x, scale: x * (ops.sum(x, 1, keepdims=True) + scale), x, scale, free={(0, 1): "n"})


@pytest.mark.seeds(40)
def test_random_mixtures(rng, seed):
    shape = [pick(rng, [1, 3, 17, 17]) for _ in range(3)]
    usual = pick(rng, [(2,), (1,), (1, 2), (0,)])

    def reduced(a, _):
        axes = usual if rng.random() < 0.8 else (int(rng.integers(3)),)
        return pick(rng, [ops.mean, ops.max, ops.min])(a, axes, keepdims=True)

    layers = [
        reduced,
        reduced,
        ops.add,
        ops.maximum,
        lambda a, b: ops.tanh(a * b),
        lambda a, _: a * normal(rng, shape[2]),
    ]

    def network(x):
        values = [x, ops.softmax(x)]
        for _ in range(10):
            values.append(pick(rng, layers)(pick(rng, values[-2:]), pick(rng, values)))
        return [values[-1] + pick(rng, values), *(pick(rng, values) for _ in range(rng.integers(2)))]

    check(network, normal(rng, *shape), seed=seed, free=free_axes(rng, [axis for axis in (0, 1) if shape[axis] > 1]))
