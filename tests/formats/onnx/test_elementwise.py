"""Remainders, bits, tests for special values, and the functions whose ranges have edges."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, kinds, load, normal, single

torch = pytest.importorskip("torch")

EDGES = floats(0, -0.0, 1e-8, 0.5, -0.5, 1, -1, 7.25, -7.25, 1e20, np.inf, -np.inf, np.nan)


@pytest.mark.parametrize(
    "kind", ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_trigonometry(kind):
    expected = getattr(torch, kind.lower())(torch.from_numpy(EDGES).double()).float().numpy()
    check(single(kind, EDGES), expected=[expected])


def test_special_values():
    builder = Builder()
    x = builder.input(EDGES)
    infinite = [builder.IsInf(x, detect_negative=low, detect_positive=high) for low in (0, 1) for high in (0, 1)]
    check(builder, builder.IsNaN(x), *infinite)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("backend", BOTH)
def test_remainders_of_floats_are_exact(fmod, backend):
    expected = (torch.fmod if fmod else torch.remainder)(
        *(torch.from_numpy(x).double() for x in (EDGES[:, None], EDGES))
    )
    actual = compiled(load(single("Mod", EDGES[:, None], EDGES, opset=28, fmod=fmod)), backend)(EDGES[:, None])
    np.testing.assert_array_equal(actual, expected.float().numpy())


@pytest.mark.parametrize(("fmod", "expected"), [(0, [1, 2, -2, -1, 0, 0, 2]), (1, [1, -1, 1, -1, 0, 0, 2])])
def test_remainders_of_integers(fmod, expected):
    a, b = ints(7, -7, 7, -7, -(2**63), 5, 2**62 + 1), ints(3, 3, -3, -3, -1, 0, 3)
    check(single("Mod", a, b, fmod=fmod), expected=[ints(*expected)])


@pytest.mark.parametrize(("direction", "expected"), [("LEFT", [-10, -128, 0, 0, 0]), ("RIGHT", [-3, 0, -1, 0, -1])])
def test_shifts_past_the_width(direction, expected):
    x, count = np.int8([-5, 1, -5, 5, -5]), np.int8([1, 7, 8, 100, -1])
    check(single("BitShift", x, count, opset=28, direction=direction), expected=[np.int8(expected)])


@pytest.mark.parametrize("dtype", [np.int64, np.int8])
def test_powers_of_integers(dtype):
    x, exponent = ints(3, -3, 0, 2, -1, -1, 1), np.array([39, 3, 0, -1, -3, -4, -7], dtype)
    check(single("Pow", x, exponent), expected=[ints(3**39, -27, 1, 0, -1, 1, 1)])


def test_bits_as_another_type():
    check(single("BitCast", floats(1, -2), opset=26, to=TensorProto.UINT32), expected=[np.uint32([127 << 23, 3 << 30])])


def written_out(x, axis, summed):
    builder = Builder()
    x = builder.input(x)
    builder.Sub(x, builder.Log(builder.ReduceSum(builder.Exp(x if summed else builder.Neg(x)), ints(axis))))
    return builder


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("spell", [lambda x: single("LogSoftmax", x), lambda x: written_out(x, 1, True)])
def test_log_softmax_close_to_zero(spell, backend):
    x = np.float32([[0, -18, -18], [3, 3, -np.inf]])
    expected = [[-2 * np.exp(-18), -18, -18], [-np.log(2), -np.log(2), -np.inf]]
    np.testing.assert_allclose(compiled(load(spell(x)), backend)(x), expected, rtol=1e-6)


def test_what_only_resembles_log_softmax():
    assert "LogSoftmax" not in kinds(check(written_out(normal(3, 4), 0, False)))


def test_batch_normalization_in_training():
    statistics = [abs(normal(3, seed=seed)) for seed in range(4)]
    check(single("BatchNormalization", normal(4, 3, 5), *statistics, training_mode=1, momentum=0.7, outputs=3))
