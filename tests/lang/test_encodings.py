"""The types that are only stored convert as NumPy and `ml_dtypes` do, and move without a change of bits."""

import numpy as np
import pytest

from opsmith import lang, ops
from opsmith.ir.types import NARROW, TensorType, bit_width, element_type, is_float, working_type
from tests.lang.support import run
from tests.support import TARGETS, graph_of, native

HALVES = ["float16", "bfloat16"]
# The narrow types take the same instructions on every target.
CASES = [(name, target) for name in HALVES for target in TARGETS]
CASES += [(name, TARGETS[number % len(TARGETS)]) for number, name in enumerate(NARROW)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(name):
    dtype = element_type(name)
    return np.arange(2 ** bit_width(dtype)).astype(f"u{dtype.itemsize}").view(dtype)


def converted(x, dtype, target):
    def body(y, x):
        lang.apply(lambda value: value.astype(dtype), y, x)

    return run(body, x, result=TensorType(dtype, x.shape), target=target)


def assert_identical(actual, expected):
    """In every bit, but for those of a NaN."""
    assert actual.dtype == expected.dtype
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
    np.testing.assert_array_equal(*(x[~nan].view(f"u{x.itemsize}") for x in (actual, expected)))


@pytest.mark.parametrize(("name", "target"), CASES)
def test_every_code_widens_exactly(name, target):
    x = every(name)
    assert_identical(converted(x, working_type(x.dtype), target), x.astype(working_type(x.dtype)))


@pytest.mark.parametrize(("name", "target"), CASES)
def test_rounding_at_every_tie(rng, name, target):
    dtype = element_type(name)
    x = np.arange(-40, 40, dtype=np.int32)
    if is_float(dtype):
        exact = np.unique(every(name).astype(np.float64))
        exact = exact[np.isfinite(exact)]
        exact = np.concatenate([[2 * exact[0] - exact[1]], exact, [2 * exact[-1] - exact[-2]]])
        ties = np.float32((exact[1:] + exact[:-1]) / 2)
        near = [np.nextafter(ties, np.float32(towards)) for towards in (-np.inf, np.inf)]
        any_bits = rng.integers(0, 2**32, 10_000, np.uint32).view(np.float32)
        x = np.concatenate([ties, *near, any_bits, np.float32([*exact, 0, -0.0, np.inf, -np.inf, np.nan])])
        x = x if bit_width(dtype) >= 8 else x[~np.isnan(x)]  # the shortest have no NaN
        x = x[~((x > 0) & (x < 2.0**-126))] if name == "float8_e8m0fnu" else x
    assert_identical(converted(x, dtype, target), x.astype(dtype))


@pytest.mark.parametrize("target", TARGETS)
def test_a_double_is_rounded_only_once(target):
    ties = (every("float16")[:0x7BFF].astype(np.float64) + every("float16")[1:0x7C00]) / 2
    x = np.concatenate([ties * (1 - 1e-12), ties, -ties * (1 + 1e-12), [1e300, -1e-300, np.inf, np.nan]])
    assert_identical(converted(x, np.dtype(np.float16), target), x.astype(np.float16))


@pytest.mark.parametrize("name", HALVES)
def test_moving_keeps_even_the_bits_of_a_nan(name):
    def moved(x):
        picked = ops.gather(ops.concat(x.T, x.T, axis=1), np.arange(255, -1, -1), axis=1)
        return ops.pad(ops.where(np.arange(256) % 2 == 0, picked, x), pads=((0, 1), (0, 0)))

    x = every(name).reshape(256, 256)
    bits = x.view(np.uint16)
    expected = np.pad(np.where(np.arange(256) % 2 == 0, bits.T[:, ::-1], bits), ((0, 1), (0, 0)))
    np.testing.assert_array_equal(native(graph_of(moved, x))(x).view(np.uint16), expected)


@pytest.mark.parametrize("name", [*HALVES, "float64"])
def test_a_kernel_written_for_float32_serves_the_other_floats(name):
    def running_sum(y, x):
        for _ in lang.grid():
            total = lang.var(lang.constant(0.0))
            for position in lang.loop(x.shape[0]):
                total.value += x[position] * lang.where(x[position] > 0, 0.1, -0.1)
                y[position] = total.value

    x = np.ones(5000, element_type(name))
    expected = np.cumsum(np.full(5000, 0.1, working_type(x.dtype))).astype(x.dtype)
    assert_identical(run(running_sum, x), expected)
