"""Channels-first networks are written channels-last, with no transposes inside."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from tests.formats.tflite.writing.files import Written
from tests.support import assert_close, graph_of, normal


def first(layer):
    """As a reader wraps a layer of a channels-first format."""

    def wrapped(x, *inputs, **attributes):
        y = layer(x.transpose(0, *range(2, x.rank), 1), *inputs, **attributes)
        return y.transpose(0, y.rank - 1, *range(1, y.rank - 1))

    return wrapped


def conv(rng, x, outputs=8, size=3, groups=1, **attributes):
    weight = normal(rng, outputs, *[size] * (x.rank - 2), x.shape[1] // groups) / 5
    pads = [(size // 2, size // 2)] * (x.rank - 2)
    return first(ops.conv)(x, weight, normal(rng, outputs), groups=groups, pads=pads, **attributes)


def dense(rng, x, outputs=5):
    return x @ (normal(rng, x.shape[-1], outputs) / 9) + normal(rng, outputs)


def resnet(rng, x):
    x = ops.batch_norm(conv(rng, x, strides=(2, 2)), *normal(rng, 3, 8), np.ones(8, np.float32), axis=1)
    x = first(ops.max_pool)(ops.relu(x), window=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1)))
    x = ops.relu(x + conv(rng, ops.relu(conv(rng, x))))
    return dense(rng, ops.mean(x, axes=(2, 3), keepdims=True).reshape(-1, 8))


def mobilenet(rng, x):
    x = ops.hard_swish(conv(rng, ops.clip(conv(rng, x * normal(rng, 3, 1, 1)), low=0, high=6), groups=8))
    gates = ops.hard_sigmoid(dense(rng, ops.mean(x, axes=(2, 3)), 8))
    return conv(rng, x * gates.reshape(-1, 8, 1, 1), size=1)


def flatten(rng, x):
    return ops.softmax(dense(rng, ops.relu(conv(rng, x).reshape(-1, 8 * 8 * 12))))


def unet(rng, x):
    skip = ops.prelu(conv(rng, ops.pad(x, pads=((0, 0), (0, 0), (2, 2), (0, 0)), mode="reflect")), normal(rng, 8, 1, 1))
    low = conv(rng, first(ops.average_pool)(skip, window=(2, 2), strides=(2, 2)))
    ups = [ops.resize(low, shape=skip.shape, mode=mode) for mode in ("nearest", "linear")]
    return ops.softmax(conv(rng, ops.concat(skip, *ups, axis=1)), axis=1)


def shuffle(rng, x):
    y = conv(rng, x).reshape(-1, 2, 4, 8, 12).transpose(0, 2, 1, 3, 4).reshape(-1, 8, 8, 12)
    return conv(rng, ops.concat(y[:, :4], conv(rng, y[:, 4:], 4), axis=1), groups=2)


def heads(rng, x):
    levels = [conv(rng, x), conv(rng, x, strides=(2, 2))]
    boxes = [y.transpose(0, 2, 3, 1).reshape(x.shape[0], -1, 4) for y in levels]
    return ops.softmax(ops.concat(*boxes, axis=1))


def flat_heads(rng, x):
    y = ops.concat(*(conv(rng, x, strides=(n, n)).reshape(x.shape[0], 8, -1) for n in (1, 2)), axis=2)
    return ops.concat(y[:, :4] * normal(rng, 120), ops.sigmoid(y[:, 4:]), axis=1)


def pixel_shuffle(rng, x):
    y = conv(rng, x, 12).reshape(-1, 3, 2, 2, 8, 12).transpose(0, 1, 4, 2, 5, 3).reshape(-1, 3, 16, 24)
    return y + ops.resize(x, shape=y.shape, mode="linear")


def pixel_unshuffle(rng, x):
    return conv(rng, conv(rng, x, 4).reshape(-1, 4, 4, 2, 6, 2).transpose(0, 1, 3, 5, 2, 4).reshape(-1, 16, 4, 6))


def sound(rng, x):
    return ops.argmax(conv(rng, ops.relu(conv(rng, x.reshape(-1, 3, 96))), dilations=(2,)), axis=1, keepdims=False)


def instance_norm(rng, x):
    return conv(rng, ops.standardize(conv(rng, x), axes=(2, 3)))


# And whether its output is channels-first.
NETWORKS = {
    resnet: False, mobilenet: True, flatten: False, unet: True, shuffle: True, heads: False, flat_heads: True,
    pixel_shuffle: True, pixel_unshuffle: True, sound: False, instance_norm: True,
}  # fmt: skip


def last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


@pytest.mark.parametrize("batch", [1, "free"])
@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.__name__)
def test_floats(rng, network, batch):
    x = normal(rng, 1 if batch == 1 else 2, 3, 8, 12)
    graph = graph_of(lambda x: network(rng, x), x, free={} if batch == 1 else {(0, 0): "batch"})
    assert Written(graph).check({"x0": x}).counts["TRANSPOSE"] == 1 + NETWORKS[network]
    written, y = Written(graph, channels_last=True), opsmith.compile(graph, backends=["ref"])(x)
    assert written.counts["TRANSPOSE"] == 0
    assert_close(written.run({"x0": last(x)})["y0"], last(y) if NETWORKS[network] else y)


@pytest.mark.sampled(0.4)
@pytest.mark.parametrize("scheme", ["qasymm_s8", "qasymm_u8", "qsymm_s16"])
@pytest.mark.parametrize("network", [it for it in NETWORKS if it is not instance_norm], ids=lambda it: it.__name__)
def test_integers(rng, network, scheme):
    x = normal(rng, 2, 3, 8, 12)
    graph = graph_of(lambda x: network(rng, x), x)
    small = opsmith.quantize(graph, [{"x0": x}], scheme, integer_io=True, backends=["ref"], report=None)
    steps = ops.quantize(x, small.inputs["x0"].dtype, small.inputs["x0"].type.quantization)
    written, y = Written(small, channels_last=True), opsmith.compile(small, backends=["ref"])(steps)
    assert written.counts["TRANSPOSE"] == 0
    if (network, scheme) != (mobilenet, "qsymm_s16"):  # TFLite has no HARD_SWISH of 16 bits
        assert not written.float_tensors and not written.warnings
    actual, expected = written.run({"x0": last(steps)})["y0"], last(y) if NETWORKS[network] else y
    np.testing.assert_array_equal(actual, expected)


def test_ends_that_are_not_channels_first_stay(rng):
    def network(image, rows):
        return ops.conv(image, normal(rng, 4, 3, 3, 3)), dense(rng, rows)

    arrays = normal(rng, 1, 5, 6, 3), normal(rng, 2, 3, 4)
    Written(graph_of(network, *arrays), channels_last=True).check(dict(zip(("x0", "x1"), arrays, strict=True)))


def test_inputs_that_meet_before_the_first_layer_turn_together(rng):
    x = normal(rng, 1, 3, 5, 6)
    written = Written(graph_of(lambda a, b: conv(rng, a - b), x, x), channels_last=True)
    assert written.kinds == ["SUB", "CONV_2D"]
