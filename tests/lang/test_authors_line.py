"""A kernel that would be valid and wrong is refused, at the line marked `# here`."""

import math

import numpy as np
import pytest

import opsmith
from opsmith import lang
from tests.support import graph_of, native

X = np.arange(1, 41, dtype=np.float32)


def python_if(y, x):
    for (i,) in lang.grid(40):
        if x[i] > 0:  # here
            y[i] = x[i]


def mixed_types(y, x):
    for (i,) in lang.grid(40):
        y[i] = x[i] + x[i].astype("int32")  # here


def library_call(y, x):
    for (i,) in lang.grid(40):
        y[i] = math.exp(x[i])  # here


def misspelt(y, x):
    for (i,) in lang.grid(40):
        y[i] = eval("epx")(x[i])  # here


def left_by_break(y, x):
    for _ in lang.grid():
        for i in lang.loop(40):  # here
            y[i] = x[i]
            break


def left_by_return(y, x):
    for span in lang.elements(x.shape):  # here
        y[span] = x[span]
        return


def skipped_by_continue(y, x):
    for (i,) in lang.grid(40):
        with lang.when(x[i] > 3):
            continue  # here
        y[i] = x[i]


def carried_from_a_number(y, x):
    for _ in lang.grid():
        total = 0.0
        for i in lang.loop(40):  # here
            total = total + x[i]
            y[i] = total


def carried_from_a_value(y, x):
    for _ in lang.grid():
        power = x[0]
        for span in lang.spans(40, 4):  # here
            power = power * 2
            y[span] = power


def assigned_under_when(y, x):
    for (i,) in lang.grid(40):
        value = x[i]
        with lang.when(value > 3):
            value = value * 2
        y[i] = value  # here


def number_assigned_under_when(y, x):
    for (i,) in lang.grid(40):
        value = x[i]
        with lang.when(value > 3):  # here
            value = 0.0
        y[i] = value


def index_assigned_under_when(y, x):
    for (i,) in lang.grid(40):
        source = i
        with lang.when(i > 0):
            source = i - 1
        y[i] = x[source]  # here


def counts_in_python(y, x):
    for _ in lang.grid():
        count = 0
        for i in lang.loop(40):  # here
            y[i] = x[count]
            count += 1  # noqa: SIM113


def remembers_the_previous(y, x):
    for _ in lang.grid():
        previous = x[0]
        for i in lang.loop(40):  # here
            y[i] = previous
            previous = x[i]


def sets_a_flag(y, x):
    for (i,) in lang.grid(40):
        sign = 1.0
        with lang.when(x[i] > 3):  # here
            sign = -1.0
        y[i] = x[i] * sign


def enumerates(y, x):
    for _ in lang.grid():
        for count, i in enumerate(lang.loop(40)):  # here
            y[i] = count


def if_when(y, x):
    for (i,) in lang.grid(40):
        if lang.when(x[i] > 3):  # here
            y[i] = 0


def if_variable(y, x):
    for (i,) in lang.grid(40):
        if lang.var(x[i] > 3):  # here
            y[i] = 0


def writes_its_input(y, x):
    for (i,) in lang.grid(40):
        x[i] = y[i] = 0  # here


def run(kernel):
    class Sample(opsmith.Operator, register=False):
        def infer(self, x):
            return x

        def reference(self, x):
            return x

        def kernel(self, y, x):
            kernel(y, x)

    return native(graph_of(Sample(), X))(X)


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (python_if, "use `lang.where` or `lang.when`"),
        (mixed_types, "float32 and int32 are mixed"),
        (library_call, "not known to Python's `math`"),
        (misspelt, "NameError"),
        (left_by_break, "left early"),
        (left_by_return, "left early"),
        (skipped_by_continue, "cannot depend on `lang.when`"),
        (carried_from_a_number, "`total` is assigned"),
        (carried_from_a_value, "`power` is assigned"),
        (assigned_under_when, "carry it in a `lang.var`"),
        (number_assigned_under_when, "`value` is assigned"),
        (index_assigned_under_when, "carry it in a `lang.var`"),
        (counts_in_python, "`count` is assigned"),
        (remembers_the_previous, "`previous` is assigned"),
        (sets_a_flag, "`sign` is assigned"),
        (enumerates, "`enumerate` fails"),
        (if_when, "not with `if`"),
        (if_variable, "not known to Python's `if`"),
        (writes_its_input, "can only be read"),
    ],
)
def test_misuse(kernel, complaint):
    with pytest.raises(
        opsmith.Error, match=rf"(?s)^Sample: .*{complaint}.*\n  at .*test_authors_line.py:\d+: .*# here$"
    ):
        run(kernel)


def test_names_may_be_used_again():
    def kernel(y, x):
        for (i,) in lang.grid(40):
            value, total = x[i], lang.var(lang.constant(0.0))
            for step in range(3):
                with lang.when(i >= step):
                    term = value * step
                    for _ in range(2):
                        continue
                    total.value += term
            for j in lang.loop(2):
                value = x[j]
                total.value += value
            y[i] = total.value

    assert run(kernel).tolist() == [3, 5, *(3 * X[2:] + 3)]


def test_an_outer_position_serves_the_vectors_and_the_tail():
    def kernel(y, x):
        for copy, span in lang.elements((2, 39)):
            with lang.when(copy == 1):
                y[span] = x[span + copy]
        for _ in lang.grid():
            y[39] = 0

    assert run(kernel).tolist() == [*X[1:], 0]


def test_each_turn_may_start_its_own_sum():
    def kernel(y, x):
        for _ in lang.grid():
            for half in (0, 20):
                for i in lang.loop(half, half + 20):
                    total = lang.constant(0.0)
                    for _ in range(2):
                        total = total + x[i]
                    y[i] = total

    assert run(kernel).tolist() == (2 * X).tolist()


def test_a_kernel_must_store():
    def kernel(y, x):
        for (i,) in lang.grid(40):
            y = x[i] + 1  # noqa: F841

    with pytest.raises(opsmith.Error, match="stores into each output"):
        run(kernel)


def test_a_negative_index_divides_as_in_python():
    def kernel(y, x):
        for (i,) in lang.grid(40):
            y[i] = x[(i - 3) % 40] + ((i - 20) // 7).astype("float32")

    assert run(kernel).tolist() == (np.roll(X, 3) + (np.arange(40) - 20) // 7).tolist()
