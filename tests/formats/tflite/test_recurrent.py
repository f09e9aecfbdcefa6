"""Layers with variable tensors. Each is run several times, so that its state counts."""

import numpy as np
import pytest

from tests.formats.tflite.models import NONE, RELU, RELU6, TANH, Builder, assert_same, check, loaded, sessions, uniform
from tests.support import integers, normal, pick

BATCH, TIME, DEPTH = 2, 4, 7


def weights(b, rng, kind, *shape):
    if kind == "float":
        return normal(rng, *shape) / 2
    return b.constant(uniform(rng, np.int8, *shape).clip(-127, 127), (rng.uniform(0.002, 0.008), 0))


def feeds(b, rng):
    def like(x):
        return normal(rng, *x.shape) if x.dtype.kind == "f" else uniform(rng, x.dtype, *x.shape)

    return [{name: like(x) for name, x in b.feed.items()} for _ in range(3)]


def lstm_weights(b, rng, kind, units, width, coupled, peepholes, projected):
    """The 17 inputs that follow the sequence."""

    def each(make, count=4):
        return [None if coupled and gate == 0 else make() for gate in range(count)]

    def bias(size):
        return b.constant(rng.integers(-3000, 3000, size, np.int32), (1e-4, 0)) if kind == "int8" else normal(rng, size)

    def peephole():
        return b.constant(uniform(rng, np.int16, units), (1e-5, 0)) if kind == "int8" else weights(b, rng, kind, units)

    return [
        *each(lambda: weights(b, rng, kind, units, DEPTH)),
        *each(lambda: weights(b, rng, kind, units, width)),
        *(each(peephole, 3) if peepholes else [None] * 3),
        *each(lambda: bias(units)),
        *([weights(b, rng, kind, width, units), bias(width)] if projected else [None] * 2),
    ]


def sequence(rng, kind):
    """A shape, and the options that go with it."""
    if "SEQUENCE" not in kind:
        return (BATCH, DEPTH), {}
    time_major = pick(rng, [False, True])
    return ((TIME, BATCH, DEPTH) if time_major else (BATCH, TIME, DEPTH)), {"timeMajor": time_major}


@pytest.mark.seeds(4)
@pytest.mark.parametrize("numbers", ["float", "hybrid"])
def test_lstm(rng, numbers, seed):
    b, kind, units = Builder(), "UNIDIRECTIONAL_SEQUENCE_LSTM" if seed % 3 else "LSTM", rng.integers(3, 20)
    (shape, options), (coupled, peepholes) = sequence(rng, kind), integers(rng, 0, 1, 2)
    projected, normalised = integers(rng, 0, 1, 2) if seed % 2 else (0, 0)
    width = 5 if projected else units
    b.node(
        kind,
        b.input(np.zeros(shape, np.float32)),
        *lstm_weights(b, rng, numbers, units, width, coupled, peepholes, projected),
        *(b.variable(np.float32, (BATCH, size)) for size in (width, units)),
        *(normal(rng, units) if normalised and gate >= coupled else None for gate in range(4)),
        fusedActivationFunction=pick(rng, [TANH, TANH, RELU, RELU6]),
        cellClip=pick(rng, [0, 0.8]),
        projClip=pick(rng, [0, 0.6]),
        asymmetricQuantizeInputs=pick(rng, [False, True]),
        **options,
    )
    check(b, feeds=feeds(b, rng), tolerance=1e-4)


@pytest.mark.seeds(5)
def test_integer_lstm(rng, seed):
    b, kind, units = Builder(), "UNIDIRECTIONAL_SEQUENCE_LSTM" if seed % 3 else "LSTM", rng.integers(3, 40)
    (shape, options), (coupled, peepholes, projected) = sequence(rng, kind), integers(rng, 0, 1, 3)
    width, state = 5 if projected and not peepholes else units, (rng.uniform(0.004, 0.01), rng.integers(-20, 20))
    gated, normalised = (0.007, rng.integers(-9, 9)) if projected else state, seed % 4 == 3
    sums = [b.tensor(np.int16, q=(rng.uniform(2e-4, 9e-4), 0)) for _ in range(4)]
    norms = [b.constant(uniform(rng, np.int16, units), (4e-5, 0)) for _ in range(4)]
    b.node(
        kind,
        b.input(np.zeros(shape, np.int8), (0.03, rng.integers(-128, 128))),
        *lstm_weights(b, rng, "int8", units, width, coupled, peepholes, projected),
        b.variable(np.int8, (BATCH, width), state),
        b.variable(np.int16, (BATCH, units), (2.0 ** rng.integers(-15, -8), 0)),
        *(norm if normalised and gate >= coupled else None for gate, norm in enumerate(norms)),
        intermediates=[*sums, b.tensor(np.int8, q=gated)],
        q=state,
        fusedActivationFunction=TANH,
        cellClip=pick(rng, [0, 0.8, 10]),
        projClip=pick(rng, [0, 0.6]),
        **options,
    )
    graph = check(b, feeds=feeds(b, rng))
    assert [node.op.kind for node in graph.nodes].count("Loop") <= 1  # the state and the output share it


@pytest.mark.seeds(2)
def test_bidirectional_lstm(rng):
    b, (shape, options) = Builder(), sequence(rng, "SEQUENCE")
    merged = options["timeMajor"]  # otherwise LiteRT reads past its state
    b.BIDIRECTIONAL_SEQUENCE_LSTM(
        b.input(np.zeros(shape, np.float32)),
        *(it for _ in range(2) for it in lstm_weights(b, rng, "float", 6, 6, *integers(rng, 0, 1, 2), False)),
        *(b.variable(np.float32, (BATCH, 6)) for _ in range(4)),
        *[None] * 9,
        fusedActivationFunction=TANH,
        mergeOutputs=merged,
        outputs=2 - merged,
        **options,
    )
    check(b, feeds=feeds(b, rng))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("numbers", ["float", "hybrid"])
@pytest.mark.parametrize("kind", ["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"])
def test_rnn(rng, kind, numbers):
    b, (shape, options), units = Builder(), sequence(rng, kind), rng.integers(2, 12)

    def direction():
        matrices = (weights(b, rng, numbers, units, size) for size in (DEPTH, units))
        return [*matrices, normal(rng, units), b.variable(np.float32, (BATCH, units))]

    inputs = [b.input(np.zeros(shape, np.float32)), *direction()]
    if kind.startswith("BI") and numbers == "hybrid" and options["timeMajor"]:  # LiteRT runs it once for each step
        b.graph.tensors[inputs[0]].shape[0], b.feed = 1, {name: x[:1] for name, x in b.feed.items()}
    if kind.startswith("BI"):
        inputs, options = [*inputs, *direction(), None, None, None], {**options, "outputs": 2}
    b.node(kind, *inputs, fusedActivationFunction=pick(rng, [NONE, RELU, RELU6, TANH]), **options)
    check(b, feeds=feeds(b, rng), tolerance=1e-4)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("numbers", ["float", "hybrid", "int8"])
def test_svdf(rng, numbers):
    b, (rank, units, memory) = Builder(), integers(rng, 1, 4, 3)
    filters = rank * units
    features = weights(b, rng, numbers, filters, DEPTH)
    if numbers == "int8":
        x = b.input(np.zeros((BATCH, DEPTH), np.int8), (0.03, 11))
        state = b.variable(np.int16, (BATCH, filters * memory), (2e-3, 0))
        times = b.constant(uniform(rng, np.int16, filters, memory) // 8, (2e-4, 0))
        bias = uniform(rng, np.int32, units) >> 12
    else:
        x, state = b.input(np.zeros((BATCH, DEPTH), np.float32)), b.variable(np.float32, (BATCH, filters * memory))
        times, bias = weights(b, rng, numbers, filters, memory), normal(rng, units)
    b.SVDF(x, features, times, bias, state, rank=rank, fusedActivationFunction=RELU)
    check(b, feeds=feeds(b, rng) + feeds(b, rng))


def test_a_reset_starts_the_state_anew(rng):
    b = Builder()
    x = b.input(normal(rng, BATCH, DEPTH))
    y = b.RNN(x, normal(rng, 3, DEPTH), normal(rng, 3, 3), normal(rng, 3), b.variable(np.float32, (BATCH, 3)))
    for session in sessions(loaded(b.content())):
        first, second = session.run(b.feed), session.run(b.feed)
        assert not np.allclose(first[b.name(y)], second[b.name(y)])
        session.reset()
        assert_same(session.run(b.feed), first, tolerance=0)
