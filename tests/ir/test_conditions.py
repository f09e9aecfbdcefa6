import numpy as np
import pytest

from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import TensorType
from tests.support import pick

n, m = dims.symbol("n"), dims.symbol("m")


def test_what_is_certain_is_settled_at_once():
    with conditions.collecting() as deferred:
        assert conditions.require_equal(2 * n, n + n, "unequal") == 2 * n
        conditions.require_at_least(n + 3, 2, "too small")
        conditions.require_at_least(3, 3, "too small")
        for require, left, right in (
            (conditions.require_equal, 2, 3),
            (conditions.require_equal, n, n + 1),
            (conditions.require_at_least, n, n + 1),
        ):
            with pytest.raises(Error, match=r"^impossible$"):
                require(left, right, "impossible")
    assert deferred == []


def test_the_rest_waits_for_the_sizes():
    with conditions.collecting() as deferred:
        assert conditions.require_equal(n, 4, "unequal") == conditions.require_equal(4, n, "unequal") == 4
        conditions.require_at_least(n, m, "too small")
    equal, _, ordered = deferred
    assert [equal.failure({"n": size}) for size in (3, 4, 5)] == ["unequal (3 is not 4)", None, "unequal (5 is not 4)"]
    assert [ordered.failure({"n": size, "m": 4}) for size in (3, 4, 5)] == ["too small (3 is less than 4)", None, None]


def test_collections_nest():
    with conditions.collecting() as outer:
        with conditions.collecting() as inner:
            conditions.require_equal(n, 1, "inner")
        conditions.require_equal(n, 2, "outer")
    assert [[condition.complaint for condition in found] for found in (outer, inner)] == [["outer"], ["inner"]]


def test_a_node_keeps_the_conditions_of_its_operator():
    total = Value(TensorType("float32", ["n", 3])) + Value(TensorType("float32", ["m", 1]))
    (condition,) = total.node.conditions
    assert condition.failure({"n": 2, "m": 2}) is None
    assert condition.failure({"n": 2, "m": 1}) == "shapes [n, 3] and [m, 1] do not broadcast (2 is not 1)"


def broadcast_or_none(function, shapes, error):
    try:
        return function(*shapes)
    except error:
        return None


@pytest.mark.seeds(10)
def test_broadcasting_agrees_with_numpy(rng):
    """A free size never stretches, so none is given the value 1."""
    for _ in range(100):
        shapes = [tuple(pick(rng, [1, 1, 1, 0, 2, 3, n, m]) for _ in range(rng.integers(4))) for _ in range(3)]
        sizes = {name: pick(rng, [0, 2, 3]) for name in "nm"}
        with conditions.collecting() as deferred:
            result = broadcast_or_none(conditions.broadcast, shapes, Error)
        refused = result is None or any(condition.failure(sizes) for condition in deferred)
        concrete = [[dims.evaluate(size, sizes) for size in shape] for shape in shapes]
        expected = broadcast_or_none(np.broadcast_shapes, concrete, ValueError)
        assert (None if refused else tuple(dims.evaluate(size, sizes) for size in result)) == expected, shapes
