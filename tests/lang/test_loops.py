"""Grids, loops, spans and rows visit what they say, once each."""

import operator

import numpy as np
import pytest

from opsmith import lang
from opsmith.ir.types import TensorType
from opsmith.lang import Span
from tests.lang.support import compiled, run
from tests.support import TARGETS, free_axes, integers, pick


def counted(visit):
    """A kernel whose output counts how often `visit(y)` yields each place."""

    def body(y, x):
        lang.copy(y, x)
        for place in visit(y):
            y[place] += 1

    return body


def zeros(*shape):
    return np.zeros(shape, np.int32)


def whole(y, width):
    for _ in lang.grid():
        yield from lang.spans(y.shape[0], width)


def in_parts(y, width):
    for (piece,) in lang.grid((y.shape[0] + 3 * width - 1) // (3 * width)):
        yield from lang.spans(y.shape[0], width, (piece, 3 * width))


@pytest.mark.parametrize("visit", [whole, in_parts])
@pytest.mark.parametrize("width", [1, 3, 8])
def test_spans_cover_any_size_once(visit, width):
    body = counted(lambda y: visit(y, width))
    free = compiled(body, zeros(1), free={(0, 0): "n"})
    for size in range(7 * width):
        assert free(zeros(size)).tolist() == [1] * size
    for size in {1, width, 3 * width, 3 * width + 1, 6 * width, 7 * width - 1}:
        assert run(body, zeros(size)).tolist() == [1] * size


@pytest.mark.seeds(16)
def test_elements_cover_any_shape_once(rng, seed):
    shape = [pick(rng, [1, 2, 5, 19]) for _ in range(rng.integers(0, 4))]
    axis = int(rng.integers(-len(shape), len(shape))) if shape else -1
    if shape and rng.random() < 0.4:
        shape[axis] = 1031
    body, free = counted(lambda y: lang.elements(y.shape, axis)), free_axes(rng, range(len(shape)), 0.5)
    assert (run(body, zeros(*shape), free=free, target=TARGETS[seed % len(TARGETS)], threads=2) == 1).all()


@pytest.mark.parametrize("step", [1, 3])
def test_a_loop_is_a_range(step):
    bounds = np.array([(start, stop) for start in (-4, 0, 2, 9) for stop in (-5, 0, 2, 3, 5, 12)])

    def body(y, bounds):
        def record(place, start, stop):
            digits = lang.var(lang.constant(0, np.int64))
            for i in lang.loop(start, stop, step):
                digits.value = digits.value * 7 + i.value() + 5
            y[place] = digits.value

        for (row,) in lang.grid(y.shape[0]):
            record((row, 0), lang.index(bounds[row, 0]), lang.index(bounds[row, 1]))
        for _ in lang.grid():
            for row, (start, stop) in enumerate(constants):
                record((row, 1), start, stop)

    constants = bounds.tolist()
    expected = [sum((i + 5) * 7**n for n, i in enumerate(reversed(range(*pair, step)))) for pair in constants]
    assert run(body, bounds).T.tolist() == [expected, expected]


def test_nested_loops_go_in_row_order():
    def body(y, x):
        lang.copy(y, x)
        for _ in lang.grid():
            count = lang.var(lang.constant(0, np.int32))
            for place in lang.nested(2, (1, 3), 2):
                count.value += 1
                y[place] = count.value

    assert run(body, zeros(2, 3, 2)).tolist() == [[[0, 0], [1, 2], [3, 4]], [[0, 0], [5, 6], [7, 8]]]


def test_variables_and_branches():
    def body(y, x):
        for (i,) in lang.grid(x.shape[0]):
            number, steps = lang.var(x[i]), lang.var(lang.constant(0, np.int32))
            for _ in lang.loop(200):
                with lang.when(number.value != 1):
                    odd = number.value & 1 == 1
                    number.value = lang.where(odd, 3 * number.value + 1, number.value >> 1)
                    steps.value += 1
            y[i] = steps.value

    assert run(body, np.int32([1, 2, 3, 6, 7, 27])).tolist() == [0, 1, 7, 8, 16, 111]  # Collatz


def test_a_value_read_from_a_variable_stays_what_it_was():
    def body(y, x):
        for _ in lang.grid():
            a, b = lang.var(x[0]), lang.var(x[1])
            for _ in lang.loop(10):
                a.value, b.value = b.value, a.value + b.value
            y[0], y[1] = a.value, b.value

    assert run(body, np.int32([0, 1])).tolist() == [55, 89]


@pytest.mark.seeds(24)
def test_rows_fold_and_revisit_their_elements(rng, seed):
    shape = [pick(rng, [1, 2, 3, 7, 18]) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.3:
        shape[-1] = 301
    x = rng.integers(1, 1000, shape, np.int32)
    axes = tuple(axis - x.ndim for axis in range(x.ndim) if rng.random() < 0.6)

    def body(outputs, x):
        for row in lang.rows(x, axes):
            total = row.fold(operator.add, lang.constant(0, np.int32), x.__getitem__)
            least = row.fold(lang.minimum, lang.constant(2**31 - 1, np.int32), x.__getitem__)
            count = row.fold(operator.add, lang.constant(0, np.int32), lambda _: lang.constant(1, np.int32))
            for place in row:
                for y, value in zip(outputs, (total, least, count), strict=True):
                    y[place] = x[place] - value

    free = free_axes(rng, range(x.ndim), 0.5)
    result = [TensorType(x.dtype, [free.get((0, axis), size) for axis, size in enumerate(shape)])] * 3
    actual = run(body, x, result=result, free=free, target=TARGETS[seed % len(TARGETS)])
    expected = x.sum(axes, keepdims=True), x.min(axes, keepdims=True), np.ones_like(x).sum(axes, keepdims=True)
    np.testing.assert_array_equal(actual, [x - value for value in expected])


@pytest.mark.parametrize("target", TARGETS)
def test_lanewise_lets_each_lane_have_its_own_index(rng, target):
    def body(y, x, order):
        for place in lang.elements(y.shape):
            y[place] = lang.lanewise(place, [1], lambda one: x[one[0], lang.index(order[one[1]])])

    x, order = rng.integers(0, 99, (3, 21)), rng.permutation(21)
    np.testing.assert_array_equal(run(body, x, order, target=target), x[:, order])


def test_a_span_converts_to_its_positions():
    def body(y, x):
        for _ in lang.grid():
            y[Span(0, 3)] = (Span(lang.index(x[0]), 3) + 10).astype(np.int32)

    assert run(body, np.int32([5, 0, 0])).tolist() == [15, 16, 17]


def test_plain_numbers_choose_their_own_type():
    def body(y, x):
        for (i,) in lang.grid(2):
            chosen = lang.where(x[i] > 0, True, False)
            y[i] = lang.where(chosen, np.float32(0.5), 2) + lang.where(chosen, 10, 20).astype(np.float32)

    assert run(body, np.float32([1, -1])).tolist() == [10.5, 22]


def random_formula(rng, depth):
    """A function of three numbers, for indices and Python's integers alike. It divides nothing negative."""
    if depth == 0:
        choice, number = rng.integers(4), int(rng.integers(-6, 13))
        return lambda *xs: xs[choice] if choice < 3 else xs[0] * 0 + number
    a, b = random_formula(rng, depth - 1), random_formula(rng, depth - 1)
    scale, shift, divisor = integers(rng, 1, 6, 3)

    def larger(a, b):
        return a.max(b) if isinstance(a, lang.Index) else max(a, b)

    combine = pick(
        rng,
        [
            operator.add,
            operator.sub,
            operator.mul,
            larger,
            lambda a, b: shift - a * scale,
            lambda a, b: (larger(a, 0) * scale + shift) // divisor,
            lambda a, b: (larger(a, 0) * scale + shift) % divisor,
            lambda a, b: larger(a, 0) // larger(b, 1),
            lambda a, b: larger(a, 0) % larger(b, 1),
        ],
    )
    return lambda *xs: combine(a(*xs), b(*xs))


@pytest.mark.seeds(8)
def test_index_arithmetic_is_integer_arithmetic(rng):
    formulas = [random_formula(rng, 3) for _ in range(12)]

    def body(y, x):
        for i, j in lang.grid(*x.shape[:2]):
            for number, formula in enumerate(formulas):
                y[i, j, number] = formula(i, j, lang.index(x[i, j, number])).value()

    x = rng.integers(-9, 10, (5, 7, len(formulas)))
    expected = [formulas[number](i, j, int(x[i, j, number])) for i, j, number in np.ndindex(x.shape)]
    assert run(body, x, free=free_axes(rng, [0, 1], 0.5)).ravel().tolist() == expected
