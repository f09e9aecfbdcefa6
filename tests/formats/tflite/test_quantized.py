"""Each operator that computes on quantized tensors reaches its exact integer form through the reader."""

import numpy as np
import pytest

from tests.formats.tflite.models import Builder, check, ints, uniform
from tests.formats.tflite.test_windows import window
from tests.support import integers, pick

DTYPES = pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])


def q(rng, dtype, reach=4.0):
    """A quantization for real values that go to about `reach`."""
    limits = np.iinfo(dtype)
    zero_point = 0 if dtype == np.int16 else (limits.min + limits.max) // 2 + rng.integers(-40, 40)
    return np.float32(rng.uniform(1, 2) * 2 * reach / (limits.max - limits.min)), zero_point


def tensor(b, rng, dtype, *shape):
    return b.input(uniform(rng, dtype, *shape), q(rng, dtype), free=pick(rng, [(), (0,)]))


def layer(b, rng, x, *shape, axis=0):
    """A weight and a bias."""
    dtype, (scale, _) = b.types[x]
    if dtype == np.uint8:
        scales, weight = 0.004, b.constant(uniform(rng, dtype, *shape), (0.004, rng.integers(100, 150)))
    else:
        scales = rng.uniform(0.002, 0.006, pick(rng, [1, shape[axis]]))
        weight = b.constant(uniform(rng, np.int8, *shape).clip(-127, 127), (scales, 0, axis))
    bias = rng.integers(-9000, 9000, shape[axis], np.int64 if dtype == np.int16 else np.int32)
    return weight, b.constant(bias, (scale * scales, 0))


@pytest.mark.seeds(1)
@DTYPES
def test_products(rng, dtype):
    b, options = Builder(), {**window(rng, dilated=False), "padding": 0}
    x = tensor(b, rng, dtype, 2, 5, 6, 4)
    larger = ints(2, 5 * options["strideH"], 6 * options["strideW"], 3)
    weight, bias = layer(b, rng, x, 3, 3, 2, 4)
    outputs = [
        b.CONV_2D(x, weight, bias, q=q(rng, dtype), **window(rng)),
        b.DEPTHWISE_CONV_2D(
            x, *layer(b, rng, x, 1, 2, 3, 8, axis=3), depthMultiplier=2, q=q(rng, dtype), **window(rng)
        ),
        b.TRANSPOSE_CONV(larger, weight, x, bias, dtype=dtype, q=q(rng, dtype), **options),
        b.FULLY_CONNECTED(x, *layer(b, rng, x, 7, 24), q=q(rng, dtype, 16), fusedActivationFunction=rng.integers(4)),
    ]
    if dtype != np.uint8:
        outputs.append(b.BATCH_MATMUL(x, tensor(b, rng, dtype, 5, 3, 4), adjY=True, q=q(rng, dtype, 32)))
    check(b, *outputs)


@pytest.mark.seeds(1)
@DTYPES
def test_arithmetic(rng, dtype):
    b = Builder()
    x, y = tensor(b, rng, dtype, 3, 5, 16), pick(rng, [b.input, b.constant])(uniform(rng, dtype, 16), q(rng, dtype))
    same = b.input(uniform(rng, dtype, 3, 5, 16), b.types[x][1])
    outputs = [
        *(
            b.node(kind, x, y, q=q(rng, dtype, 8), fusedActivationFunction=rng.integers(4))
            for kind in ("ADD", "SUB", "MUL")
        ),
        *(b.node(kind, x, same) for kind in ("MAXIMUM", "MINIMUM")),
        b.CONCATENATION(x, tensor(b, rng, dtype, 3, 5, 2) if dtype == np.uint8 else same, axis=2),
    ]
    outputs += [b.PRELU(x, y, q=q(rng, dtype, 8))] * (dtype != np.int16)
    outputs += [b.SQUARED_DIFFERENCE(x, y, q=q(rng, dtype, 40))] if dtype == np.int8 else []
    check(b, *outputs)


def test_free_sizes_that_may_broadcast(rng):
    b = Builder()
    x, y = (b.input(uniform(rng, np.int8, size, 500), q(rng, np.int8), free=[0]) for size in (1, 8))
    check(b, b.ADD(x, y, q=q(rng, np.int8)), b.MUL(x, y, q=q(rng, np.int8)))


@pytest.mark.seeds(1)
@DTYPES
def test_functions(rng, dtype):
    b, limits = Builder(), np.iinfo(dtype)
    x, is_wide = tensor(b, rng, dtype, 9, 40), dtype == np.int16
    fraction, signed = ((2**-15, 0),) * 2 if is_wide else ((1 / 256, limits.min), (1 / 128, limits.min + 128))
    outputs = [
        *(b.node(kind, x, q=q(rng, dtype)) for kind in ("RELU", "RELU6")),
        b.LEAKY_RELU(x, alpha=0.3, q=q(rng, dtype)),
        b.LOGISTIC(x, q=fraction),
        b.TANH(x, q=signed),
        *(b.SOFTMAX(x, beta=beta, q=fraction) for beta in (1, 0.37)),
    ]
    if not is_wide:
        outputs += [b.node(kind, x, q=q(rng, dtype)) for kind in ("HARD_SWISH", "GELU", "RELU_N1_TO_1", "RELU_0_TO_1")]
        outputs += [b.LOG_SOFTMAX(x, q=(1 / 16, limits.max)), b.L2_NORMALIZATION(x, q=signed)]
    if dtype != np.uint8:
        outputs += [b.node(kind, x, q=q(rng, dtype)) for kind in ("ABS", "EXP", "NEG")]
        outputs.append(b.REDUCE_PROD(b.RESHAPE(x, ints(-1, 2, 5, 2)), ints(1, 3), q=q(rng, dtype, 50)))
    check(b, *outputs)


@pytest.mark.seeds(1)
@DTYPES
def test_pooling_reductions_and_resizing(rng, dtype):
    b, sizes, keep = Builder(), {"filterHeight": 3, "filterWidth": 2}, pick(rng, [False, True])
    x, size = tensor(b, rng, dtype, 2, 7, 6, 5), ints(*integers(rng, 2, 20, 2))
    check(
        b,
        *(b.node(kind, x, **sizes, **window(rng, dilated=False)) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")),
        *(b.node(kind, x, ints(1, 2), keepDims=keep, q=q(rng, dtype)) for kind in ("MEAN", "SUM")),
        b.MEAN(x, ints(-1), keepDims=keep),
        b.REDUCE_MAX(x, ints(1), keepDims=keep),
        b.RESIZE_BILINEAR(x, size, **pick(rng, [{}, {"alignCorners": 1}, {"halfPixelCenters": 1}])),
        b.RESIZE_NEAREST_NEIGHBOR(x, size),
    )
