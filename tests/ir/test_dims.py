"""However an expression is simplified, it evaluates as plain integers would."""

import itertools
import operator
import pickle

import numpy as np
import pytest

from opsmith.ir import dim_table, dims
from opsmith.ir.dims import Expr
from tests.support import pick

NAMES = "abc"
a, b, c = map(dims.symbol, NAMES)


def ceil_divide(x, y):
    return -(-x // y)


def random_tree(rng, depth):
    """The same calculation twice: as a dimension, and as a function of the symbols' values."""
    if depth == 0 or rng.random() < 0.1:
        name, number = pick(rng, NAMES), int(rng.integers(-4, 9))
        return (dims.symbol(name), lambda at: at[name]) if rng.random() < 0.7 else (number, lambda _: number)
    (x, f), (y, g) = random_tree(rng, depth - 1), random_tree(rng, depth - 1)
    n, positive = pick(rng, [1, 2, 2, 3, 4, 6, 12, -1, -2, -6]), int(rng.integers(1, 7))
    either = [
        lambda x, y: x + y,
        lambda x, y: x - y,
        lambda x, y: x * y,
        lambda x, y: -x * n + positive,
        lambda x, y: x // n,
        lambda x, y: (x * positive + y * n + 1) // (2 * positive),
        lambda x, y: (x // positive + n) // abs(n),
        lambda x, y: x % n,
        operator.floordiv,
        operator.mod,
        lambda x, y: x * y // y,
        lambda x, y: (x * y + positive) // y,
    ]
    ours, plain = pick(
        rng,
        [
            *zip(either, either, strict=True),
            (dims.minimum, min),
            (dims.maximum, max),
            (lambda x, y: dims.ceil_divide(x, positive), lambda x, y: ceil_divide(x, positive)),
        ],
    )
    try:
        return ours(x, y), lambda at: plain(f(at), g(at))
    except ZeroDivisionError:
        return x, f


def cases(rng):
    """Dimensions, each with (symbol values, true value) wherever no divisor is zero."""
    for _ in range(60):
        dim, meaning = random_tree(rng, rng.integers(1, 4))
        truths = []
        for values in [*itertools.product((0, 1), repeat=3), *rng.integers(0, 40, (12, 3)).tolist()]:
            at = dict(zip(NAMES, values, strict=True))
            try:
                truths.append((at, meaning(at)))
            except ZeroDivisionError:
                continue
        yield dim, truths


@pytest.mark.seeds(20)
def test_simplifying_keeps_the_value(rng):
    for dim, truths in cases(rng):
        assert [dims.evaluate(dim, at) for at, _ in truths] == [value for _, value in truths], dim
        assert not dims.is_nonnegative(dim) or all(value >= 0 for _, value in truths), dim


@pytest.mark.seeds(5)
def test_the_text_is_python_for_the_same_value(rng):
    for dim, truths in cases(rng):
        code = compile(str(dim), "dimension", "eval")
        assert set(code.co_names) - {"min", "max"} == dims.symbols(dim)
        assert [eval(code, dict(at)) for at, _ in truths] == [value for _, value in truths], dim


@pytest.mark.seeds(3)
def test_a_dimension_survives_json_and_pickle(rng):
    for dim, _ in cases(rng):
        for copy in dim_table.loads(dim_table.dumps(dim)), pickle.loads(pickle.dumps(dim)):
            assert (copy, hash(copy)) == (dim, hash(dim))


@pytest.mark.seeds(5)
def test_equal_polynomials_compare_equal(rng):
    for _ in range(20):
        x, y, z = (random_tree(rng, 2)[0] for _ in range(3))
        assert x * (y + z) == z * x + x * y
        assert (x + y) * (x - y) == x * x - y * y
        assert x + y - x - y == 0
        assert y == 0 or x * y // y == x


@pytest.mark.parametrize(
    ("dim", "simplest"),
    [
        ((6 * a + 7) // 3, 2 * a + 2),
        ((4 * a + 2) // 8, a // 2),
        (a // 2 // 3, a // 6),
        (dims.ceil_divide(dims.ceil_divide(a, 2), 2), (a + 3) // 4),
        (12 * a % 4, 0),
        ((a * a - b * b) // (a + b), a - b),
        (dims.minimum(a, a + b), a),
        (dims.maximum(a // 2, 0), a // 2),
        (dims.product([]), 1),
        (np.int64(2) * a + np.int32(1), 2 * a + 1),
        (a - np.uint8(1), a - 1),
    ],
    ids=str,
)
def test_normal_forms(dim, simplest):
    assert (dim, type(dim)) == (simplest, type(simplest))


def test_what_may_differ_is_not_merged():
    assert a // 2 * 2 != a
    assert isinstance(dims.maximum(a - 1, 0) - (a - 1), Expr)
    assert not dims.is_nonnegative(a - b)


def test_dividing_by_an_empty_size_gives_zero():
    assert dims.evaluate(a // b, {"a": 5, "b": 0}) == 0


def test_only_a_bare_symbol_has_a_name():
    assert [dim.name for dim in (a, 2 * a, a + 1, a * b, a // 2)] == ["a", None, None, None, None]


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
def test_a_fraction_is_never_rounded_into_a_dimension(op):
    for operands in (a, 2.5), (2.5, a):
        with pytest.raises(TypeError):
            op(*operands)
