"""The error bounds in the docstrings of `lang.maths`, against float64."""

import math
import re

import numpy as np
import pytest

from opsmith import lang
from opsmith.lang.maths import gelu
from tests.lang.support import run
from tests.support import TARGETS

pytestmark = pytest.mark.parametrize("target", TARGETS)

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
INF, NAN = math.inf, math.nan

# The float64 meaning, and where the approximation has the most to do.
FUNCTIONS = {
    "exp": (np.exp, -105, 90),
    "log": (np.log, 0.4, 2.5),
    "log1p": (np.log1p, -1, 1),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), -90, 20),
    "tanh": (np.tanh, -10, 10),
    "erf": (np.vectorize(math.erf), -4.2, 4.2),
    "sin": (np.sin, -1e5, 1e5),
    "cos": (np.cos, -1e5, 1e5),
}


def computed(function, target, *arrays):
    return run(lambda y, *xs: lang.apply(function, y, *xs), *map(np.float32, arrays), target=target)


def around(points, distance=200):
    """The floats next to each point, on both sides of zero."""
    near = (np.float32(points).view(np.int32)[:, None] + np.arange(-distance, distance, dtype=np.int32)).view(
        np.float32
    )
    return np.concatenate([near.ravel(), -near.ravel()])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(rng, name, target):
    function, (meaning, low, high) = getattr(lang, name), FUNCTIONS[name]
    bound = int(re.search(r"ithin (\d+) units", function.__doc__)[1])
    any_bits = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    seams = around(
        [TINY, 2**-24, math.log(2) / 2, 0.5**0.5, 1, 2**0.5, 3.9, 8.5, -math.log(TINY), math.log(HUGE), HUGE]
    )
    x = np.concatenate([rng.uniform(low, high, 200_000).astype(np.float32), any_bits, seams])
    x = x[np.isfinite(x) & (np.abs(x) >= TINY)]
    actual = computed(function, target, x)
    with np.errstate(all="ignore"):
        exact = meaning(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])

    x, actual, exact = x[finite], actual[finite], exact[finite]
    unit = np.ldexp(1.0, np.frexp(np.maximum(np.abs(exact), TINY))[1] - 24)
    # Zero stands for anything below the smallest normal number.
    error = np.where(actual == 0, np.maximum(np.abs(exact) - TINY, 0), np.abs(actual - exact)) / unit
    assert error.max() <= bound, f"at {x[error.argmax()]!r}"


EXACT = {
    "exp": [(0, 1), (-0.0, 1), (1e-40, 1), (-88, 0), (-HUGE, 0), (-INF, 0), (89, INF), (INF, INF)],
    "log": [(1, 0), (0, -INF), (-0.0, -INF), (1e-40, -INF), (-1, NAN), (-INF, NAN), (INF, INF)],
    "log1p": [(0, 0), (-0.0, -0.0), (1e-20, 1e-20), (-1, -INF), (-2, NAN), (-INF, NAN), (INF, INF)],
    "sigmoid": [(0, 0.5), (-0.0, 0.5), (20, 1), (INF, 1), (-200, 0), (-INF, 0)],
    "tanh": [(0, 0), (-0.0, -0.0), (1e-20, 1e-20), (10, 1), (-10, -1), (HUGE, 1), (INF, 1), (-INF, -1)],
    "erf": [(0, 0), (-0.0, -0.0), (4, 1), (-4, -1), (HUGE, 1), (INF, 1), (-INF, -1)],
    "sin": [(0, 0), (-0.0, -0.0), (1e-20, 1e-20), (INF, NAN), (-INF, NAN)],
    "cos": [(0, 1), (-0.0, 1), (INF, NAN), (-INF, NAN)],
}


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", EXACT)
def test_exact_values(name, target):
    x, expected = np.float32([*EXACT[name], (NAN, NAN)]).T
    assert_same(computed(getattr(lang, name), target, x), expected)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "erf"])
def test_saturating_functions_never_pass_one(name, target):
    assert np.abs(computed(getattr(lang, name), target, np.linspace(-20, 20, 200_001))).max() == 1


def test_doubles_get_double_precision(rng, target):
    def total(x):
        return sum(getattr(lang, name)(x) for name in FUNCTIONS) + lang.power(x, x)

    x = rng.uniform(0.5, 3, 101)
    actual = run(lambda y, x: lang.apply(total, y, x), x, target=target)
    np.testing.assert_allclose(actual, sum(meaning(x) for meaning, _, _ in FUNCTIONS.values()) + x**x, rtol=2e-15)


def test_the_error_bound_of_gelu(rng, target):
    x = np.float32([*rng.uniform(-7, 7, 100_000), *rng.normal(0, 0.01, 1000), HUGE, -HUGE, 0]).astype(np.float64)
    error = np.abs(computed(gelu, target, x) - x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)))
    assert (error <= 3e-7 * np.abs(x)).all()
    assert error[x < 0].max() <= 2e-7
    np.testing.assert_array_equal(computed(gelu, target, [INF, NAN]), [INF, NAN])


def test_the_error_bound_of_power(rng, target):
    factor = float(re.search(r"below (\S+) \* \(1 \+ \|y log x\|\)", lang.power.__doc__)[1])
    x = np.exp(rng.uniform(-1, 1, 200_000) * rng.choice([0.01, 0.4, 5, 80], 200_000)).astype(np.float32)
    x = x[x != 1].astype(np.float64)
    y = (rng.uniform(-1, 1, len(x)) * rng.choice([0.1, 5, 86], len(x)) / np.log(x)).astype(np.float32)
    error = np.abs(computed(lang.power, target, x, y) / x**y - 1)
    assert (error / (1 + np.abs(y * np.log(x)))).max() < factor


def test_the_special_cases_of_power(target):
    edges = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2**24 - 1, 2**24, -(2**30), INF, -INF, NAN]
    x, y = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        expected = np.power(x, y).astype(np.float32)
    actual, special = computed(lang.power, target, x, y), ~np.isfinite(expected) | np.isin(expected, (0, 1, -1))
    assert_same(actual[special], expected[special])
    np.testing.assert_array_equal(np.sign(actual), np.sign(expected))


def test_clip_passes_nan_on_and_prefers_the_upper_limit(target):
    x, low, high = np.float32([(5, 0, 1), (-5, 0, 1), (0.5, 0, 1), (0, 3, 2), (NAN, 0, 1), (0, NAN, 1), (0, 0, NAN)]).T
    np.testing.assert_array_equal(computed(lang.clip, target, x, low, high), [1, 0, 0.5, 2, NAN, NAN, NAN])
