"""Groups mean the same on a processor, where they have one member, and on devices with and without local memory."""

import operator

import numpy as np
import pytest

import opsmith
from opsmith import lang
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ir.errors import Error
from tests.backends.opencl.kernels.cases import DEVICES
from tests.codegen.harness import trace
from tests.lang.support import floats, operator_of
from tests.support import graph_of

GPU = DEVICES["discrete"].target()


@pytest.fixture(params=["cpu", "discrete", "mobile"])
def backend(request):
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue("opencl")
    return OpenCLBackend(facts=DEVICES[request.param], checked=True)


def members(most):
    return min(most, lang.target().group_size)


def test_members_share_an_array_and_fold_in_a_loop(backend):
    def body(y, x):
        size = members(11)  # no square, so that `fold_group` has a remainder
        for image, member in lang.groups(x.shape[0], size=size):
            held = lang.shared((30,), x.dtype)
            for row in lang.loop(3):
                total = lang.var(lang.constant(0, x.dtype))
                for n in lang.loop(member, 30, size):
                    held[29 - n] = x[image, row, n]
                    total.value += x[image, row, n]
                lang.barrier()
                whole = lang.fold_group(total.value, operator.add)
                for n in lang.loop(member, 30, size):
                    y[image, row, n] = held[n] + whole
                lang.barrier()

    x = np.random.default_rng(0).integers(-1000, 1000, (5, 3, 30), np.int32)
    model = opsmith.compile(graph_of(operator_of(body, None), x, free={(0, 0): "n"}), backends=[backend])
    for count in 5, 0, 1:
        np.testing.assert_array_equal(model(x[:count]), (x[..., ::-1] + x.sum(-1, keepdims=True))[:count])


@pytest.mark.sampled(0.3)
def test_one_members_failed_check_leaves_no_other_waiting(backend):
    def body(y, x):
        size = members(8)
        for (member,) in lang.groups(size=size):
            for n in lang.loop(member, 8, size):
                lang.check(x[n] >= 0, "it is negative")
            lang.barrier()
            for n in lang.loop(member, 8, size):
                y[n] = x[n]

    x = np.arange(8, dtype=np.float32)
    model = opsmith.compile(graph_of(operator_of(body, None), x), backends=[backend])
    with pytest.raises(Error, match="it is negative"):
        model(np.where(x == 5, -x, x))
    np.testing.assert_array_equal(model(x), x)


def barrier_for_one_member(x):
    for (member,) in lang.groups(size=4):
        with lang.when(member == 0):
            lang.barrier()


def fold_in_a_loop_of_its_own_length(x):
    for (member,) in lang.groups(size=4):
        for n in lang.loop(member, 6, 4):
            lang.fold_group(x[n], operator.add)


def barrier_that_depends_on_data(x):
    for _ in lang.groups(size=4):
        with lang.when(x[0] > 0):
            lang.barrier()


def barrier_in_a_grid(x):
    for _ in lang.grid(4):
        lang.barrier()


def too_many_members(x):
    for _ in lang.groups(size=257):
        pass


def shared_array_of_a_free_size(x):
    for _ in lang.groups(size=4):
        lang.shared(x.shape)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (barrier_for_one_member, "every member must reach a barrier"),
        (fold_in_a_loop_of_its_own_length, "every member must reach a barrier"),
        (barrier_that_depends_on_data, "every member must reach a barrier"),
        (barrier_in_a_grid, "`lang.barrier` belongs inside `lang.groups`"),
        (too_many_members, "here 256, not 257"),
        (shared_array_of_a_free_size, "a shared array has constant sizes"),
    ],
)
def test_mistakes(body, complaint):
    with pytest.raises(Error, match=complaint):
        trace(body, [floats("n")], GPU)


def test_a_shared_array_that_does_not_fit_goes_to_the_arena_and_barriers_order_that():
    def body(_):
        for _ in lang.groups(3, size=4):
            for size in 8000, 200, 100:
                lang.shared((size,))[0] = lang.constant(0.0)
            lang.barrier()

    (stage,) = trace(body, [floats(1)], GPU, checked=False).stages
    assert [it.detail for it in stage.body if it.op == "shared"] == [8000, 100]
    assert [it.detail for it in stage.body if it.op == "barrier"] == [True]
