from dataclasses import replace

import numpy as np
import pytest

from opsmith.backends import tuned
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.ops.activations import Relu, Sigmoid
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Transpose
from tests.support import TARGETS, check, free_axes, integers, kernel_kinds, normal, pick


def geometry(rng, rank, window=None):
    window = window or integers(rng, 1, 5 if rank < 3 else 3, rank)
    dilations = integers(rng, 1, pick(rng, [1, 1, 3]), rank)
    pads = [integers(rng, 0, pick(rng, [0, 2, 4]), 2) for _ in range(rank)]
    extra = integers(rng, 0, {1: 70, 2: 20, 3: 4}[rank], rank)
    space = [max((w - 1) * d + 1 - sum(p), 1) + e for w, d, p, e in zip(window, dilations, pads, extra, strict=True)]
    return window, space, {"strides": integers(rng, 1, 3, rank), "dilations": dilations, "pads": pads}


def with_epilogue(rng, y):
    match rng.integers(4):
        case 0:
            return Relu()(y + normal(rng, y.shape[-1]))
        case 1:
            return y * Sigmoid()(y)
    return y


@pytest.mark.seeds(48)
def test_convolution(rng, seed):
    rank, groups = pick(rng, [1, 2, 2, 2, 3]), pick(rng, [1, 1, 1, 2, 3])
    window, space, attributes = geometry(rng, rank, pick(rng, [None, None, (1,) * rank]))
    inputs, outputs = pick(rng, [1, 3, 5, 13, 16, 33]), pick(rng, [1, 7, 16, 29, 70])
    x = normal(rng, rng.integers(1, 4), *space, groups * inputs)
    constants = [normal(rng, groups * outputs, *window, inputs), normal(rng, groups * outputs)][: rng.integers(1, 3)]
    op = Conv(groups=groups, **attributes)
    if rng.random() < 0.15:
        check(op, x, *constants, seed=seed)
    else:
        check(lambda x: with_epilogue(rng, op(x, *constants)), x, seed=seed, free=free_axes(rng, range(rank + 1)))


@pytest.mark.seeds(32)
def test_depthwise(rng, seed):
    rank, channels = pick(rng, [1, 2, 2, 3]), pick(rng, [2, 7, 16, 19, 40])
    window, space, attributes = geometry(rng, rank, (19,) if rank == 1 and rng.random() < 0.3 else None)
    x, weight, bias = normal(rng, 2, *space, channels), normal(rng, channels, *window, 1), normal(rng, channels)
    op = Conv(groups=channels, **attributes)
    if rng.random() < 0.15:
        graph = check(op, x, weight, seed=seed)
    else:
        free = free_axes(rng, range(rank + 1))
        graph = check(lambda x: with_epilogue(rng, op(x, weight, bias)), x, seed=seed, free=free)
    assert kernel_kinds(graph) == ["depthwise"]


@pytest.mark.seeds(2)
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "kernel"),
    [
        (1, 1, 1, "depthwise"),
        (7, 1, 2, "depthwise"),
        (11, 2, 1, "depthwise"),
        (5, 3, 4, "depthwise"),
        (1, 37, 1, "few_outputs"),
        (1, 50, 3, "few_outputs"),
    ],
)
def test_narrow_groups(rng, seed, groups, inputs, outputs, kernel):
    rank = 1 + seed % 2
    window, space, attributes = geometry(rng, rank)
    x = normal(rng, 2, *space[:-1], space[-1] + 100, groups * inputs)
    weight, bias = normal(rng, groups * outputs, *window, inputs), normal(rng, groups * outputs)
    op, free = Conv(groups=groups, **{**attributes, "strides": (2,) * rank}), free_axes(rng, range(rank + 1))
    graph = check(lambda x: with_epilogue(rng, op(x, weight, bias)), x, seed=seed, free=free)
    assert kernel_kinds(graph, "avx2") == [kernel]


@pytest.mark.seeds(20)
def test_winograd_shapes(rng, seed):
    inputs, outputs = pick(rng, [32, 45, 64, 130]), pick(rng, [32, 50, 64, 130])
    x = normal(rng, rng.integers(1, 3), *integers(rng, 5, pick(rng, [12, 30, 70]), 2), inputs)
    weight, bias = normal(rng, outputs, 3, 3, inputs), normal(rng, outputs)
    op = Conv(pads=[integers(rng, 0, 2, 2) for _ in range(2)])
    check(lambda x: with_epilogue(rng, op(x, weight, bias)), x, seed=seed, free=free_axes(rng, range(3)))


@pytest.mark.seeds(4)
@pytest.mark.parametrize(("size", "channels"), [(14, 200), (27, 100), (55, 40), (57, 150)])
def test_each_winograd_schedule(rng, seed, size, channels):
    """Small and large tiles, stage by stage and in blocks; with a residual sum that overwrites its operand."""
    weight, op = normal(rng, channels, 3, 3, channels) / channels, Conv(pads=[(1, 1), (1, 1)])
    x = normal(rng, 1, size, size, channels)
    graph = check(lambda x: Softmax()(Relu()(op(x, weight) + Softmax()(x))), x, seed=seed)
    assert "winograd" in kernel_kinds(graph, TARGETS[seed % len(TARGETS)])


@pytest.mark.seeds(3)
@pytest.mark.parametrize("taps", range(2, 8))
def test_winograd_along_one_axis(rng, seed, taps):
    # Two taps save so little that, far apart, the direct kernel can win.
    inputs, outputs, dilation = pick(rng, [96, 101]), pick(rng, [96, 117]), pick(rng, [1, 2, 12 if taps > 2 else 3])
    length, pads = int(rng.integers(300, 1200)), integers(rng, 0, 9, 2)
    # The long axis alone, before a short one, and after it.
    axes = [(length, taps, dilation, pads), (2, 1, 1, (0, 0))]
    space, window, dilations, pads = zip(*[axes[:1], axes, axes[::-1]][seed % 3], strict=True)
    weight, bias = normal(rng, outputs, *window, inputs), normal(rng, outputs)
    op, free = Conv(dilations=dilations, pads=pads), free_axes(rng, range(len(space) + 1))
    graph = check(
        lambda x: with_epilogue(rng, op(x, weight, bias)), normal(rng, 2, *space, inputs), seed=seed, free=free
    )
    assert kernel_kinds(graph, "avx2") == ["winograd_line"]


@pytest.mark.parametrize(("window", "kind"), [((1, 3), "winograd_line"), ((3, 3), "winograd")])
def test_winograd_works_where_a_free_size_turns_out_too_small_for_it(rng, monkeypatch, window, kind):
    CpuBackend()  # registers the kernels
    (found,) = (it for it in tuned.registered["cpu", Conv] if it.kernel.__name__ == kind)
    monkeypatch.setitem(tuned.registered, ("cpu", Conv), [replace(found, applies=lambda *_: True)])
    weight, op = normal(rng, 60, *window, 48), Conv(pads=[(taps // 2,) * 2 for taps in window])
    graph = check(lambda x: op(x, weight), normal(rng, 1, 1, 2, 48))
    assert kernel_kinds(graph, "avx2") == [kind]


@pytest.mark.seeds(4)
@pytest.mark.parametrize(("window", "inputs"), [((1, 1), 4100), ((3, 3), 700), ((2, 1), 2309)])
def test_long_sums_take_several_passes(rng, seed, window, inputs):
    weight, bias = normal(rng, 70, *window, inputs), normal(rng, 70)
    op = Conv(strides=(2, 1), pads=[(1, 0), (0, 1)])
    check(lambda x: Relu()(op(x, weight, bias)), normal(rng, 1, 9, 7, inputs), seed=seed)


@pytest.mark.seeds(16)
def test_planar_input(rng, seed):
    channels = pick(rng, [3, 20])
    size = pick(rng, [1, 3])
    weight, op = normal(rng, 17, size, size, channels), Conv(strides=(2, 2), pads=[(1, 1), (1, 1)])
    x = normal(rng, 2, channels, 23, 37)
    free = free_axes(rng, [0, 2, 3], chance=0.5)
    check(
        lambda x: Transpose(order=(0, 3, 1, 2))(op(Transpose(order=(0, 2, 3, 1))(x), weight)), x, seed=seed, free=free
    )


@pytest.mark.seeds(24)
def test_transposed(rng, seed):
    rank, groups = pick(rng, [1, 2, 2, 3]), pick(rng, [1, 1, 2])
    window, inputs, outputs = integers(rng, 1, 4, rank), pick(rng, [1, 5, 16]), pick(rng, [1, 3, 18])
    op = ConvTranspose(
        groups=groups,
        strides=integers(rng, 1, 3, rank),
        dilations=integers(rng, 1, 2, rank),
        pads=[integers(rng, 0, 1, 2) for _ in range(rank)],
        output_padding=integers(rng, 0, 2, rank),
    )
    x = normal(rng, 2, *integers(rng, 3, 6, rank), groups * inputs)
    weight, bias = normal(rng, groups * outputs, *window, inputs), normal(rng, groups * outputs)
    if rng.random() < 0.15:
        check(op, x, weight, bias, seed=seed)
    else:
        check(lambda x: op(x, weight, bias), x, seed=seed, free=free_axes(rng, range(rank + 1)))


@pytest.mark.parametrize("size", [1, 3])
def test_few_channels_with_any_stride(rng, size):
    weight, op, x = normal(rng, 5, size, size, 3), Conv(pads=[(1, 0), (2, 1)]), normal(rng, 1, 3, 6, 7)
    check(lambda x: op(x.transpose(0, 2, 3, 1), weight), x, free={(0, 2): "height", (0, 3): "width"})
    check(lambda x: op(x.transpose(0, 2, 3, 1)[..., ::-1], weight), x)


def test_free_sizes_stay_quick_to_compile_through_many_layers(rng):
    """Each layer's size mentions the last one's several times. Walked as a tree, this would never finish."""

    def network(x):
        for _ in range(30):
            size = x.shape[1]
            total = dims.maximum(dims.maximum(size // 2, size % 7) % 3, size % 5 - 1)
            x = Conv(pads=[(total // 2, total - total // 2)])(x, np.ones((1, 2, 1), np.float32))
        return x

    check(network, normal(rng, 1, 50, 1), free={(0, 1): "length"})


def test_by_hand():
    x = np.arange(1, 6, dtype=np.float32).reshape(1, 5, 1)
    weight = np.array([1, 10, 100], np.float32).reshape(1, 3, 1)
    assert Conv(strides=(2,), pads=[(1, 1)]).reference(x, weight).ravel().tolist() == [210, 432, 54]
    assert ConvTranspose(strides=(2,)).reference(x[:, :2], weight).ravel().tolist() == [1, 10, 102, 20, 200]


@pytest.mark.parametrize("groups", [1, 16])
def test_empty_batch(rng, groups):
    weight = normal(rng, 16, 3, 3, 16 // groups)
    check(lambda x: Conv(groups=groups)(x, weight), normal(rng, 0, 40, 40, 16), free={(0, 0): "batch"})


@pytest.mark.seeds(3)
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 1), (12, 2)])
def test_a_window_over_few_inputs_to_fewer_outputs(rng, seed, inputs, outputs):
    weight, op = normal(rng, outputs, 3, 3, inputs), Conv(pads=[(1, 1), (1, 0)])
    graph = check(lambda x: op(x, weight), normal(rng, 2, 5, 23, inputs), seed=seed)
    assert kernel_kinds(graph, "avx512") == ["few_outputs"]
