"""Each mistake in a kernel is a `KernelError` that says what to do, before anything reaches LLVM."""

import math

import numpy as np
import pytest

import opsmith
from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.errors import KernelError
from opsmith.ir.layout import Layout
from opsmith.ir.types import FLOAT32
from opsmith.lang import Span, storage
from opsmith.lang.targets import TARGETS
from opsmith.lang.tracer import tracing
from tests.lang.support import compiled, operator_of
from tests.support import graph_of

X = np.zeros((4, 8), np.float32)


def assert_refused(body, message):
    with pytest.raises(KernelError, match=message):
        compiled(body, X, checked=False)


# `v` is four float32 lanes, `n` an int32 scalar, and `i` an index.
VALUES = [
    (lambda v, n, i: v + n, "float32 and int32 are mixed"),
    (lambda v, n, i: v + v.take([0, 1]), "2 lanes is used where 4"),
    (lambda v, n, i: v + i, "Index is not a number"),
    (lambda v, n, i: v + "1", "str is not a number"),
    (lambda v, n, i: v + np.ones(4), "ndarray is not a number"),
    (lambda v, n, i: v + np.complex64(1), "complex64 is not a number"),
    (lambda v, n, i: v + 10**400, "does not fit float32"),
    (lambda v, n, i: n + 0.5, "does not fit int32"),
    (lambda v, n, i: n + 2**31, "does not fit int32"),
    (lambda v, n, i: n + np.int64(2**31), "does not fit int32"),
    (lambda v, n, i: n + np.float64("nan"), "does not fit int32"),
    (lambda v, n, i: n / n, "works on floats"),
    (lambda v, n, i: n // 2, "lang.quotient"),
    (lambda v, n, i: 7 % n, "lang.remainder"),
    (lambda v, n, i: v**2, "lang.power"),
    (lambda v, n, i: v & v, "integers and booleans"),
    (lambda v, n, i: ~v, "integers and booleans"),
    (lambda v, n, i: v << 1, "works on integers"),
    (lambda v, n, i: (v > 0) + (v > 1), "works on numbers"),
    (lambda v, n, i: lang.sqrt(n), "works on floats"),
    (lambda v, n, i: lang.exp(n), "does not fit int32"),
    (lambda v, n, i: v << v, "works on integers"),
    (lambda v, n, i: lang.where(v, 1.0, 0.0), "must be bool"),
    (lambda v, n, i: v if n > 0 else -v, "not known to Python's `if`"),
    (lambda v, n, i: max(v, v), "not known to Python's `if`"),
    (lambda v, n, i: math.exp(v), "not known to Python's `math`"),
    (lambda v, n, i: range(n), "not known to Python's `math`"),
    (lambda v, n, i: v.astype(np.complex64), "kernels have no complex64"),
    (lambda v, n, i: v.astype("real"), "kernels have no real"),
    (lambda v, n, i: v.view(np.int64), "cannot be viewed"),
    (lambda v, n, i: v.take([]), "cannot take lanes"),
    (lambda v, n, i: v.take([-1]), "cannot take lanes"),
    (lambda v, n, i: v.take([0.5, 1]), "cannot take lanes"),
    (lambda v, n, i: v.lane(i), "cannot take lanes"),
    (lambda v, n, i: v.lane(4), "4 lanes has no lane 4"),
    (lambda v, n, i: lang.constant(1.0).spread(0), "from 1 to"),
    (lambda v, n, i: lang.constant(1.0, lanes=-4), "from 1 to"),
    (lambda v, n, i: lang.constant(1.0, lanes=dims.symbol("n")), "from 1 to"),
    (lambda v, n, i: n.spread(10**5), "from 1 to"),
    (lambda v, n, i: lang.pack([]), "from 1 to"),
    (lambda v, n, i: lang.pack([v, v]), "takes scalars"),
    (lambda v, n, i: lang.index(v), "one integer, not 4 lanes of float32"),
    (lambda v, n, i: i * 0.5, "one integer, not 0.5"),
    (lambda v, n, i: i // -2, "divided by -2"),
    (lambda v, n, i: 1 if i else 0, "not known to Python's `if`"),
    (lambda v, n, i: [v, v][i], "not known to Python's `range`"),
    (lambda v, n, i: lang.var(0.0), "starts from a traced value"),
    (lambda v, n, i: setattr(lang.var(v), "value", n), "int32 is used where float32"),
    (lambda v, n, i: setattr(lang.var(v.lane(0)), "value", v), "4 lanes is used where 1"),
    (lambda v, n, i: lang.when(v > 0).__enter__(), "4 lanes is used where 1"),
    (lambda v, n, i: lang.check(n, "never"), "int32 is used where bool"),
    (lambda v, n, i: list(lang.loop(0, 8, -1)), "step is a positive integer"),
    (lambda v, n, i: list(lang.loop(0, 8, i)), "step is a positive integer"),
    (lambda v, n, i: list(lang.grid(2)), "inside another"),
    (lambda v, n, i: list(lang.spans(64, 4, part=(i, 6))), "multiple of the width"),
]


@pytest.mark.parametrize(("mistake", "message"), VALUES)
def test_values(mistake, message):
    def body(y, x):
        for (i,) in lang.grid(4):
            mistake(x[i, Span(0, 4)], x[i, 0].astype(np.int32), i)

    assert_refused(body, message)


BUFFERS = [
    (lambda y, x: x[0], "takes 2 indices, not 1"),
    (lambda y, x: x[0, :], "one integer, not slice"),
    (lambda y, x: x[0, -1], "do not count from the end"),
    (lambda y, x: x[Span(0, 2), Span(0, 2)], "several indices are spans"),
    (lambda y, x: x[0, Span(0, 0)], "from 1 to"),
    (lambda y, x: x[0, Span(0, dims.symbol("n"))], "from 1 to"),
    (lambda y, x: iter(x.at(0)), "cannot be iterated"),
    (lambda y, x: x.at(0, 0, 0), "has no position 3 axes deep"),
    (lambda y, x: x.at(-1), "do not count from the end"),
    (lambda y, x: x.at(0, valid=x[0, 0]), "float32 is used where bool"),
    (lambda y, x: x.sliced(1, 0, dims.symbol("n")).at(0, valid=x[0, 0] > 0)[0], "constant size"),
    (lambda y, x: x.grouped(1), "do not cover"),
    (lambda y, x: x.grouped(3, -1), "do not cover"),
    (lambda y, x: x.permuted((0, 0)), "not an order"),
    (lambda y, x: x.permuted((1, 0)).grouped(2).sliced(0, 0, 1), "before grouping"),
    (lambda y, x: x.broadcast((4, 9)), "does not broadcast"),
    (lambda y, x: x.broadcast((8,)), "does not broadcast"),
    (lambda y, x: y.__setitem__((0, 0), x[0, Span(0, 4)]), "4 lanes is used where 1"),
    (lambda y, x: y.__setitem__((0, 0), x[0, 0] > 0), "bool is used where float32"),
    (lambda y, x: y.at(0, valid=x[0, 0] > 0).__setitem__(0, 1.0), "can only be read"),
    (lambda y, x: lang.packed(x, (32,), np.copyto), "only a constant input"),
    (lambda y, x: lang.local((1 << 20,)), "use `lang.scratch`"),
    (lambda y, x: lang.local((dims.symbol("n"),)), "use `lang.scratch`"),
    (lambda y, x: lang.local((-4,)), "sizes are integers from 0 up"),
    (lambda y, x: lang.local((4,), np.complex64), "kernels have no complex64"),
    (lambda y, x: lang.scratch((4,), object), "kernels have no object"),
    (lambda y, x: lang.scratch((-4,)), "sizes are integers from 0 up"),
    (lambda y, x: lang.scratch((lang.index(4),)), "sizes are integers from 0 up"),
]


@pytest.mark.parametrize(("mistake", "message"), BUFFERS)
def test_buffers(mistake, message):
    def body(y, x):
        for _ in lang.grid():
            mistake(y, x)

    assert_refused(body, message)


OUTSIDE_A_GRID = [
    (lambda y, x: x[0, 0], "inside a `lang.grid`"),
    (lambda y, x: lang.var(lang.constant(0.0)), "inside a `lang.grid`"),
    (lambda y, x: list(lang.loop(4)), "inside a `lang.grid`"),
    (lambda y, x: list(lang.grid(2.5)), "sizes are integers from 0 up"),
    (lambda y, x: list(lang.grid(-2, -3)), "sizes are integers from 0 up"),
    (lambda y, x: list(lang.elements(y.shape, 2)), "axes"),
    (lambda y, x: list(lang.rows(x, [2])), "axes"),
    (lambda y, x: list(lang.rows(x, [0, -2, 1])), "axes"),
    (lambda y, x: lang.copy(y, x.sliced(1, 0, 3)), "does not broadcast"),
    (lambda y, x: [row.fold(lang.maximum, x[0, 0], x.__getitem__) for row in lang.rows(x, [1])], "is a constant"),
]


@pytest.mark.parametrize(("body", "message"), OUTSIDE_A_GRID)
def test_grids(body, message):
    assert_refused(body, message)


def break_from_a_loop(y, x):
    for _ in lang.grid():
        for _ in lang.loop(4):
            break


def return_from_a_grid(y, x):
    for _ in lang.grid(4):
        return


def zipped_loops(y, x):
    for _ in lang.grid():
        for i, j in zip(lang.loop(4), lang.loop(4), strict=True):
            y[i, j] = 0


@pytest.mark.parametrize("body", [break_from_a_loop, return_from_a_grid])
def test_leaving_a_loop_early(body):
    assert_refused(body, "left early")


def test_loops_cannot_be_zipped():
    assert_refused(zipped_loops, "`zip` fails")


def value_after_its_loop(y, x):
    for _ in lang.grid():
        for i in lang.loop(4):
            last = x[i, 0]
        y[0, 0] = last


def value_after_its_branch(y, x):
    for _ in lang.grid():
        with lang.when(x[0, 0] > 0):
            value = x[0, 1]
        y[0, 0] = value + 1


def variable_in_a_later_grid(y, x):
    for _ in lang.grid():
        total = lang.var(x[0, 0])
    for _ in lang.grid():
        y[0, 0] = total.value


@pytest.mark.parametrize("body", [value_after_its_loop, value_after_its_branch, variable_in_a_later_grid])
def test_a_value_that_escapes(body):
    assert_refused(body, "outside the")


def test_a_buffer_kept_from_another_kernel():
    kept = []

    def body(y, x):
        kept.append(x)
        lang.copy(y, kept[0])

    compiled(body, X)
    assert_refused(body, "outside the kernel")


def test_the_language_outside_a_kernel():
    with pytest.raises(KernelError, match="only inside a kernel"):
        lang.constant(1.0)


@pytest.mark.parametrize("written", [lambda weight: weight, lambda weight: lang.packed(weight, (4, 8), np.copyto)])
def test_storing_to_a_weight(written):
    op = operator_of(lambda y, x, weight: lang.copy(written(weight), x), None)
    with pytest.raises(KernelError, match="can only be read"):
        opsmith.compile(graph_of(lambda x: op(x, X), X), backends=["cpu"])


def test_storing_to_an_input():
    with pytest.raises(KernelError, match="can only be read"), tracing(TARGETS["scalar"]):
        lang.apply(lambda: 0.0, storage.operand(0, FLOAT32, Layout.dense((4,)), writable=False))


def test_reading_an_output_that_has_an_epilogue():
    op = operator_of(lambda y, x: lang.apply(lambda old, new: old + new, y, y, x), None)
    type(op).takes_epilogue = True
    with pytest.raises(KernelError, match="cannot read its output"):
        opsmith.compile(graph_of(lambda x: op(x) * 2, X), backends=["cpu"])


def test_the_error_names_the_node():
    assert_refused(lambda y, x: x[0], "^Probe: ")
