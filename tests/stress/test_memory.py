"""Memory over long use and at large sizes. `python -m benchmarks.endurance` has the long form of the first."""

import gc
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import opsmith
from benchmarks import endurance, growth
from benchmarks.processes import in_a_fresh_process
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.runtime.unmapping import unmapped
from tests.backends.opencl.support import backend
from tests.runtime.test_growing_state import history
from tests.support import assert_close, graph_of, normal


def assert_flat(halves, steps, bytes_each):
    """A leak of one object or one mapping in each step would show."""
    added = endurance.Held(*np.sum(halves, 0))
    assert (added.code_mappings, added.descriptors) == (0, 0)
    assert added.mappings < 10
    assert added.objects < steps
    # A leak shows in both halves, but a larger kernel raises the heap's high-water mark only once.
    assert min(half.resident_bytes for half in halves) < steps // 2 * bytes_each


@pytest.mark.linux
def test_runs_add_nothing():
    assert_flat(in_a_fresh_process(endurance.runs, 20_000), 20_000, bytes_each=16)


def cycles_without_memos(*arguments):
    """Those of arithmetic on sizes are bounded, but take hundreds of models to fill."""
    for name in "_sum", "_product":
        assert getattr(dims, name).cache_info().maxsize
        setattr(dims, name, getattr(dims, name).__wrapped__)
    return endurance.cycles(*arguments)


@pytest.mark.linux
@pytest.mark.parametrize(("count", "differ", "closes"), [(100, False, False), (30, True, True)])
def test_models_that_come_and_go_add_nothing(tmp_path, count, differ, closes):
    added = in_a_fresh_process(cycles_without_memos, count, tmp_path, differ, closes)
    assert_flat(added, count, bytes_each=80_000 if differ else 8_000)  # one linker that is kept takes 160,000


@pytest.mark.linux
def test_the_count_of_code_mappings_sees_a_model():
    graph, _ = endurance.classifier(3)
    opsmith.compile(graph).close()
    before = endurance.held().code_mappings
    with opsmith.compile(graph):
        assert endurance.held().code_mappings > before
    assert endurance.held().code_mappings == before


def test_a_session_outlives_its_model_safely():
    with opsmith.compile(history()) as model:
        session = model.session()
        y = session([1, 2])
    for use in lambda: session([3]), model.session:
        with pytest.raises(opsmith.Error, match="history: the model is closed"):
            use()
    assert (y.tolist(), session.length) == ([100, 200], 2)


@pytest.mark.parametrize("case", growth.CASES.values(), ids=growth.CASES)
def test_the_arena_grows_no_faster_than_the_input(case):
    graph = case.graph()
    plan, x = CpuBackend().lower(graph).plan, graph.inputs["x"].type
    usual, large = (plan.arena_bytes(sizes, 2) / np.prod(x.sized(sizes)) for sizes in (case.usual, case.large))
    assert large <= usual


@pytest.mark.posix  # for a sparse file
@pytest.mark.parametrize("free", [None, {(0, 1): "height", (0, 2): "width"}], ids=["fixed", "free"])
def test_elements_past_32_bits_are_reached(rng, free):
    side, weight, matrix = 2**14, normal(rng, 8, 1, 1, 16), normal(rng, 16, 8)
    with tempfile.TemporaryFile() as file:
        x = np.asarray(np.memmap(file, np.float32, "w+", shape=(1, side + 1, side + 1, 16)))
        corners = x[:, ::side, ::side] = normal(rng, 1, 2, 2, 16)

    def function(x):
        steps = side, side
        last = ops.gather(x.reshape(-1, 16), np.array(-1))
        return ops.conv(x, weight, strides=steps), ops.max_pool(x, (1, 1), steps), x[0, -1, -1:] @ matrix, last

    assert x.size > 2**32
    results = opsmith.compile(graph_of(function, x, free=free), backends=["cpu"])(x)
    expected = corners @ weight[:, 0, 0].T, corners, corners[0, 1, 1:] @ matrix, corners[0, 1, 1]
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


def is_mapped(path):
    gc.collect()
    return str(path) in Path("/proc/self/maps").read_text(encoding="utf-8")


@pytest.mark.linux
@pytest.mark.usefixtures("opencl")
def test_a_model_that_may_outgrow_its_device_lets_go_of_its_file(tmp_path, rng):
    table, path = normal(rng, 2100, 1024), tmp_path / "table.osm"
    opsmith.save(graph_of(lambda x: ops.gather(table, x) * 2, opsmith.TensorType("int64", ["n"])), path)
    model = opsmith.compile(path, backends=[backend(buffer_bytes=table.nbytes), "cpu"])
    assert not is_mapped(path)
    path.write_bytes(b"")
    rows = rng.integers(len(table), size=2200)
    with pytest.warns(opsmith.FallbackWarning, match="this run goes"):
        assert_close(model(rows), table[rows] * 2)


BRANCH = """
<ir_version: 8, opset_import: ["" : 17]>
branch (bool c, float[n, 32] x) => (float[n, 32] y) {
    t = Transpose(w)
    y = If(c) <then_branch = a () => (z) { z = MatMul(x, t) }, else_branch = b () => (z) { z = MatMul(x, w) }>
}
"""


@pytest.mark.linux
@pytest.mark.parametrize("is_full", [False, True], ids=["room", "full disk"])
def test_weights_in_subgraphs_leave_their_file_too(tmp_path, rng, monkeypatch, is_full):
    source, weight, x = onnx.parser.parse_model(BRANCH), normal(rng, 32, 32), normal(rng, 3, 32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(source, tmp_path / "branch.onnx", save_as_external_data=True, location="weights")
    graph = opsmith.load(tmp_path / "branch.onnx")
    assert is_mapped(tmp_path / "weights")
    if is_full:
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("wb"))  # noqa: SIM115
    graph = unmapped(graph)
    assert not is_mapped(tmp_path / "weights")
    model = opsmith.compile(graph, backends=["ref"])
    assert_close(model(np.array(True), x), x @ weight.T)
    assert_close(model(np.array(False), x), x @ weight)
