"""Layers that are run a line at a time."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu import chaining
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ops.conv import Conv
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.pool import AveragePool, MaxPool
from tests.support import check, free_axes, graph_of, integers, kernel_kinds, native, normal, pick

SAME = ((1, 1), (1, 1))


@pytest.fixture
def eagerly(monkeypatch):
    """Chains even the smallest tensors."""
    monkeypatch.setattr(chaining, "_saving", lambda chain, _: len(chain) ** 2)
    monkeypatch.setattr(CpuBackend, "plan_key", lambda *_: None)


def pointwise(rng, x, channels):
    return Conv()(x, normal(rng, channels, 1, 1, x.shape[-1]) / 3, normal(rng, channels))


def depthwise(rng, x, window=(3, 3), **attributes):
    return Conv(groups=x.shape[-1], **attributes)(x, normal(rng, x.shape[-1], *window, 1) / 2)


def bottleneck(rng, x, wide):
    return x + pointwise(rng, ops.relu(depthwise(rng, ops.relu(pointwise(rng, x, wide)), pads=SAME)), x.shape[-1])


def random_layer(rng, x):
    window, kind = integers(rng, 1, 3, 2), pick(rng, ["pointwise", "dense", "depthwise", "max", "average", "residual"])
    path = {"strides": integers(rng, 1, 2, 2), "pads": [integers(rng, 0, taps - 1, 2) for taps in window]}
    if kind == "pointwise" or min(x.shape[1:3]) < 6:
        return ops.tanh(pointwise(rng, x, pick(rng, [3, 16, 21])))
    if kind == "residual":
        return x + pointwise(rng, depthwise(rng, x, pads=[pick(rng, [(0, 2), (1, 1), (2, 0)]), (1, 1)]), x.shape[-1])
    if kind in ("max", "average"):
        return (MaxPool if kind == "max" else AveragePool)(window=window, ceil_mode=rng.random() < 0.5, **path)(x)
    path["dilations"] = integers(rng, 1, 2, 2)
    if kind == "dense":
        return Conv(**path)(x, normal(rng, 9, *window, x.shape[-1]) / 4)
    return ops.relu(depthwise(rng, x, window, **path))


@pytest.mark.seeds(16)
@pytest.mark.usefixtures("eagerly")
def test_random_chains(rng, seed):
    is_planar, x = rng.random() < 0.4, normal(rng, 2, *integers(rng, 9, 30, 2), pick(rng, [3, 17]))

    def layers(x):
        x = ops.transpose(x, order=(0, 2, 3, 1)) if is_planar else x
        for _ in range(3):
            x = random_layer(rng, x)
        return pointwise(rng, ops.tanh(pointwise(rng, x, 6)), 7)

    x = np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if is_planar else x
    graph = check(layers, x, seed=seed, free=free_axes(rng, [0], chance=0.5))
    assert "chain" in kernel_kinds(graph)


@pytest.mark.usefixtures("eagerly")
def test_bands_and_chains_leave_no_trace_in_the_result(rng):
    x = normal(rng, 1, 7, 9, 5)
    graph = graph_of(lambda x: MaxPool(window=(3, 3), strides=(2, 2), pads=SAME)(bottleneck(rng, x, 20)), x)
    assert kernel_kinds(graph) == ["chain"]
    alone, *shared = (native(graph, threads=threads)(x) for threads in (1, 2, 3, 4, 9))
    assert "chain" not in str(CpuBackend().for_threads(9).lower(graph).modules.keys())
    np.testing.assert_allclose(alone, opsmith.compile(graph, backends=["ref"])(x), atol=1e-5)
    for y in shared:
        np.testing.assert_array_equal(y, alone)


@pytest.mark.seeds(4)
@pytest.mark.usefixtures("eagerly")
def test_integer_layers(rng, seed):
    def layer(x, *shape, **attributes):
        weight, zeros = rng.integers(-128, 128, shape, np.int8), (np.array(5, np.int8), np.array(seed % 2, np.int8))
        return ops.cast(IntegerConv(**attributes)(x, weight, *zeros), dtype="int8")

    def layers(x):
        return layer(layer(layer(x, 24, 1, 1, 6), 24, 3, 3, 1, groups=24, pads=SAME, strides=(2, 1)), 7, 1, 1, 24)

    graph = check(layers, rng.integers(-128, 128, (2, 11, 13, 6), np.int8), seed=seed // 2)
    assert kernel_kinds(graph) == ["chain"]


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize(
    "use",
    [
        lambda rng, wide, y: (y, wide),
        lambda rng, wide, y: (y, pointwise(rng, wide, 4)),
        lambda rng, wide, y: y + ops.transpose(wide, order=(0, 2, 1, 3)),
    ],
)
def test_a_tensor_that_others_read_stays_whole(rng, use):
    def layers(x):
        wide = pointwise(rng, x, 8)
        return use(rng, wide, depthwise(rng, wide, pads=SAME))

    assert "chain" not in kernel_kinds(check(layers, normal(rng, 1, 9, 9, 3)))


@pytest.mark.parametrize(("side", "kinds"), [(14, ["conv", "depthwise", "conv"]), (56, ["chain"])])
def test_only_tensors_that_outgrow_the_cache_are_chained(rng, side, kinds):
    graph = graph_of(lambda x: bottleneck(rng, x, 144), normal(rng, 1, side, side, 24))
    assert kernel_kinds(graph, "avx2") == kinds
