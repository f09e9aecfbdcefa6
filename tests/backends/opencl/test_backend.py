"""What `opencl` takes, and where the rest goes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import opsmith
from opsmith import lang, ops
from opsmith.backends.opencl import OpenCLBackend
from opsmith.backends.opencl.program import Built
from opsmith.codegen import opencl_c
from opsmith.runtime import pipeline
from tests.backends.opencl.support import GPU, WEIGHTS, assert_layers, backend, homes, layers, named
from tests.runtime.test_growing_state import history
from tests.support import assert_close, graph_of, normal

pytestmark = [pytest.mark.usefixtures("opencl"), pytest.mark.filterwarnings("error::opsmith.FallbackWarning")]


class Unhurried(opsmith.Operator, register=False):
    """Only `ref` runs it."""

    def infer(self, x):
        return x

    def reference(self, x):
        return x[::-1]


def test_a_model_split_over_three_backends(rng):
    def function(x):
        wide = named("first", ops.matmul, x, WEIGHTS[0]).astype("float64")
        flipped = named("flip", lambda x: Unhurried()(x), named("double", ops.sqrt, abs(wide)).astype("float32"))
        return named("last", ops.matmul, flipped, WEIGHTS[1])

    x = normal(rng, 512, 16)
    without_doubles = backend(facts=replace(backend().facts, doubles=False))
    with pytest.warns(opsmith.FallbackWarning, match=r"'flip' \(opencl: it has no kernel for .*, cpu: it has no"):
        model = opsmith.compile(graph_of(function, x), backends=[without_doubles, "cpu", "ref"])
    assert homes(model) == {"first": "opencl", "double": "cpu", "flip": "ref", "last": "opencl"}
    expected = np.sqrt(np.abs(x.astype(np.float64) @ WEIGHTS[0]))[::-1] @ WEIGHTS[1]
    assert_close(model(x), expected.astype(np.float32), 1e-4)
    with pytest.raises(opsmith.Error, match="opencl: the device has no float64"):
        opsmith.compile(graph_of(function, x), backends=[without_doubles])


def test_weights_and_an_arena_larger_than_one_buffer_are_cut_up(rng):
    model = opsmith.compile(layers(), backends=[backend(buffer_bytes=1100)])
    for rows in 2, 16, 1:
        assert_layers(model, normal(rng, rows, 16))
        (session,) = model._sessions.idle
        assert len(session.runner.arena.buffers) == (2 if rows == 16 else 1)
    assert len(session.runner.program.weights.buffers) == 3
    with pytest.raises(opsmith.Error, match=r"at these sizes: it needs a buffer of 1,152 bytes, .* largest has 1,100"):
        model(normal(rng, 18, 16))
    assert_layers(model, normal(rng, 3, 16))


def test_a_tensor_past_the_largest_buffer_goes_to_the_next_backend(rng):
    small = backend(buffer_bytes=2000)
    with pytest.warns(opsmith.FallbackWarning, match="go to the next backend: Matmul 'first'.* buffer of 2,048 bytes"):
        model = opsmith.compile(layers(32), backends=[small, "cpu"])
    assert set(homes(model).values()) == {"cpu"}
    assert_layers(model, normal(rng, 32, 16))
    with pytest.raises(opsmith.Error, match=r"'first'.*\(opencl: it needs a buffer of 2,048 bytes, .* has 2,000\)"):
        opsmith.compile(layers(32), backends=[small])


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"memory_bytes": 3000}, r"the model needs 3,\d+ bytes of memory, and the device has 3,000"),
        ({"argument_bytes": 48}, r"its kernel has \d+ bytes of arguments, and the device takes 48"),
    ],
)
def test_limits_that_show_only_in_the_plan(rng, limits, reason):
    with pytest.warns(opsmith.FallbackWarning, match=f"go to the next backend: Matmul 'first'.*opencl: {reason}"):
        model = opsmith.compile(layers(), backends=[backend(**limits), "cpu"])
    assert set(homes(model).values()) == {"cpu"}
    assert_layers(model, normal(rng, 5, 16))
    with pytest.raises(opsmith.Error, match=f"no backend can run these nodes:\n.*{reason}"):
        opsmith.compile(layers(), backends=[backend(**limits)])


def test_memory_that_runs_out_at_larger_sizes(rng):
    model = opsmith.compile(layers(), backends=[backend(memory_bytes=10_000)])
    with pytest.raises(opsmith.Error, match=r"needs [\d,]+ bytes of memory, and the device has 10,000"):
        model(normal(rng, 100, 16))
    assert_layers(model, normal(rng, 5, 16))


@pytest.mark.parametrize("limits", [{"buffer_bytes": 1100}, {"memory_bytes": 10_000}])
def test_only_a_run_that_outgrows_the_device_goes_to_the_next_backend(rng, limits):
    def where(rows):
        with opsmith.trace.record() as recording:
            assert_layers(lambda x: model.run({"x0": x})["y0"], normal(rng, rows, 16))
        return {step.backend for outline in recording.outlines.values() for step in outline.steps}

    with opsmith.compile(layers(), backends=[backend(**limits), "cpu"]) as model:
        for _ in range(2):
            assert where(5) == {"opencl"}
            with pytest.warns(opsmith.FallbackWarning, match=r"this run goes to the next backend: .* [\d,]+ bytes"):
                assert where(100) == where(100) == {"cpu"}
    with pytest.raises(opsmith.Error, match="the model is closed"):
        model(normal(rng, 100, 16))


def test_threads_that_outgrow_the_device_together_compile_once(rng, monkeypatch):
    def slowly(*arguments):
        prepared.append(arguments)
        if len(prepared) > 1:
            joined.set()
        joined.wait(0.2)
        return prepare(*arguments)

    model = opsmith.compile(layers(), backends=[backend(buffer_bytes=1100), "ref"])
    prepare, prepared, joined = pipeline.prepare, [], threading.Event()
    monkeypatch.setattr(pipeline, "prepare", slowly)
    with pytest.warns(opsmith.FallbackWarning, match="this run goes"), ThreadPoolExecutor(2) as pool:
        list(pool.map(assert_layers, [model] * 2, normal(rng, 2, 100, 16)))
    assert len(prepared) == 1


def test_state_that_outgrows_the_device_carries_on_with_the_next_backend():
    small, reference = (
        opsmith.compile(history(20), backends=backends).session()
        for backends in ([backend(buffer_bytes=64), "ref"], ["ref"])
    )
    with pytest.warns(opsmith.FallbackWarning) as caught:
        for indices in [1], [2, 0], [1, 2, 3] * 3, [3]:
            assert small(indices).tolist() == reference(indices).tolist()
    assert "this run goes to the next backend" in str(caught[-1].message)


def test_a_users_operators_need_no_more_code(rng):
    class Squash(opsmith.Elementwise, register=False):
        def formula(self, x):
            return x / (1 + abs(x))

        def reference(self, x):
            return x / (1 + np.abs(x))

    class Flip(Unhurried, register=False):
        def kernel(self, y, x):
            for row, column in lang.grid(*x.shape):
                y[row, column] = x[x.shape[0] - 1 - row, column]

    graph = graph_of(lambda x: Flip()(Squash()(x)), opsmith.TensorType("float32", ("n", 5)))
    x = normal(rng, 7, 5)
    assert_close(opsmith.compile(graph, backends=[backend(facts=GPU)])(x), (x / (1 + np.abs(x)))[::-1])


def test_only_the_kernel_that_does_not_build_goes_to_the_next_backend(rng, monkeypatch):
    def damaged(kernel, name, target):
        text = module(kernel, name, target)
        return text + "\nnonsense;\n" * (len(kernel.parameters) == 2)  # the softmax: it has no weight

    module, x = opencl_c.module, normal(rng, 512, 16)
    monkeypatch.setattr(opencl_c, "module", damaged)
    graph = graph_of(lambda x: named("broken", ops.softmax, named("first", ops.matmul, x, WEIGHTS[0])), x)
    with pytest.warns(opsmith.FallbackWarning, match=r"Softmax 'broken' \(opencl: .* failed to build .*error: "):
        model = opsmith.compile(graph, backends=[backend(), "cpu"])
    assert homes(model) == {"first": "opencl", "broken": "cpu"}
    assert_close(model(x), opsmith.compile(graph, backends=["ref"])(x))


def test_work_groups_shrink_to_what_the_built_kernel_allows(rng, monkeypatch):
    def crowded(*arguments):
        built = of(*arguments)
        return built._replace(groups=(12,) * len(built.groups))

    of, x = Built.of, normal(rng, 3, 1000)
    graph = graph_of(lambda x: ops.sum(x, axes=(1,)), x)
    (wanted,) = {size for it in backend(facts=GPU).prepare(graph, 1).dispatches for size in it.required}
    monkeypatch.setattr(Built, "of", crowded)
    model = opsmith.compile(graph, backends=[backend(facts=GPU)])
    assert_close(model(x), x.sum(1, np.float64).astype(np.float32))
    (launcher,) = model._sessions.idle[0].runner.launchers.values()
    assert wanted > 12 >= max(launcher.groups)


def test_a_kernel_with_too_much_local_memory_is_refused(rng):
    graph = graph_of(lambda x: ops.sum(x, axes=(1,)), normal(rng, 3, 1000))
    with pytest.raises(opsmith.Error, match=r"needs [\d,]+ bytes of local memory, and the device has 8"):
        opsmith.compile(graph, backends=[backend(facts=GPU, local_bytes=8)])


def test_it_fuses_as_cpu_does():
    def function(x):
        y = ops.relu(x @ WEIGHTS[0] + 1) * x
        return y * ops.rsqrt(ops.mean(y * y, axes=(-1,), keepdims=True) + 1e-5)

    graph = graph_of(function, opsmith.TensorType("float32", ("n", 16)))
    assert len(OpenCLBackend().lower(graph).plan.launches) == 2
