"""Each allocation fails under a limit on the address space, in a child process. Then the same call must work."""

import os
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
import pytest

import opsmith
from opsmith import ops
from opsmith.ir.graph import constant
from tests.runtime.test_growing_state import history
from tests.support import assert_close, graph_of

pytestmark = pytest.mark.linux

MB = 1 << 20
COUNT = 12 * MB  # of floats, so many that the allocator always asks the system for them
LINE = opsmith.TensorType("float32", ["n"])
FEW = np.float32([1, 2, 3])


@contextmanager
def room_for(megabytes):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text(encoding="utf-8").split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + megabytes * MB, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def refused_then_done(call, megabytes=4, complaint="memory"):
    with pytest.raises(opsmith.Error, match=complaint), room_for(megabytes):
        call()
    return call()


def many(dtype=np.float32):
    return np.ones(COUNT, dtype)


def with_an_arena():
    """Its result is small, and a tensor as large as its input lies between two kernels."""
    return opsmith.compile(graph_of(lambda x: ops.softmax(x)[:1], LINE), backends=["cpu"], threads=1)


def arena(_):
    model, x = with_an_arena(), many()
    model(FEW)
    with room_for(4):
        with pytest.raises(opsmith.Error, match="bytes of memory could not be allocated"):
            model(x)
        assert model(x[:4]).tolist() == [0.25]
    assert model(x) * COUNT == pytest.approx(1)


def an_arena_that_only_just_fits(_):
    model, x = with_an_arena(), many()
    model(x[:-MB])
    with room_for(16):  # not for a second arena, nor for a doubled one
        assert model(x) * COUNT == pytest.approx(1)


def heap(folder):
    text = "find (float[N] x) => (int64 y) { i = NonZero(x) y = ReduceMax<keepdims = 0>(i) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), folder / "find.onnx")
    model, x = opsmith.compile(folder / "find.onnx", backends=["cpu"], threads=1), many()
    model(np.zeros_like(x))
    assert refused_then_done(lambda: model(x), complaint="NonZero.*could not be allocated") == COUNT - 1


def outputs(_):
    x = many()
    for backend in "cpu", "ref":
        model = opsmith.compile(graph_of(lambda x: -x, LINE), backends=[backend], threads=1)
        assert refused_then_done(lambda model=model: model(x))[-1] == -1
        assert refused_then_done(lambda model=model: model.run({"x0": x}))["y0"][-1] == -1  # the shapes of last time


def input_copies(_):
    model = opsmith.compile(graph_of(lambda x: -x[:1], LINE), backends=["cpu"], threads=1)
    for x in many()[::-1], many(np.float64):
        assert refused_then_done(lambda x=x: model(x)).tolist() == [-1]


def state(_):
    model = opsmith.compile(history(COUNT), threads=1)
    assert refused_then_done(model.session, complaint="history: .* for the state")([2]).tolist() == [200]
    assert refused_then_done(lambda: model([3]), complaint="for the state").tolist() == [300]


def packed_weights(_):
    graph, x = graph_of(lambda x: x @ many().reshape(3, -1), FEW[None]), FEW[None]
    for _ in "cold", "warm":
        assert refused_then_done(lambda: opsmith.compile(graph, threads=1), 24)(x)[0, -1] == 6


def constant_folding(_):
    graph = graph_of(lambda x: x + ops.exp(constant(many()))[:3], FEW)
    assert_close(refused_then_done(lambda: opsmith.compile(graph), complaint="Exp: out of memory")(FEW), FEW + np.e)


def llvm(_):
    graph = graph_of(lambda x: ops.tanh(x * 0.125), FEW)
    for purpose in "compile", "load the code":
        model = refused_then_done(lambda: opsmith.compile(graph), complaint=f"needed to {purpose}")
        assert_close(model(FEW), np.tanh(FEW / 8))


def files(folder):
    table = np.arange(COUNT, dtype=np.float32).reshape(2, -1).T[::-1]  # in no order that can be written as it lies
    graph = graph_of(lambda x: ops.gather(table, x), np.int64([0]))
    for suffix in "osm", "onnx", "tflite":
        path = folder / f"table.{suffix}"
        opsmith.save(graph_of(lambda x: -x, FEW), path)  # which imports the format
        opsmith.load(path)
        refused_then_done(lambda path=path: opsmith.save(graph, path), complaint=f"{path.name}.*memory")
        loaded = refused_then_done(lambda path=path: opsmith.load(path), complaint=f"{path.name}.*memory")
        assert opsmith.compile(loaded, backends=["ref"])([5]).tolist() == [table[5].tolist()]
        path.unlink()
    assert not list(folder.iterdir())


def eager_calls(_):
    x, numbers = many(), [1.0] * (COUNT // 2)
    ops.neg(FEW)
    for call in lambda: ops.neg(x), lambda: ops.neg(x[::-1]), lambda: ops.neg(numbers):
        assert refused_then_done(call, complaint="Neg: .*memory")[-1] == -1
    assert refused_then_done(lambda: ops.expand(FEW, (COUNT // 3, 3)))[-1].tolist() == [1, 2, 3]


def threads(_):
    x, graph = many()[: 4 * MB], graph_of(lambda x: ops.max(ops.sqrt(x.reshape(1024, -1)), 1), LINE)
    usual = threading.stack_size(1 << 30)
    with room_for(512):  # packing gets no thread
        model = opsmith.compile(graph, backends=["cpu"], threads=7)
    threading.stack_size(usual)
    with room_for(4):  # and the pool few or none
        assert model(x).tolist() == [1] * 1024


CASES = (
    *(arena, an_arena_that_only_just_fits, heap, outputs, input_copies, state),
    *(packed_weights, constant_folding, llvm, files, eager_calls, threads),
)


def _start():
    opsmith.compile(graph_of(lambda x: x + 1, FEW))(FEW)  # what is imported late is there before the limit


def _attempt(case, folder):
    try:
        case(folder)
    except pytest.fail.Exception as failure:  # which would not reach the parent
        raise AssertionError(failure.msg) from failure


@pytest.fixture(scope="module")
def child():
    # A thread's own heap would be 64 MB of address space that is already counted.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "MALLOC_ARENA_MAX", "1")
        pool = ProcessPoolExecutor(1, get_context("spawn"))
        pool.submit(_start).result()
    with pool:
        yield pool


@pytest.mark.parametrize("case", CASES)
def test_a_failed_allocation_is_an_error_and_harms_nothing(child, case, tmp_path):
    child.submit(_attempt, case, tmp_path).result()
