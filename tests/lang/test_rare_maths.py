"""What a target without a C library computes for itself, against NumPy's float64."""

from dataclasses import replace

import numpy as np
import pytest

from opsmith import lang
from tests.codegen.harness import Native

NAMES = ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "expm1"]
SPECIAL = [0.0, 0.5, 1.0, 1.5, 2.5, 64.0, 89.0, 90.0, 4096.0, 2**23 - 0.5, 2**23 + 1, 2**52 - 0.5, 3e38, np.inf, np.nan]


def computed(function, x):
    host = Native("scalar")
    host.target = replace(host.target, lanes=4, standalone=True, lacks_rounding=("float32", "float64"))
    host.run(lambda y, x: lang.apply(function, y, x), y := np.empty_like(x), x)
    return y


def samples(rng, dtype):
    sizes = np.concatenate([SPECIAL, rng.uniform(0, 3, 50_000), 10 ** rng.uniform(-30, 30, 50_000)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("name", NAMES)
def test_error_bound(rng, name):
    x = samples(rng, np.float32)
    actual = computed(getattr(lang, name), x)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= 10, f"at {x[finite][error.argmax()]!r}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["floor", "ceil", "rint"])
def test_rounding_without_an_instruction_is_exact(rng, name, dtype):
    x = samples(rng, dtype)
    actual, expected = computed(getattr(lang, name), x), getattr(np, name)(x)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[x == x]), np.signbit(expected[x == x]))
