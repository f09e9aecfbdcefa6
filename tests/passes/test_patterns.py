import math

import numpy as np
import pytest

from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from tests.support import check, kernel_kinds, normal, pick

FREE = {(0, 0): "batch", (0, 1): "length"}
GELUS = [
    lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5,
    lambda x: 0.5 * x * (1 + ops.tanh(0.7978845608 * (x + 0.044715 * (x * x * x)))),
    lambda x: x * ops.sigmoid(1.702 * x),
    ops.gelu,
]


def layer_norm(x):
    centred = x - ops.mean(x, -1, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred * centred, -1, keepdims=True) + 1e-5)


def flops(graph):
    return sum(node.flops for node in CpuBackend().optimize(graph).nodes)


@pytest.mark.parametrize("gelu", GELUS)
def test_gelu_and_a_residual_ride_on_products_whose_rows_are_flattened(rng, gelu):
    up, down = normal(rng, 10, 43), normal(rng, 43, 10)

    def linear(x, weight):
        return (x.reshape(-1, x.shape[-1]) @ weight + weight[0]).reshape(*x.shape[:-1], weight.shape[1])

    graph = check(lambda x: linear(gelu(linear(layer_norm(x), up)), down) + x, normal(rng, 2, 9, 10), free=FREE)
    assert kernel_kinds(graph) == ["fusedrows", "matmul", "matmul"]


@pytest.mark.parametrize(
    ("shift", "top", "divisor", "is_found"), [(3, 6, 6, True), (2, 6, 6, False), (3, 5, 6, False), (3, 6, 3, False)]
)
def test_only_a_true_hard_swish_loses_its_division(rng, shift, top, divisor, is_found):
    graph = check(lambda x: x * ops.clip(x + shift, low=0, high=top) / divisor, 4 * normal(rng, 5, 19))
    assert (kernel_kinds(graph) == ["hardswish"]) == is_found


@pytest.mark.parametrize(
    "near_match",
    [
        lambda x, w: (x @ w + x).reshape(2, 3, 6) * 2,
        lambda x, w: (x @ w + w[:, :1]).reshape(2, 3, 6) * 2,
        lambda x, w: (x @ w + w[0]).reshape(4, 9) * 2,
        lambda x, w: (x @ w[:, :0]).reshape(3, 5, 0),
        lambda x, w: (x[0] @ w + w[1]).reshape(1, 6),
        lambda x, w: (lambda y: (y.reshape(2, 3, 6), y))(x @ w),
    ],
)
def test_reshapes_that_must_stay_after_the_product(rng, near_match):
    check(near_match, *normal(rng, 2, 6, 6))


def test_other_divisions_stay_exact():
    x = np.arange(1, 200, dtype=np.float32)[:, None] * np.float32([1, 0])
    check(lambda x: (x / ops.sqrt(ops.sum(x * x, 1, keepdims=True)), ops.floor(x * 41 / 41)), x, tolerance=0)


def test_a_transformer_after_a_convolution_keeps_its_rows(rng):
    weight = normal(rng, 12, 12) / 4

    def network(planes):
        x = planes.swapaxes(1, 2)
        for _ in range(2):
            x = x + (layer_norm(x) @ weight + 1)
        return x

    assert kernel_kinds(check(network, normal(rng, 2, 12, 7))) == ["fusedrows", "matmul"] * 2


def test_only_the_token_that_is_taken_is_multiplied(rng):
    weight, x = normal(rng, 40, 40) / 6, normal(rng, 2, 50, 40)

    def block(x):
        return layer_norm(x + ops.relu(layer_norm(x) @ weight) @ weight + weight[0])

    assert 15 * flops(check(lambda x: block(x)[:, 0], x)) < flops(check(block, x))
    check(lambda x: block(x)[:, -1], x, free=FREE)


@pytest.mark.seeds(30)
def test_slices_of_random_mixtures(rng, seed):
    weight = normal(rng, 6, 6) / 2
    layers = [
        lambda a, _: a @ weight,
        lambda a, _: a @ weight,
        lambda a, b: a @ b,
        lambda a, _: a - ops.mean(a, int(rng.integers(3)), keepdims=True),
        lambda a, _: ops.tanh(a + pick(rng, [weight, weight[0], weight[:, :1]])),
        ops.add,
    ]

    def network(x):
        values = [x]
        for _ in range(5):
            values.append(pick(rng, layers)(values[-1], pick(rng, values)))
        cuts = [ops.slice(values[-1], axis=pick(rng, [0, 1, -2, 2]), start=pick(rng, [1, -1]), step=pick(rng, [1, -2]))]
        return [*cuts, *(pick(rng, values)[:, 1:] for _ in range(rng.integers(2)))]

    check(network, normal(rng, 6, 6, 6), seed=seed, free=pick(rng, [None, {(0, 0): "batch"}]), tolerance=1e-4)
