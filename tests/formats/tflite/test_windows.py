"""Convolution, pooling, products and resizing, in floats and with dynamic-range weights."""

import numpy as np
import pytest

from tests.formats.tflite.models import SAME, VALID, Builder, assert_same, check, ints, loaded, sessions, uniform
from tests.support import integers, normal, pick


def window(rng, axes="HW", dilated=True):
    options = {"padding": pick(rng, [SAME, VALID]), "fusedActivationFunction": rng.integers(4)}
    options |= {f"stride{axis}": rng.integers(1, 4) for axis in axes}
    return options | {f"dilation{axis}Factor": rng.integers(1, 3) for axis in axes if dilated}


def weights(b, rng, kind, *shape, axis=0):
    """Float, or int8 with one scale or many."""
    if kind == "float":
        return normal(rng, *shape)
    scales = rng.uniform(0.002, 0.02, shape[axis] if kind == "per_channel" else 1)
    return b.constant(uniform(rng, np.int8, *shape).clip(-127, 127), (scales, 0, axis))


def image(b, rng, channels):
    return b.input(normal(rng, rng.integers(1, 3), *integers(rng, 5, 12, 2), channels), free=pick(rng, [(), (0, 1, 2)]))


@pytest.mark.seeds(2)
@pytest.mark.parametrize("kind", ["float", "per_tensor", "per_channel"])
def test_conv(rng, kind):
    b, groups, depth = Builder(), 1 if kind == "per_tensor" else pick(rng, [1, 1, 2]), rng.integers(1, 9)
    outputs = groups * rng.integers(2, 9)
    weight = weights(b, rng, kind, outputs, *integers(rng, 1, 3, 2), depth)
    b.CONV_2D(image(b, rng, groups * depth), weight, normal(rng, outputs), **window(rng, dilated=kind != "per_tensor"))
    check(b)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("kind", ["float", "per_channel"])
def test_depthwise_conv(rng, kind):
    b, depth, multiplier = Builder(), rng.integers(2, 11), rng.integers(1, 3)
    weight = weights(b, rng, kind, 1, *integers(rng, 1, 3, 2), depth * multiplier, axis=3)
    bias = normal(rng, depth * multiplier)
    b.DEPTHWISE_CONV_2D(image(b, rng, depth), weight, bias, depthMultiplier=multiplier, **window(rng))
    check(b)


@pytest.mark.seeds(3)
@pytest.mark.parametrize(("kind", "is_constant"), [("float", True), ("float", False), ("per_channel", True)])
def test_transpose_conv(rng, kind, is_constant):
    b, options, taps = Builder(), window(rng, dilated=False), np.array(integers(rng, 1, 4, 2))
    space, strides = np.array(integers(rng, 4, 11, 2)), np.array([options["strideH"], options["strideW"]])
    cells = -(-(space if options["padding"] == SAME else space - taps + 1) // strides)
    shape = (b.constant if is_constant else b.input)(ints(2, *space, 5))
    x, bias = b.input(normal(rng, 2, *cells, 3)), [normal(rng, 5)] * rng.integers(2)
    b.TRANSPOSE_CONV(shape, weights(b, rng, kind, 5, *taps, 3), x, *bias, dtype=np.float32, **options)
    check(b)


@pytest.mark.seeds(2)
def test_conv_3d_and_its_transpose(rng):
    b, options, shape = Builder(), window(rng, "DHW"), (2, *integers(rng, 5, 8, 3), 3)
    weight = normal(rng, *integers(rng, 1, 3, 3), 3, 4)
    y = b.CONV_3D(b.input(normal(rng, *shape)), weight, normal(rng, 4), **options)
    check(b, y, b.CONV_3D_TRANSPOSE(ints(*shape), weight, y, normal(rng, 3), dtype=np.float32, **options))


@pytest.mark.seeds(2)
def test_pooling(rng):
    b = Builder()
    x, sizes = image(b, rng, 5), {"filterHeight": rng.integers(1, 5), "filterWidth": rng.integers(1, 5)}
    kinds = "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"
    check(b, *(b.node(kind, x, **sizes, **window(rng, dilated=False)) for kind in kinds))


@pytest.mark.parametrize(("kind", "pool"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
def test_custom_3d_pooling(rng, kind, pool):
    b, x = Builder(), normal(rng, 2, 5, 6, 7, 3)
    options = {"data_format": "NDHWC", "padding": "VALID", "ksize": [1, 2, 3, 1, 1], "strides": [1, 1, 2, 3, 1]}
    y = b.node(kind, b.input(x), custom=options)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3, 1), (1, 2, 3))[:, :, ::2, ::3]
    for session in sessions(loaded(b.content())):
        assert_same(session.run(b.feed), {b.name(y): pool(windows, (-3, -2, -1))})


@pytest.mark.seeds(3)
@pytest.mark.parametrize("kind", ["float", "per_tensor", "per_channel"])
def test_fully_connected(rng, kind):
    b, (depth, units), keep = Builder(), integers(rng, 2, 40, 2), pick(rng, [False, True])
    rows = normal(rng, 2, 3, depth)
    rows[0, 1] = 0
    b.FULLY_CONNECTED(
        b.input(rows if keep else rows.reshape(2, -1), free=pick(rng, [(), (0,)])),
        weights(b, rng, kind, units, depth),
        pick(rng, [None, normal(rng, units)]),
        keepNumDims=keep,
        asymmetricQuantizeInputs=pick(rng, [False, True]),
        fusedActivationFunction=rng.integers(4),
    )
    check(b)


@pytest.mark.seeds(3)
@pytest.mark.parametrize("kind", ["float", "per_tensor"])
def test_batch_matmul(rng, kind):
    b, (m, k, n), flips = Builder(), integers(rng, 1, 20, 3), integers(rng, 0, 1, 2)
    left = b.input(normal(rng, 2, 1, *((k, m) if flips[0] else (m, k))))
    right = weights(b, rng, kind, *pick(rng, [(), (3,)]), *((n, k) if flips[1] else (k, n)))
    b.BATCH_MATMUL(left, right, adjX=flips[0], adjY=flips[1], asymmetricQuantizeInputs=pick(rng, [False, True]))
    check(b)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resize(rng, kind):
    b = Builder()
    x, size = image(b, rng, 3), pick(rng, [b.input, b.constant])(ints(*integers(rng, 1, 30, 2)))
    check(b, *(b.node(kind, x, size, **options) for options in ({}, {"alignCorners": 1}, {"halfPixelCenters": 1})))


@pytest.mark.parametrize("lengths", [(1, 16), (4, 8)])
def test_a_spectrum_can_be_moved_and_taken_apart(rng, lengths):
    b = Builder()
    spectrum = b.RFFT2D(b.input(normal(rng, 3, lengths[0], 12)), ints(*lengths), dtype="complex64")
    flat = b.RESHAPE(spectrum, ints(3, -1))
    check(b, *(b.node(kind, flat, dtype=np.float32) for kind in ("REAL", "IMAG", "COMPLEX_ABS")))
