"""The checked mode catches what is out of range, and unchecked code touches nothing beside what it names."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opsmith import Error, lang
from opsmith.lang import Span
from tests.lang.support import compiled
from tests.support import TARGETS

X = np.zeros((4, 6), np.float32)


def load(view):
    return lambda y, x, i: y.__setitem__((0, 0), view(x, i).fold(lang.maximum))


def store(room, key):
    return lambda y, x, i: room(y).__setitem__(key(i), 1.0)


# An access at an index that comes from data, with the lowest and highest index that it may be given.
ACCESSES = {
    "load": (load(lambda x, i: x[i, 0]), 0, 3),
    "load that would land in the next row": (load(lambda x, i: x[1, i]), 0, 5),
    "vector load": (load(lambda x, i: x[1, Span(i, 3)]), 0, 3),
    "strided load": (load(lambda x, i: x[Span(i, 2), 0]), 0, 2),
    "load from a slice": (load(lambda x, i: x.sliced(1, 2, 3)[0, i]), 0, 2),
    "slice past the memory": (load(lambda x, i: x.sliced(0, i, 2)[Span(0, 2), 0]), 0, 2),
    "load from grouped axes": (load(lambda x, i: x.permuted((1, 0)).grouped(2)[i]), 0, 23),
    "load from a broadcast": (load(lambda x, i: x.broadcast((9, *x.shape))[i, 0, 0]), 0, 8),
    "at": (load(lambda x, i: x.at(1).at(i)[()]), 0, 5),
    "at, wrongly called valid": (load(lambda x, i: x.at(i, valid=i != 77)[0]), 0, 3),
    "load from a valid row": (load(lambda x, i: x.at(0, valid=x[0, 0] == 0)[i]), 0, 5),
    "store": (store(lambda y: y, lambda i: (i, 5)), 0, 3),
    "vector store": (store(lambda y: y, lambda i: (2, Span(i, 5))), 0, 1),
    "strided store": (store(lambda y: y, lambda i: (Span(i, 3), 1)), 0, 1),
    "scratch": (store(lambda _: lang.scratch((5,)), lambda i: i), 0, 4),
    "private scratch": (store(lambda _: lang.scratch((5,), private=True), lambda i: Span(i, 2)), 0, 3),
    "local": (store(lambda _: lang.local((5,)), lambda i: i - 2), 2, 6),
}


@pytest.mark.parametrize("free", [None, {(0, 0): "rows"}], ids=["fixed", "free"])
@pytest.mark.parametrize("name", ACCESSES)
def test_the_checked_mode_allows_the_range_and_nothing_else(name, free):
    access, low, high = ACCESSES[name]

    def body(y, x, position):
        for _ in lang.grid():
            y[0, 0] = 0.0
            access(y, x, lang.index(position[()]))

    model = compiled(body, X, np.int64(0), free=free)
    for position in low - 1, high + 1, -(2**40), 2**63 - 1:
        with pytest.raises(Error, match=r"^Probe: the kernel reached outside a buffer$"):
            model(X, np.int64(position))
    for position in low, high:
        assert model(X, np.int64(position)).shape == X.shape


@pytest.mark.parametrize("key", [(4, 0), (0, Span(4, 3)), (0, Span(0, 7))])
def test_a_constant_index_is_checked_too(key):
    def body(y, x):
        for _ in lang.grid():
            y[key] = 0.0

    with pytest.raises(Error, match="outside a buffer"):
        compiled(body, X)(X)


def test_an_empty_buffer_has_no_first_element():
    def body(y, _, x):  # the result is like the first input: for an empty one no kernel would run
        for _ in lang.grid():
            y[0, 0] = x[0, 0]

    with pytest.raises(Error, match="outside a buffer"):
        compiled(body, X, X, free={(1, 0): "rows"})(X, X[:0])


def test_a_kernels_own_checks_run_in_the_unchecked_mode_and_on_any_thread():
    def body(y, x):
        for (i,) in lang.grid(x.shape[0]):
            lang.check(x[i] >= 0, "a value is negative")
            lang.check(x[i] <= 1, "a value is above one")
            y[i] = x[i]

    x = np.zeros(100_000, np.float32)
    model = compiled(body, x, checked=False, threads=2)
    for position, value, complaint in (0, -1, "negative"), (len(x) - 1, 2, "above one"):
        with pytest.raises(Error, match=f"Probe: a value is {complaint}"):
            model(np.where(np.arange(len(x)) == position, value, x))
    np.testing.assert_array_equal(model(x + 1), x + 1)


def guarded(*arguments):
    command = [sys.executable, "-m", "tests.lang.guarded", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)


needs_guard_pages = pytest.mark.skipif(sys.platform == "win32", reason="guard pages are made with mprotect")


@needs_guard_pages
@pytest.mark.parametrize("target", TARGETS)
def test_partial_vectors_stop_at_a_guard_page(target):
    result = guarded("within", target)
    assert (result.returncode, result.stdout) == (0, "survived\n"), result.stderr


@needs_guard_pages
def test_the_guard_page_does_stop_a_load_one_element_too_far():
    result = guarded("beyond", TARGETS[0])
    assert result.returncode < 0
    assert "Segmentation fault" in result.stderr or "Bus error" in result.stderr
