"""Each rounding rule, against its definition in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ops.requantize import Requantize, factors, fixed_point
from opsmith.passes.rescaling import Rescale, rescale_in_32_bits
from tests.support import TARGETS, graph_of, native, pick

HALF = Fraction(1, 2)


def away(real):
    return math.floor(real + HALF) if real >= 0 else math.ceil(real - HALF)


def scaled(rounding, x, multiplier, shift=None):
    if shift is None:
        real = Fraction(float(type(multiplier)(x) * multiplier))
        return round(real) if rounding == "float32" else away(real)
    x, multiplier, power = int(x), int(multiplier), Fraction(2) ** int(shift)
    if rounding == "twice":
        return away(math.floor(x * max(power, 1) * multiplier / Fraction(2**31) + HALF) * min(power, 1))
    if rounding == "short":
        multiplier = min(math.floor(Fraction(multiplier, 2**16) + HALF), 2**15 - 1) * 2**16
    return math.floor(x * multiplier * power / 2**31 + HALF)


def expected(op, x, scale):
    steps = [[scaled(op.rounding, *each) for each in zip(row, *scale, strict=True)] for row in x]
    return np.clip(np.array(steps) + op.zero_point, *op.limits).astype(op.dtype)


def drawn(rng, rounding):
    """Scales with few bits, so that there are ties, among arbitrary ones."""
    scales = np.where(rng.random(19) < 0.5, rng.integers(4, 8, 19) / 8, rng.uniform(0.5, 1, 19))
    scales *= 2.0 ** rng.integers(-9, pick(rng, [-3, 1, 3]), 19)
    dtype, zero = pick(rng, ["int8", "uint8", "int16", "int32"]), int(rng.integers(0, 100))
    op = Requantize(
        dtype=dtype, rounding=rounding, zero_point=zero, low=pick(rng, [None, zero]), high=pick(rng, [None, 120])
    )
    x = (rng.integers(-300, 300, (90, 19)) / (2 * scales)).clip(-30000, 30000) + rng.integers(-1, 2, (90, 19))
    return op, x.astype(np.int16), factors(scales, rounding)


@pytest.mark.seeds(3)
@pytest.mark.parametrize("rounding", ["twice", "once", "short", "float32", "float64"])
def test_a_rule(rng, seed, rounding):
    op, x, scale = drawn(rng, rounding)
    x = x.astype(np.int64 if rounding == "short" else np.int32)
    x[:5] <<= 30 if rounding == "short" else 13
    graph = graph_of(lambda x: op(x, *scale), x)
    for model in opsmith.compile(graph, backends=["ref"]), native(graph, TARGETS[seed % len(TARGETS)]):
        np.testing.assert_array_equal(model(x), expected(op, x, scale), strict=True)


@pytest.mark.seeds(10)
@pytest.mark.parametrize("rounding", ["twice", "once"])
def test_an_input_of_known_range_is_rescaled_in_32_bits(rng, seed, rounding):
    op, x, scale = drawn(rng, rounding)
    graph = graph_of(lambda x: op(x.astype("int32"), *scale), x)
    rescaled = rescale_in_32_bits(graph)
    assert type(rescaled.nodes[-1].op) is Rescale
    for model in opsmith.compile(rescaled, backends=["ref"]), native(graph, TARGETS[seed % len(TARGETS)]):
        np.testing.assert_array_equal(model(x), expected(op, x, scale), strict=True)


@pytest.mark.parametrize(("small", "is_rescaled"), [(2.0**-26, True), (2.0**-24 * 0.99999, False)])
def test_a_huge_bias_is_rescaled_only_if_its_channel_has_one_result(small, is_rescaled):
    x = np.repeat(np.arange(-32768, 32768, 97, np.int16)[:, None], 2, 1)
    op, bias, scale = Requantize(), np.int32([5, 2**30 + 2**23]), factors([0.01, small], "twice")
    graph = graph_of(lambda x: op(x.astype("int32") + bias, *scale), x)
    assert (type(rescale_in_32_bits(graph).nodes[-1].op) is Rescale) == is_rescaled
    actual = opsmith.compile(graph, backends=[CpuBackend()])(x)
    np.testing.assert_array_equal(actual, expected(op, x + bias, scale))


def test_fixed_point():
    multipliers, shifts = fixed_point([0, 0.5, 0.75, 3, 1 - 2.0**-40, 2.0**-32, 2.0**-33])
    assert multipliers.tolist() == [0, 2**30, 3 * 2**29, 3 * 2**29, 2**30, 2**30, 0]
    assert shifts.tolist() == [0, 0, 0, 2, 1, -31, 0]
    with pytest.raises(opsmith.Error, match="not finite"):
        fixed_point([1, np.inf])


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (Requantize(rounding="float32"), "takes a multiplier of float32"),
        (Requantize(low=5, high=4), "no int8 lies between 5 and 4"),
        (Requantize(zero_point=2**20), "zero point"),
    ],
)
def test_refusals(op, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        op(np.int32([1]), *fixed_point(0.5))
