"""What Android's cases leave out."""

from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Driver, DriverError, Lifetime, Operand
from opsmith.nnapi import OperandType as Type
from opsmith.nnapi import OperationType as Op
from tests.nnapi.small_models import constant, fed, returned, single

BATCH, FEATURES, UNITS = 2, 3, 4


def run(model, *inputs):
    return Driver(backends=["cpu"], threads=1).prepare(model).run(list(inputs))


def omitted(type=Type.TENSOR_FLOAT32):
    return Operand(type, lifetime=Lifetime.NO_VALUE)


def tensor(array):
    return constant(array, Type.TENSOR_FLOAT32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_quantized_lstm_without_norms_keeps_its_biases(rng):
    signed, symmetric, wide = Type.TENSOR_QUANT8_ASYMM_SIGNED, Type.TENSOR_QUANT8_SYMM, Type.TENSOR_QUANT16_SYMM
    weights, recurrent = (rng.integers(-127, 128, (4, UNITS, width)) for width in (FEATURES, UNITS))
    biases = rng.integers(-(2**14), 2**14, (4, UNITS))
    x, hidden = (rng.integers(-128, 128, (BATCH, width), np.int8) for width in (FEATURES, UNITS))
    cell = rng.integers(-(2**11), 2**11, (BATCH, UNITS), np.int16)
    states = [((BATCH, UNITS), signed, 2**-7), ((BATCH, UNITS), wide, 2**-11)]
    inputs = [
        replace(fed(x.shape, signed), scale=2**-7),
        *(replace(constant(it, symmetric), scale=2**-7) for it in (*weights, *recurrent)),
        *[replace(omitted(wide), scale=1)] * 3,
        *(constant(it, Type.TENSOR_INT32) for it in biases),
        replace(omitted(symmetric), scale=1),
        omitted(Type.TENSOR_INT32),
        *(replace(fed(shape, type), scale=scale) for shape, type, scale in states),
        *[replace(omitted(wide), scale=1)] * 4,
        *[constant(0, Type.FLOAT32)] * 6,
        constant(0),
        constant(2**-7, Type.FLOAT32),
    ]
    outputs = [replace(returned(shape, type), scale=scale) for shape, type, scale in (*states, states[0])]
    _, new_cell, y = run(single(Op.QUANTIZED_LSTM, inputs, *outputs), x, hidden, cell)

    i, f, c, o = (x @ weights.swapaxes(1, 2) + hidden @ recurrent.swapaxes(1, 2) + biases[:, None]) * 2.0**-14
    expected = sigmoid(f) * cell * 2.0**-11 + sigmoid(i) * np.tanh(c)
    np.testing.assert_allclose(new_cell, expected * 2**11, atol=2)
    np.testing.assert_allclose(y, sigmoid(o) * np.tanh(expected) * 2**7, atol=1)


def rnn(weights, recurrent, bias, activation, time_major=1):
    inputs = [fed((5, BATCH, FEATURES)), *map(tensor, (weights, recurrent, bias)), fed((BATCH, UNITS))]
    settings = constant(activation), constant(time_major)
    return single(Op.UNIDIRECTIONAL_SEQUENCE_RNN, [*inputs, *settings], returned((5, BATCH, UNITS)))


@pytest.mark.parametrize(("activation", "function"), [(0, np.positive), (3, lambda x: x.clip(0, 6)), (6, sigmoid)])
def test_rnn_activations(rng, activation, function):
    shapes = (UNITS, FEATURES), (UNITS, UNITS), (UNITS,), (5, BATCH, FEATURES), (BATCH, UNITS)
    weights, recurrent, bias, x, hidden = (rng.standard_normal(shape, np.float32) for shape in shapes)
    (y,) = run(rnn(weights, recurrent, bias, activation), x, hidden)
    for now, found in zip(x, y, strict=True):
        hidden = function(now @ weights.T + hidden @ recurrent.T + bias)
        np.testing.assert_allclose(found, hidden, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("biases", "activation", "time_major", "cause"),
    [(1, 1, 1, r"bias must have the shape \[4\]"), (UNITS, 5, 1, "activation 5"), (UNITS, 1, 2, "time_major")],
)
def test_bad_rnn(biases, activation, time_major, cause):
    model = rnn(np.ones((UNITS, FEATURES)), np.ones((UNITS, UNITS)), np.ones(biases), activation, time_major)
    with pytest.raises(DriverError, match=cause):
        run(model, np.ones((5, BATCH, FEATURES), np.float32), np.ones((BATCH, UNITS), np.float32))
