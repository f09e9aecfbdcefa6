"""Each rewrite fires where it should, leaves near matches alone, and never changes the answer."""

import numpy as np
import pytest

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.graph import Origin, constant, originating
from opsmith.ops.activations import Relu, Sigmoid
from opsmith.ops.concat import Concat
from opsmith.ops.conv import Conv
from opsmith.ops.functions import Exp
from opsmith.ops.normalization import BatchNorm
from opsmith.ops.pad import Pad
from opsmith.ops.pool import MaxPool
from opsmith.ops.reduce import Mean
from opsmith.ops.resize import Resize
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Slice, Transpose
from tests.support import check, graph_of, kernel_kinds, normal

TO_LAST, TO_FIRST = Transpose(order=(0, 2, 3, 1)), Transpose(order=(0, 3, 1, 2))


def operators(graph):
    return [node.op.kind for node in CpuBackend().optimize(graph).nodes]


@pytest.fixture
def conv(rng):
    """A convolution of (batch, channels, height, width), as an importer writes it."""

    def conv(x, outputs=16, size=1):
        return TO_FIRST(Conv()(TO_LAST(x), normal(rng, outputs, size, size, x.shape[1])))

    return conv


@pytest.fixture
def image(rng):
    return normal(rng, 2, 5, 6, 7)


def test_constants_are_computed_once(rng):
    weight = normal(rng, 4)
    graph = check(lambda x: x + Exp()(constant(weight) * 2), normal(rng, 4))
    assert operators(graph) == ["Add"]


def test_batch_norm_goes_into_the_weights(rng, conv, image):
    scale, bias, mean, variance = normal(rng, 4, 16)
    graph = check(lambda x: BatchNorm(axis=1)(conv(x), scale, bias, mean, variance**2) - 3, image)
    assert operators(graph) == ["Transpose", "Conv", "Transpose"]


def test_folding_leaves_the_source_graph_alone(rng, conv, image):
    graph = graph_of(lambda x: conv(x) * 2, image)
    before = [(value, value.data.copy()) for value in graph.constants()]
    nodes = graph.nodes
    CpuBackend().lower(graph)
    assert graph.nodes == nodes
    assert all(np.array_equal(value.data, data) for value, data in before)


@pytest.mark.parametrize(
    "near_match",
    [
        lambda y: y * np.arange(7, dtype=np.float32),  # along the width
        lambda y: 1 - y,
        lambda y: y * np.inf,
        lambda y: (y * 2, y),  # the convolution has another reader
        lambda y: y * np.ones((3, 1, 1, 1, 1), np.float32),
    ],
)
def test_arithmetic_that_must_not_go_into_the_weights(conv, image, near_match):
    assert {"Mul", "Fused"} & set(operators(check(lambda x: near_match(conv(x)), image)))


def test_zero_padding_goes_into_the_convolution(conv, image):
    pad = Pad(pads=[(0, 0), (0, 0), (1, 2), (0, 3)])
    assert operators(check(lambda x: conv(pad(x), size=3), image)) == ["Transpose", "Conv", "Transpose"]
    assert "Concat" in operators(check(lambda x: conv(pad(x, np.float32(1)), size=3), image))
    assert "Concat" in operators(check(lambda x: conv(Pad(pads=[(0, 0), (1, 0), (1, 1), (1, 1)])(x)), image))


def test_a_network_stays_channels_last(rng, conv, image):
    def network(x):
        y = Relu()(conv(x))
        y = y * Sigmoid()(conv(Mean(axes=(2, 3), keepdims=True)(y)))
        y = Concat(axis=1)(y, Slice(axis=1, start=3)(conv(y)))
        y = Resize(shape=(2, 29, 12, 14), mode="linear")(Softmax(axis=1)(y))
        y = Pad(pads=[(0, 0), (0, 0), (1, 1), (2, 0)], mode="reflect")(y)
        return conv(TO_FIRST(MaxPool(window=(2, 2))(TO_LAST(y))))

    kinds = operators(check(network, image))
    assert [position for position, kind in enumerate(kinds) if kind == "Transpose"] == [0, len(kinds) - 1]


def test_a_residual_block_is_its_convolutions(conv, image):
    def block(x):
        x = conv(x)
        y = conv(x)
        return TO_LAST(Relu()(conv(y * Sigmoid()(y)) + x))

    assert kernel_kinds(check(block, image)) == ["conv"] * 3


def test_a_chain_of_element_wise_operators_is_one_kernel(rng):
    graph = check(lambda a, b: Exp()(a * b) / (1 + a * a), normal(rng, 3, 50), normal(rng, 50))
    assert kernel_kinds(graph) == ["elementwise"]


def test_a_value_with_other_readers_survives_fusion(conv, image):
    def network(x):
        y = TO_LAST(conv(x))
        positive = Relu()(y)
        return y, positive + 1, Softmax()(positive)

    assert kernel_kinds(check(network, image)) == ["conv", "relu", "add", "softmax"]


def test_a_very_long_chain_is_cut_into_kernels(rng):
    def chain(x):
        for _ in range(2000):
            x = x * 1.001
        return x

    assert 50 < len(kernel_kinds(check(chain, normal(rng, 5)))) < 100


def test_rewrites_keep_the_source_names(rng, conv, image):
    origins = [Origin("stem", "Conv", ("a",)), Origin("norm", "Mul", ("b",)), Origin("act", "Relu", ("c",))]

    def network(x):
        for origin, layer in zip(origins, [conv, lambda y: y * 2, Relu()], strict=True):
            with originating(origin):
                x = layer(x)
        return x

    assert list(CpuBackend().lower(graph_of(network, image)).plan.launches[0].origins) == origins
