import dataclasses
import inspect

import numpy as np
import pytest

import opsmith
from opsmith.ir import registry
from opsmith.ir.types import INTEGERS
from opsmith.ops.activations import Clip, Gelu
from opsmith.ops.arithmetic import Add, Cast, Div, Mod
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.logic import Where
from opsmith.ops.views import Transpose
from tests.support import TARGETS, check, free_axes, graph_of, integers, native, normal, pick

DTYPES = ("float32", "float64", *INTEGERS, "bool")
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.0,
    3.0,
    -3.0,
    30.0,
    -30.0,
    200.0,
    -200.0,
    np.inf,
    -np.inf,
    np.nan,
]


def is_plain(cls):
    """An element-wise operator of one or two inputs that needs no attribute."""
    needs_attribute = any(field.default is dataclasses.MISSING for field in dataclasses.fields(cls))
    return issubclass(cls, Elementwise) and len(cls.input_parameters()) <= 2 and not needs_attribute


OPERATORS = [
    *(cls() for cls in registry.operators.values() if is_plain(cls)),
    Mod(fmod=True),
    Clip(low=-1, high=2),
    Gelu(approximate="tanh"),
]


def samples(rng, dtype):
    if dtype.startswith("float"):
        return np.concatenate([SPECIAL, normal(rng, 21) * 3]).astype(dtype)
    if dtype == "bool":
        return rng.random(19) < 0.5
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, max(limits.min, -1), 7], dtype)
    return np.concatenate([edges, rng.integers(limits.min, limits.max, 13, dtype)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", OPERATORS, ids=repr)
def test_formula_matches_reference_on_every_pair_of_edge_values(rng, op, target):
    dtypes = [dtype for dtype in DTYPES if dtype in op.dtypes]
    dtypes = dtypes if target == TARGETS[0] else dtypes[:2]
    arrays = [samples(rng, dtype) for dtype in dtypes]
    binary = len(inspect.signature(op.reference).parameters) == 2

    def build(*xs):
        return [op(x, Transpose(order=(1, 0))(x)) if binary else op(x) for x in xs]

    graph = graph_of(build, *(array[None] for array in arrays))
    inputs = {name: array[None] for name, array in zip(graph.inputs, arrays, strict=True)}
    expected = opsmith.compile(graph, backends=["ref"]).run(inputs)
    for name, actual in native(graph, target).run(inputs).items():
        assert actual.dtype == expected[name].dtype
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected[name], rtol=2e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected[name])


@pytest.mark.parametrize("source", DTYPES)
def test_casts(rng, source):
    x = np.abs(normal(rng, 37) * 30).astype(source) if "float" in source else samples(rng, source)
    check(lambda x: [Cast(dtype=dtype)(x) for dtype in DTYPES], x)


@pytest.mark.seeds(32)
def test_broadcasting(rng, seed):
    shape = integers(rng, pick(rng, [0, 1, 1, 1]), pick(rng, [3, 9, 20]), rng.integers(0, 5))
    if rng.random() < 0.2:
        shape = (*shape[:1], 2100)
    a, b, c = (normal(rng, *[pick(rng, [size, size, 1]) for size in shape[rng.integers(2) :]]) for _ in range(3))
    free = free_axes(rng, [axis for axis, size in enumerate(a.shape) if size != 1])
    check(lambda a, b, c: Where()(c, Add()(a, b) * a, b), a, b, np.asarray(c > 0), seed=seed, free=free)


def test_integer_division_by_hand():
    a, b = np.array([[7, -7, 7, -7, 5, -(2**31)], [2, 2, -2, -2, 0, -1]], np.int32)
    assert native(graph_of(Div(), a, b))(a, b).tolist() == [3, -3, -3, 3, 0, -(2**31)]
