"""State that has a capacity and a length."""

import copy
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.cpu.program import NativeRunner
from opsmith.ir import dims
from opsmith.ir.graph import Graph, State, Value
from opsmith.ir.types import TensorType
from opsmith.runtime.model import Model
from opsmith.runtime.signature import Signature

TABLE = np.arange(0, 500, 100)


class Unhurried(opsmith.Operator, register=False):
    """Only `ref` runs it."""

    dtypes = ("int64",)

    def infer(self, x):
        return x

    def reference(self, x):
        return x


def history(capacity=6, between=lambda x: x, gives_all=False):
    """Looks up each entry so far, so a bad one fails the run after it has been appended."""
    builder = opsmith.GraphBuilder("history", capacity=capacity)
    x = builder.input("x", "int64", ("n",))
    entries = builder.append("entries", between(x + 0))
    builder.output("y", entries if gives_all else ops.gather(TABLE, between(entries)) + builder.length)
    return builder.build()


@pytest.fixture(params=["cpu", "ref", "mixed", "observed"])
def compile(request):
    def compiled(**options):
        if request.param == "mixed":
            with pytest.warns(opsmith.FallbackWarning):
                return opsmith.compile(
                    history(between=Unhurried(), **options), backends=[CpuBackend(checked=True), "ref"]
                )
        backend = "ref" if request.param == "ref" else CpuBackend(checked=True)
        after = (lambda *_: None) if request.param == "observed" else None
        return opsmith.compile(history(**options), backends=[backend], after=after)

    return compiled


def test_a_session_appends_truncates_and_resets(compile):
    model = compile()
    first, second = model.session(), model.session()
    assert (list(model.inputs), list(model.outputs), first.length, first.capacity) == (["x"], ["y"], 0, 6)
    assert first([1, 2]).tolist() == [100, 200]
    assert second([4]).tolist() == model([4]).tolist() == model.run({"x": np.array([4])})["y"].tolist() == [400]
    assert first.run({"x": [3]})["y"].tolist() == [102, 202, 302]
    first.truncate(1)
    assert (first([0]).tolist(), first.length) == ([101, 1], 2)
    first.reset()
    assert (first([2]).tolist(), second([]).tolist()) == ([200], [401])


def test_a_failed_run_changes_nothing(compile):
    session = compile().session()
    session([1, 2])
    with pytest.raises(opsmith.Error, match="out of range"):
        session([3, 9])
    with pytest.raises(
        opsmith.Error, match="history: the state holds 2 entries and the run adds 5, but its capacity is 6"
    ):
        session([0] * 5)
    assert session([4] * 4).tolist() == [102, 202, 402, 402, 402, 402]


def test_state_that_is_also_an_output_is_the_callers_own():
    model = opsmith.compile(history(gives_all=True), after=lambda *_: None), opsmith.compile(history(gives_all=True))
    for session in (it.session() for it in model):
        session([1, 2])[:] = 0
        assert session([3]).tolist() == [1, 2, 3]


def test_an_interrupted_run_changes_nothing(monkeypatch):
    session, run = opsmith.compile(history()).session(), NativeRunner.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    session([1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(NativeRunner, "run", interrupted)
        session([2, 3])
    assert session([4]).tolist() == [101, 401]


@pytest.mark.parametrize("length", [3, -1, 1.0, True, None])
def test_truncating_takes_a_length_that_the_session_has_had(length):
    session = opsmith.compile(history(), backends=["ref"]).session()
    session([1, 2])
    with pytest.raises(opsmith.Error, match=f"holds 2 entries, so it cannot be cut to {length}"):
        session.truncate(length)


def test_a_session_is_not_copied_since_both_would_write_to_one_memory():
    with pytest.raises(opsmith.Error, match="cannot be pickled or copied"):
        copy.copy(opsmith.compile(history(), backends=["ref"]).session())


def test_sessions_on_several_threads_keep_apart():
    model = opsmith.compile(history(capacity=200))

    def last(entry):
        session = model.session()
        return [session([entry]) for _ in range(200)][-1].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(last, range(4))) == [[100 * entry + 199] * 200 for entry in range(4)]


def with_a_total(capacity=6):
    graph, total = history(capacity), Value(TensorType("int64", ()), "total")
    after = total + ops.sum(graph.inputs["x"], (0,))
    state = graph.state | {"total": State(total, after, np.array(7))}
    return Graph(graph.inputs, graph.outputs | {"total": after}, state=state)


def test_a_model_is_restored_from_its_signature_and_plan_with_any_capacity():
    graph, backend = with_a_total(), CpuBackend()
    opsmith.compile(graph, backends=[backend])
    signature = Signature.from_json(Signature.of(with_a_total(9)).to_json())
    program = backend.restore(backend.plan_key(graph.stateless()), *signature.program_ends(), 1)
    session = Model._of_program(program, signature, "", 1).session()
    session([1] * 7)
    assert [y.tolist() for y in session([2, 3])] == [[107] * 7 + [207, 307], 19]
    with pytest.raises(opsmith.Error, match="can be reset but not truncated"):
        session.truncate(1)
    assert backend.plan_key(history(5).stateless()) == backend.plan_key(history(5000).stateless())


def resident_bytes(array):
    """Of the mappings that it lies in."""
    found = re.findall(r"^(\w+)-(\w+) .*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S)
    start, end = array.ctypes.data, array.ctypes.data + array.nbytes
    return sum(int(rss) << 10 for low, high, rss in found if int(low, 16) < end and int(high, 16) > start)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_what_is_used_is_resident():
    builder = opsmith.GraphBuilder(capacity=50_000)
    builder.output("y", builder.append("rows", builder.input("x", "float32", ("n", 1024)))[:1, :1])
    session = opsmith.compile(builder.build()).session()
    start = resident_bytes(store := session._stores.arrays[0])  # the system may list a neighbour together with it
    for rows, most in (1, 1 << 16), (199, 1 << 20), (1000, 1200 * 4096 + (1 << 20)):
        assert session(np.full((rows, 1024), rows, np.float32)).item() == 1
        assert resident_bytes(store) - start <= most
    assert store[:1201, 0].tolist() == [1] + [199] * 199 + [1000] * 1000 + [0]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.filterwarnings("ignore::opsmith.FallbackWarning")
def test_earlier_entries_are_never_copied(mixed):
    """A copy, even onto themselves, would make resident the pages that the length skips here."""
    builder = opsmith.GraphBuilder(capacity=1 << 24)
    x = builder.input("x", "int64", ("n",))
    builder.output("y", builder.append("entries", (Unhurried()(x) if mixed else x) + 1)[builder.length :])
    session = opsmith.compile(builder.build(), backends=["cpu", "ref"]).session()
    session._length = session._stores._ready = (1 << 24) - 1
    session._stores._ready += 1
    if sys.platform == "linux":
        start = resident_bytes(store := session._stores.arrays[0])
        assert session([4]).tolist() == [5] == store[-1:].tolist()
        assert resident_bytes(store) - start < 1 << 20


def test_an_input_may_be_as_long_as_the_state():
    builder = opsmith.GraphBuilder(capacity=9)
    entries = builder.append("entries", builder.input("x", "float32", ("n",)))
    builder.output("y", entries * builder.input("mask", "float32", entries.shape))
    session = opsmith.compile(builder.build()).session()
    session([1.0], [1.0])
    assert session([2.0], [3.0, 4.0]).tolist() == [3, 8]
    with pytest.raises(opsmith.Error, match=r"input 'mask' must have shape .* being 2, but has \[2\]"):
        session([2.0], [3.0, 4.0])


def test_the_builder_refuses_what_cannot_be_kept():
    for capacity in 0, 2.0, 2**31:
        with pytest.raises(opsmith.Error, match=f"a capacity must be a whole number .* not {capacity}"):
            opsmith.GraphBuilder(capacity=capacity)
    with pytest.raises(opsmith.Error, match="state 's': to keep state, the builder needs a capacity"):
        (builder := opsmith.GraphBuilder()).append("s", builder.input("x", "int8", ("n",)))
    builder = opsmith.GraphBuilder(capacity=4)
    with pytest.raises(opsmith.Error, match=r"other axes are fixed, but this is int8\[2, n\]"):
        builder.append("s", builder.input("x", "int8", (2, "n")))
    for name, rows in ("a", 1), ("b", 2):
        builder.output(name * 2, builder.append(name, builder.input(name * 3, "int8", (rows,))))
    with pytest.raises(opsmith.Error, match=r"the state 'b': it becomes int8\[.* \+ 2\], but .* \+ 1 entries need"):
        builder.build()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda it: it._replace(after=it.after * 2), "may only append"),
        (lambda it: it._replace(after=it.before[1:]), "must be session.length plus sizes"),
        (lambda it: it._replace(initial=np.zeros(1, np.int64)), "must start as an empty tensor"),
        (lambda it: it._replace(block=2), "the length itself"),
        (lambda it: it._replace(capacity=-1), "not -1"),
    ],
)
def test_a_graph_refuses_state_that_could_not_grow_in_place(change, complaint):
    graph = history()
    assert graph.growth.after == dims.symbol(graph.growth.length) + dims.symbol("n")
    with pytest.raises(opsmith.Error, match=complaint):
        Graph(graph.inputs, graph.outputs, state={"entries": change(graph.state["entries"])})


def test_other_formats_and_the_quantizer(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    builder = opsmith.GraphBuilder(capacity=9)
    builder.output("y", ops.sum(builder.append("past", builder.input("x", "float32", ("n",))), (0,)))
    graph = builder.build()
    with pytest.warns(UserWarning, match="ONNX keeps no state"):
        opsmith.save(graph, tmp_path / "model.onnx")
    results = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"x": np.float32([1]), "past": np.float32([2, 3])}
    )
    assert [y.tolist() for y in results] == [6, [2, 3, 1]]
    with pytest.raises(opsmith.Error, match="TFLite cannot express state that grows"):
        opsmith.save(graph, tmp_path / "model.tflite")
    with pytest.raises(opsmith.Error, match="state grows"):
        opsmith.quantize(graph, scheme="weights8")
