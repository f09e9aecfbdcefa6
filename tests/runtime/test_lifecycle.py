import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu import pages
from opsmith.codegen import llvm
from tests.runtime.third_party import Logged
from tests.support import assert_close, graph_of, normal

TABLE = opsmith.TensorType("float32", ["batch", 3])
X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
SANDWICH = graph_of(lambda x: -(x + 1) + 2, TABLE)


@pytest.fixture
def no_collector():
    """Memory must go at once, and not whenever cycles are next collected."""
    gc.disable()
    yield
    gc.enable()


def test_prepare_once_run_and_release():
    backend = Logged("Neg")
    with opsmith.compile(SANDWICH, backends=[backend, "cpu"]) as model:
        results = [model(X), model(X), model(X[:1])]
    model.close()
    with pytest.raises(opsmith.Error, match="the model is closed"):
        model(X)
    assert backend.log == [
        "prepare",
        "runner",
        "resize",
        "run",
        "run",
        "resize",
        "run",
        "close runner",
        "close program",
    ]
    assert_close(results[0], 1 - X)


@pytest.mark.usefixtures("no_collector")
def test_dropping_a_model_releases_it():
    backend = Logged("Neg")
    opsmith.compile(SANDWICH, backends=[backend, "cpu"])(X)
    assert backend.log[-2:] == ["close runner", "close program"]


def test_a_failed_prepare_releases_the_parts_before_it():
    first, second = Logged("Add"), Logged("Neg")
    second.prepare = lambda graph, threads: 1 / 0
    with pytest.raises(opsmith.Error, match="ZeroDivisionError"):
        opsmith.compile(SANDWICH, backends=[first, second])
    assert first.log == ["prepare", "close program"]


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_weights_arena_and_code_are_freed(rng, monkeypatch, closed):
    weight = normal(rng, 3, 3)
    graph = graph_of(lambda x: x @ weight @ weight, TABLE)
    opsmith.compile(graph)  # the step loop, which all models share, stays for ever
    held = []

    def spy(function, part):
        def call(*arguments):
            held.append(weakref.ref(part(result := function(*arguments))))
            return result

        return call

    monkeypatch.setattr(pages, "allocate", spy(pages.allocate, lambda array: array.base))
    monkeypatch.setattr(llvm, "Library", spy(llvm.Library, lambda library: library._linked))
    model = opsmith.compile(graph, backends=["cpu"])
    model(X)
    assert sum(alive() is not None for alive in held) == 3
    if closed:
        model.close()
    else:
        del model
    assert all(alive() is None for alive in held)


@pytest.mark.usefixtures("no_collector")
def test_ref_frees_its_weights(rng):
    weight = normal(rng, 3, 3).copy()
    model, alive = opsmith.compile(graph_of(lambda x: x @ weight, TABLE), backends=["ref"]), weakref.ref(weight)
    weight = None
    gc.collect()
    assert alive() is not None
    model.close()
    assert alive() is None


def test_a_run_under_way_finishes_and_then_releases():
    entered, closed = threading.Event(), threading.Event()

    def wait(results):
        entered.set()
        assert closed.wait(60)
        return results

    backend = Logged("Neg", spoil=wait)
    model = opsmith.compile(SANDWICH, backends=[backend, "cpu"])
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(model, X)
        assert entered.wait(60)
        model.close()
        closed.set()
        assert_close(running.result(), 1 - X)
    assert backend.log[-3:] == ["run", "close runner", "close program"]


@pytest.mark.seeds(5)
def test_closing_among_native_runs(rng):
    weight = normal(rng, 128, 128)
    backend, expected = Logged("Neg"), -(weight @ weight)
    model = opsmith.compile(graph_of(lambda x: -(x @ weight), weight), backends=[backend, "cpu"], threads=2)

    def work(number):
        if number >= 40 and number % 10 == 0:
            return model.close()
        try:
            assert_close(model(weight), expected)
        except opsmith.Error as error:
            assert "closed" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(80)))
    assert backend.log.count("runner") == backend.log.count("close runner")
    assert backend.log.index("close program") == len(backend.log) - 1


def with_prepare(prepare):
    class Scaled(opsmith.Operator, register=False):
        def infer(self, x, factor):
            return x

        def reference(self, x, factor):
            return x * factor

    Scaled.prepare = prepare
    return graph_of(lambda x: Scaled()(Scaled()(x, 2), 3), TABLE)


def test_an_operator_prepares_once_for_each_node():
    log = []

    def prepare(self, x, factor):
        log.append((x, factor.item()))
        yield lambda x, _: x * factor + 1
        log.append("freed")

    with opsmith.compile(with_prepare(prepare), backends=["ref"]) as model:
        assert log == [(None, 2), (None, 3)]
        assert_close(model(X), 6 * X + 4)
        assert_close(model(X[:1]), 6 * X[:1] + 4)
    assert log == [(None, 2), (None, 3), "freed", "freed"]


def test_an_operator_that_fails_to_prepare_frees_the_others():
    freed = []

    def prepare(self, x, factor):
        yield {2: np.multiply}[factor.item()]
        freed.append(factor.item())

    with pytest.raises(opsmith.Error, match=r"KeyError: 3.0\n  at .*test_lifecycle.py"):
        opsmith.compile(with_prepare(prepare), backends=["ref"])
    assert freed == [2]


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda *_: np.multiply, "has no `yield`"),
        (lambda *_: (yield 3), "must yield a function, not int"),
        (lambda *_: (yield from [np.multiply] * 2), "must yield once"),
    ],
)
def test_misuse_of_prepare(prepare, message):
    with pytest.raises(opsmith.Error, match=message):
        opsmith.compile(with_prepare(prepare), backends=["ref"]).close()
