"""Views, `valid=` and the kinds of storage."""

import numpy as np
import pytest

from opsmith import lang
from opsmith.ir.types import TensorType
from opsmith.lang import Span
from tests.lang.support import compiled, floats, operator_of, run
from tests.support import TARGETS, graph_of, integers, native, normal


def random_view(rng, array):
    """Slice, permute and group: as a function of a buffer, and done to `array` by NumPy."""
    axis = int(rng.integers(array.ndim))
    start = int(rng.integers(array.shape[axis]))
    size = int(rng.integers(1, array.shape[axis] - start + 1))
    order, split = rng.permutation(array.ndim).tolist(), int(rng.integers(array.ndim + 1))
    array = array.take(range(start, start + size), axis).transpose(order)
    array = array.reshape(int(np.prod(array.shape[:split])), -1)
    return lambda buffer: buffer.sliced(axis, start, size).permuted(order).grouped(split, buffer.rank - split), array


@pytest.mark.seeds(24)
def test_views_load_and_store_where_numpy_does(rng, seed):
    shape = (*integers(rng, 1, 5, rng.integers(0, 3)), *integers(rng, 1, 20, 1), *integers(rng, 1, 5, 1))
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    (view, seen), axis = random_view(rng, x), int(rng.integers(2))

    def body(outputs, x):
        loaded, marked = outputs
        lang.copy(marked, x)
        for place in lang.elements(loaded.shape, axis):
            loaded[place] = view(x)[place]
            view(marked)[place] = ~view(x)[place]

    loaded, marked = run(body, x, result=[TensorType.of(seen), TensorType.of(x)], target=TARGETS[seed % len(TARGETS)])
    np.testing.assert_array_equal(loaded, seen)
    np.testing.assert_array_equal(marked, np.where(np.isin(x, seen), ~x, x))


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_an_invalid_position_reads_as_zeros_and_is_never_used(rng, target, checked):
    def body(y, x, positions):
        for (n,) in lang.grid(positions.shape[0]):
            i, j = (lang.index(positions[n, axis]) for axis in range(2))
            cell = x.at(i, valid=i.within(x.shape[0])).at(j, valid=j.within(x.shape[1]))
            for span in lang.spans(cell.shape[0]):
                y[n, span] = cell[span]

    x, positions = normal(rng, 3, 4, 19), np.array([(0, 0), (2, 3), (-1, 0), (3, 1), (1, 4), (2**40, -(2**40)), (1, 2)])
    expected = [x[i, j] if 0 <= i < 3 and 0 <= j < 4 else np.zeros(19) for i, j in positions]
    actual = run(body, x, positions, result=floats(7, 19), target=target, checked=checked)
    np.testing.assert_array_equal(actual, expected)


def test_validity_may_be_known_while_tracing():
    def body(y, x):
        for _ in lang.grid():
            for row in range(2):
                y[row, Span(0, 2)] = x.at(row - 1, valid=row > 0)[Span(0, 2)]

    assert run(body, np.int32([[1, 2], [3, 4]])).tolist() == [[0, 0], [1, 2]]


def test_shared_scratch_carries_results_from_grid_to_grid(rng):
    def body(y, x):
        first, second = lang.scratch(x.shape), lang.scratch(x.shape, np.int8)
        lang.apply(lambda value: value * 2, first, x)
        lang.apply(lambda value: (value > 0).astype(np.int8), second, x)
        lang.apply(lambda a, b: a + b.astype(np.float32), y, first.permuted((1, 0)), second)

    model = compiled(body, normal(rng, 1, 1), free={(0, 0): "n", (0, 1): "n"}, threads=2)
    for n in 3, 300, 0, 17:
        x = normal(rng, n, n)
        np.testing.assert_array_equal(model(x), 2 * x.T + (x > 0))


@pytest.mark.parametrize("room", [lambda n: lang.scratch((n,), private=True), lambda n: lang.local((n,))])
def test_each_task_has_private_and_local_room_to_itself(rng, room):
    def body(y, x):
        for (row,) in lang.grid(x.shape[0]):
            mine = room(501)
            for span in lang.spans(501):
                mine[span] = x[row, span]
            for i in lang.loop(501):
                y[row, i] = mine[500 - i]

    x = normal(rng, 4000, 501)
    np.testing.assert_array_equal(run(body, x, threads=2), x[:, ::-1])


def test_a_packed_constant_starts_from_zeros():
    def fill(original, result):
        result[1:4] = original[::-1]

    def body(y, x, weight):
        assert (x.is_constant, weight.is_constant) == (False, True)
        lang.apply(lambda a, b: a + b, y, x, lang.packed(weight, (5,), fill))

    x = np.full(5, 10, np.int32)
    graph = graph_of(lambda x: operator_of(body, None)(x, np.int32([1, 2, 3])), x)
    assert native(graph)(x).tolist() == [10, 13, 12, 11, 10]
