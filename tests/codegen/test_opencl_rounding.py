"""What a lesser device lacks is made up for exactly: float64 in integers, and correctly rounded float32 quotients."""

import operator

import numpy as np
import pytest

from opsmith import lang
from opsmith.codegen import opencl_c
from tests.codegen.harness import MOBILE, OpenCL
from tests.codegen.test_instructions import evaluate

EDGES = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    1.5,
    -2.5,
    1 / 3,
    1 - 2**-53,
    2**52 - 0.5,
    2**53,
    1.7e308,
    1e-150,
    np.inf,
    -np.inf,
    np.nan,
]


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x).astype(x.dtype)


@pytest.mark.seeds(1)
def test_doubles_in_integers_follow_ieee(rng, queue):
    # Significands of few bits make ties, and near neighbours cancel.
    short = rng.integers(-(2**28), 2**28, (2, 3000)) * 2.0 ** rng.integers(-55, 3, (2, 3000))
    long = rng.standard_normal((2, 3000)) * 2.0 ** rng.integers(-70, 70, (2, 3000))
    near = [long[0], -long[0] * (1 + rng.integers(-9, 9, 3000) * 2**-52)]
    a, b = np.concatenate([short, long, near, np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))], axis=1)
    whole = rng.integers(-(2**63), 2**63, len(a)) >> rng.integers(0, 63, len(a))
    binary = [operator.add, operator.sub, operator.mul, operator.truediv]
    unary = {operator.neg: np.negative, abs: np.abs, lang.floor: np.floor, lang.ceil: np.ceil, lang.rint: np.rint}
    with np.errstate(all="ignore"):
        single, in_range = flushed(a.astype(np.float32)), np.where(abs(a) < 2**63, a, 0)
        cases = [(op, flushed(op(a, b)), a, b) for op in binary] + [(ours, f(a), a) for ours, f in unary.items()]
    cases += [(op, op(a, b), a, b) for op in (operator.lt, operator.le, operator.eq, operator.ne)]
    cases += [(lambda x: x.astype("f8"), x.astype("f8"), x) for x in (single, whole, whole.view("u8"))]
    cases += [(lambda x: x.astype("f4"), single, a), (lambda x: x.astype("i8"), in_range.astype("i8"), in_range)]
    evaluate(OpenCL(queue, MOBILE), cases, lanes=1)


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("units", [-3, 2])
def test_a_quotient_is_corrected_where_it_may_be_rounded_to_an_integer(rng, queue, monkeypatch, units):
    """This device divides exactly, so its first quotient is spoilt by as much as OpenCL allows."""
    spoilt = opencl_c.DIVISION.replace("q = x / y;", f"q = as_float(as_int(x / y) + {units});")
    assert spoilt != opencl_c.DIVISION
    monkeypatch.setattr(opencl_c, "DIVISION", spoilt)
    device = OpenCL(queue, MOBILE)
    a, b = (rng.standard_normal((2, 20000)) * 2.0 ** rng.integers(-8, 8, (2, 20000))).astype(np.float32)
    a[::2] = b[::2] * (rng.integers(-128, 128, 10000) + np.float32(0.5))
    printed, module = [], opencl_c.module
    monkeypatch.setattr(opencl_c, "module", lambda *arguments: printed.append(module(*arguments)) or printed[-1])
    rounded = (lambda a, b: lang.rint(a / b).astype("i4"), np.rint(a / b).astype("i4"), a, b)
    evaluate(device, [(operator.truediv, a / b, a, b), rounded], lanes=1)
    assert spoilt in printed[0]
