import numpy as np

from benchmarks import store
from tests.formats.tflite.models import RELU, SAME, Builder, ints, uniform
from tests.formats.tflite.test_damage import layer, network
from tests.support import normal

SHARED = store.SHARED / "models/tflite"


def _floats(rng):
    b = Builder()
    x = b.input(normal(rng, 1, 4, 4, 2), free=[0])
    x = b.DEPTHWISE_CONV_2D(x, normal(rng, 1, 2, 2, 4), normal(rng, 4), strideH=1, strideW=1, depthMultiplier=2)
    x = b.DEPTH_TO_SPACE(b.RESIZE_BILINEAR(x, ints(3, 2), alignCorners=True), blockSize=2)
    x = b.MIRROR_PAD(b.TRANSPOSE(x, ints(0, 2, 1, 3)), ints(0, 0, 1, 0, 0, 1, 0, 0).reshape(4, 2))
    first, second = b.SPLIT_V(x, ints(2, -1), np.int32(1), numSplits=2, outputs=2)
    x = b.CONCATENATION(second, b.GATHER(first, ints(1, 0, 1), axis=1), axis=1)
    return b.content(b.ARG_MAX(b.MEAN(x, ints(1), keepDims=True), np.int32(2), dtype=np.int32, outputType=2))


def _integers(rng):
    b = Builder()
    x = b.input(uniform(rng, np.int8, 1, 4, 4, 2), (0.1, 1))
    x = b.ADD(x, b.constant(uniform(rng, np.int8, 2), (0.05, -3)), q=(0.2, 5), fusedActivationFunction=RELU)
    x = b.AVERAGE_POOL_2D(b.MUL(x, x, q=(0.7, 0)), padding=SAME, strideH=2, strideW=2, filterHeight=3, filterWidth=2)
    x = b.FULLY_CONNECTED(b.MEAN(x, ints(1, 2)), b.constant(uniform(rng, np.int8, 3, 2), (0.01, 0)), None)
    return b.content(b.QUANTIZE(b.LOGISTIC(x, q=(1 / 256, -128)), dtype=np.uint8, q=(1 / 256, 0)))


def seeds():
    rng = np.random.default_rng(0)
    return [layer(rng).content(), network(rng), _floats(rng), _integers(rng)]


def more_seeds():
    return seeds() + [path.read_bytes() for path in sorted(SHARED.glob("*.tflite")) if path.stat().st_size < 16_000]
