"""Element-wise operators, activations and normalisation."""

import numpy as np
import pytest

from tests.formats.tflite.models import NONE, RELU, RELU6, RELU_N1_TO_1, Builder, OpResolverType, check, uniform
from tests.support import integers, normal, pick

UNARY = (
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX L2_NORMALIZATION NEG RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"
)
COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"


def broadcasting(rng):
    shape = integers(rng, 1, 5, rng.integers(1, 5))
    other = tuple(pick(rng, [1, size]) for size in shape[rng.integers(len(shape) + 1) :])
    return (shape, other)[:: pick(rng, [1, -1])]


@pytest.mark.seeds(2)
def test_functions_of_one_input(rng):
    b = Builder()
    x = b.input(3 * normal(rng, *integers(rng, 2, 7, rng.integers(1, 5))), free=[0])
    positive = b.EXP(x)
    check(
        b,
        *(b.node(kind, x) for kind in UNARY.split()),
        *(b.node(kind, positive) for kind in ("LOG", "SQRT", "RSQRT")),
        *(b.GELU(x, approximate=approximate) for approximate in (False, True)),
        b.LEAKY_RELU(x, alpha=rng.uniform(-1, 2)),
        *(b.SOFTMAX(x, beta=beta) for beta in (1, rng.uniform(0.1, 3))),
        b.FAKE_QUANT(x, min=rng.uniform(-4, 0), max=rng.uniform(0.5, 4), numBits=pick(rng, [4, 8])),
    )


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_functions_of_two_inputs(rng, dtype):
    b = Builder()
    first, second = ((4 * normal(rng, *shape)).astype(dtype) for shape in broadcasting(rng))
    x, y = b.input(first), pick(rng, [b.input, b.constant])(np.where(second == 0, dtype(3), second))
    activations = [NONE, RELU, RELU_N1_TO_1, RELU6]
    check(
        b,
        *(b.node(kind, x, y, fusedActivationFunction=pick(rng, activations)) for kind in ("ADD", "SUB", "MUL", "DIV")),
        *(b.node(kind, x, y) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")),
        *(b.node(kind, x, y, dtype=bool) for kind in COMPARISONS.split()),
        b.POW(x, dtype(3)),
        b.POW(b.input(abs(first) + dtype(1)), b.input(abs(second) % 5)),
        b.ADD_N(x, b.input(first * 2), x),
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_comparing_quantized_tensors(rng, dtype):
    b, zeros = Builder(), (0, 0) if dtype == np.int16 else integers(rng, 0, 20, 2)
    x, y = (b.input(rng.integers(0, 30, (40, 9), dtype), (rng.uniform(1e-4, 0.01), zero)) for zero in zeros)
    check(b, *(b.node(kind, x, y, dtype=bool) for kind in COMPARISONS.split()))


def test_a_free_size_broadcasts_when_it_is_one(rng):
    b = Builder()
    b.ADD(b.input(normal(rng, 3, 4), free=[0], name="a"), b.input(normal(rng, 3, 4), free=[0], name="b"))
    check(b, feeds=[{"a": normal(rng, m, 4), "b": normal(rng, n, 4)} for m, n in [(3, 3), (1, 5), (2, 1)]])


@pytest.mark.seeds(2)
def test_logic_and_selection(rng):
    b = Builder()
    shape, other = broadcasting(rng)
    p, q = (b.input(rng.random(sizes) < 0.5) for sizes in (shape, other))
    x, y, rows = b.input(normal(rng, 4, 3)), b.input(normal(rng, 4, 3)), b.input(rng.random(4) < 0.5)
    check(
        b,
        *(b.LOGICAL_AND(p, q), b.LOGICAL_OR(p, q), b.LOGICAL_NOT(p)),
        b.SELECT_V2(
            p, b.input(normal(rng, *other)), np.float32(7), dtype=np.float32, shape=np.broadcast_shapes(shape, other)
        ),
        b.SELECT(rows, x, y, dtype=np.float32),
        b.SELECT(b.LESS(x, y, dtype=bool), x, y, dtype=np.float32),
    )


def test_atan2_in_every_quadrant_and_on_the_axes():
    b, points = Builder(), np.array([-2, -0.0, 0, 0.5, 3], np.float32)
    b.ATAN2(*map(b.input, np.meshgrid(points, points)))
    check(b)


def test_casts_and_bits(rng):
    b = Builder()
    x, n = b.input(abs(normal(rng, 3, 4)) * 30), b.input(uniform(rng, np.int32, 3, 2))
    check(
        b,
        *(b.CAST(x, dtype=dtype) for dtype in (np.int32, np.uint8, np.int64, bool, np.float16)),
        *(b.CAST(n, dtype=dtype) for dtype in (np.float32, np.int16)),
        *(b.BITCAST(n, dtype=dtype) for dtype in (np.uint32, np.int16, np.uint8, np.int64)),
        b.BITWISE_XOR(n, uniform(rng, np.int32, 2)),
        b.RIGHT_SHIFT(n, np.array([3, 31], np.int32)),
        b.BUCKETIZE(x, boundaries=[5, 11.5, 30], dtype=np.int32),
    )


@pytest.mark.seeds(2)
def test_prelu_and_local_response_normalization(rng):
    b, shape = Builder(), integers(rng, 1, 7, 4)
    x = b.input(normal(rng, *shape))
    options = {"radius": rng.integers(9), "bias": rng.uniform(0.5, 2), "alpha": rng.random(), "beta": rng.random()}
    outputs = b.PRELU(x, normal(rng, 1, 1, shape[3])), b.LOCAL_RESPONSE_NORMALIZATION(x, **options)
    # The reference kernel leaves out the last channel of each window, unlike TensorFlow and LiteRT's default.
    check(b, *outputs, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
