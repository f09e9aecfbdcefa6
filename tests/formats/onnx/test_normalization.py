import numpy as np
import pytest

from tests.formats.models import assert_matches, check, compiled, load, normal, positive, single

X = normal(2, 6, 4, 5)
FREE = {"shape": ("n", 6, "h", "w")}
OTHER_SIZES = [[normal(1, 6, 3, 7)]]


def statistics(*shape):
    return [normal(*shape, seed=1), normal(*shape, seed=2), normal(*shape, seed=3), positive(*shape)]


@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("x", [X, normal(3, 6)], ids=["image", "matrix"])
def test_batch_normalization(opset, x):
    check(single("BatchNormalization", x, *statistics(6), opset=opset, epsilon=0.1, momentum=0.9))


def test_batch_normalization_with_a_statistic_for_each_cell():
    check(single("BatchNormalization", X, *statistics(6, 4, 5), opset=7, spatial=0))


def test_instance_normalization():
    check(single("InstanceNormalization", X, *statistics(6)[:2], epsilon=0.1, **FREE), feeds=OTHER_SIZES)


@pytest.mark.parametrize(("opset", "count"), [(18, 3), (21, 6)])
def test_group_normalization_scales_groups_or_channels_by_opset(opset, count):
    scale, bias = statistics(count)[:2]
    rows = X.reshape(2, 3, -1)
    rows = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + np.float32(1e-5))
    expected = (rows.reshape(2, count, -1) * scale[:, None] + bias[:, None]).reshape(X.shape)
    check(single("GroupNormalization", X, scale, bias, opset=opset, num_groups=3, **FREE), expected=[expected])


@pytest.mark.parametrize(("axis", "operands"), [(-1, 1), (2, 2)])
def test_layer_normalization_and_its_statistics(axis, operands):
    check(single("LayerNormalization", X, *statistics(*X.shape[axis:])[:operands], axis=axis, outputs=3))


def test_half_precision_statistics_do_not_overflow():
    x = np.array([[-3000, 3000]], np.float16)
    graph = load(single("LayerNormalization", x, np.ones(2, np.float16)))
    assert_matches(compiled(graph, "ref")(x), np.array([[-1, 1]], np.float16), 0)


def test_lrn():
    check(single("LRN", X, size=3, alpha=0.5, beta=0.6, bias=2.0, **FREE), feeds=OTHER_SIZES)


def test_lrn_of_even_size_looks_further_ahead_than_back():
    ahead = np.concatenate([X[:, 1:], np.zeros_like(X[:, :1])], 1)
    check(single("LRN", X, size=2, alpha=1.0), expected=[X / (1 + (X**2 + ahead**2) / 2) ** 0.75])


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_leaves_zeros(p):
    check(single("LpNormalization", X * (np.arange(5) > 0), axis=1, p=p))
