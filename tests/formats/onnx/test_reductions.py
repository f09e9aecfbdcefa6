import numpy as np
import pytest

from tests.formats.models import check, floats, ints, positive, single

X = positive(2, 3, 4)
KINDS = [
    f"Reduce{name}" for name in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
]


@pytest.mark.parametrize("kind", KINDS)
def test_axes_as_an_attribute(kind):
    check(single(kind, X, opset=11, axes=[0, -1], keepdims=0))


@pytest.mark.parametrize("kind", KINDS)
def test_axes_as_an_input(kind):
    check(single(kind, X, ints(1), shape=("n", "c", 4)), feeds=[[positive(1, 7, 4)]])


@pytest.mark.parametrize("axes", [None, ints()], ids=["absent", "empty"])
@pytest.mark.parametrize("noop", [0, 1])
def test_no_axes_means_all_or_none(axes, noop):
    check(single("ReduceSum", X, axes, noop_with_empty_axes=noop))


def test_reducing_no_axes_still_squares():
    check(single("ReduceSumSquare", X, noop_with_empty_axes=1), expected=[X * X])


def test_log_sum_exp_is_stable():
    x = floats([1000, 1000], [-np.inf, -np.inf], [np.inf, 0])
    check(single("ReduceLogSumExp", x, ints(1), keepdims=0), expected=[floats(1000 + np.log(2), -np.inf, np.inf)])


@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
def test_positions_of_extremes(kind):
    check(single(kind, X.round(), axis=-1, keepdims=0, select_last_index=1))
