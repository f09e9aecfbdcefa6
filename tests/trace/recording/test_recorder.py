import contextlib
import gc
import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import opsmith
from opsmith import Error, TensorType, nn, ops, trace
from opsmith.backends.cpu import pages, tracing
from opsmith.backends.cpu.program import NativeRunner
from opsmith.codegen.step_loop.layout import MARK
from opsmith.trace.events import builtin
from opsmith.trace.outline import Outline, Step
from opsmith.trace.recording import buffer
from opsmith.trace.recording.hooks import Subject
from opsmith.trace.recording.subjects import Subjects
from tests.runtime.third_party import Logged
from tests.support import graph_of, native
from tests.trace.recorded import BRANCH, LOOP, X, compiled, named, saved, story

NATIVE = "[ MatMul+Relu / MatMul+Neg / Softmax / ]"
UNFUSED = "[ MatMul / Relu / MatMul / Neg / Softmax / ]"
STORIES = {"cpu": NATIVE, "ref": UNFUSED}
ROW = X[0, :4].copy()
backends = pytest.mark.parametrize("backend", STORIES)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {backend: compiled(tmp_path_factory.mktemp(backend), backend=backend) for backend in STORIES}


@pytest.fixture
def model(models):
    return models["cpu"]


@backends
def test_only_the_block_is_traced_and_the_answers_stay(models, backend):
    model = models[backend]
    expected = model(X)
    with trace.record() as recording:
        results = [model(X), model.run({"x": X})["y"], model.run({"x": X})["y"], model.session()(X)]
    for result in [*results, model(X)]:
        np.testing.assert_array_equal(result, expected)
    assert story(recording.records()) == " ".join([STORIES[backend]] * 4)
    assert recording.dropped == 0


@pytest.mark.parametrize("clock", ["generated", "Python's"])
def test_generated_code_reads_the_clock_that_python_reads(model, monkeypatch, clock):
    if clock == "Python's":
        monkeypatch.setattr(tracing, "CLOCK_ID", None)
        monkeypatch.setattr(tracing, "clock", tracing.clock.__wrapped__)
    with trace.record() as recording:
        before, _, after = buffer.now(), model(X), buffer.now()
    times = [before, *(record.timestamp for record in named(recording, "zpl_")), after]
    assert times == sorted(times)


def test_python_does_nothing_for_each_operator_and_untraced_code_has_no_marks(model, monkeypatch):
    monkeypatch.setattr(buffer.Buffer, "write", None)
    with trace.record() as recording:
        model(X)
    assert story(recording.records()) == NATIVE
    runner = model._sessions.idle[-1].runner
    assert runner.frame[0] == runner.program.assembled.code.ctypes.data
    assert MARK not in runner.program.assembled.code[:, 0]


def test_the_arena_follows_the_sizes(model):
    with trace.record() as recording:
        model(X)
        model(np.tile(X, (16, 1)))
    used = [it.fields["arena_used_bytes"] - it.fields["arena_tail_usage"] for it in named(recording, "zpl_tflm_enter")]
    assert used == [rows * 4 * width for rows in (4, 64) for width in (32, 32 + 8, 8)]
    assert [outline.tensors[0].shape for outline in recording.outlines.values()] == [(64, 16)]


def test_the_tail_is_scratch():
    x = np.arange(5000, dtype=np.float32)
    model = native(graph_of(lambda x: ops.top_k(x, k=2500)[0], x))
    with trace.record() as recording:
        model(x)
    fields = named(recording, "zpl_tflm_enter")[0].fields
    assert 0 < fields["arena_tail_usage"] <= fields["arena_used_bytes"]


def test_memory_that_grows_during_a_run_is_counted(tmp_path):
    model = compiled(tmp_path, "find (float[N] x) => (float[1, M] y) { i = NonZero(x) y = Cast<to = 1>(i) }")
    with trace.record() as recording:
        assert model(np.ones(3000, np.float32)).shape == (1, 3000)
    assert named(recording, "zpl_tflm_exit")[-1].fields["arena_used_bytes"] >= 3000 * (8 + 4)
    (outline,) = recording.outlines.values()
    assert outline.tensors[outline.outputs[0]].shape == (1, 3000)


@backends
def test_bodies_have_their_own_subgraphs(tmp_path, backend):
    loop, branch = (compiled(tmp_path, text, backend) for text in (LOOP, BRANCH))
    with trace.record() as recording:
        np.testing.assert_allclose(loop(np.array(3), ROW), np.sin(np.sin(np.sin(ROW))), rtol=1e-5)
        branch(np.array(True), ROW)
        branch(np.array(False), ROW)
    entered = [(it.fields["tag"], it.fields["subgraph_idx"]) for it in named(recording, "zpl_tflm_enter")]
    wanted = [*[("Sin", 1)] * 4, ("Softmax", 0), ("Cos", 2), ("Softmax", 0)]
    assert [it for it in entered if it[0] in ("Sin", "Cos", "Softmax")] == wanted
    assert "".join(it.name[-1] for it in named(recording, "zpl_tflm")) == "rt" * len(entered)


def test_mixed_backends_and_callbacks(tmp_path):
    mixed = opsmith.compile(saved(tmp_path), backends=[Logged("Relu", "Neg"), "cpu"])
    watched = opsmith.compile(saved(tmp_path), after=lambda *_: None)
    for model in mixed, watched:
        with trace.record() as recording:
            model(X)
        model.close()
        assert story(recording.records()) == UNFUSED
        assert [it.fields["op_idx"] for it in named(recording, "zpl_tflm_exit")] == [0, 1, 2, 3, 4]


def test_a_session_with_a_cache():
    types = dict.fromkeys("qkv", TensorType("float32", ("n", 2, 8)))
    model = opsmith.compile(nn.CachedAttention().graph(types, capacity=64))
    traced, plain, chunks = model.session(), model.session(), X.reshape(4, 1, 2, 8)
    expected = [plain(x, x, x) for x in chunks]
    for step, x in enumerate(chunks):
        with trace.record() if step % 2 else contextlib.nullcontext() as recording:
            np.testing.assert_array_equal(traced(x, x, x), expected[step])
    (outline,) = recording.outlines.values()
    assert len(named(recording, "zpl_tflm_enter")) == len(outline.steps) >= 2
    assert [outline.tensors[n].name for n in outline.inputs] == ["q", "k", "v"]


@backends
def test_a_failed_run_leaves_what_it_entered(backend):
    model = opsmith.compile(graph_of(ops.gather, X, np.array([1])), backends=[backend])
    with trace.record() as recording:
        with pytest.raises(Error, match="Gather"):
            model(X, np.array([9]))
        model(X, np.array([1]))
    assert story(recording.records()) == "[ Gather / ] [ Gather / ]"


@backends
@pytest.mark.parametrize("size", [1, 3, 5])
@pytest.mark.parametrize("ring", [False, True])
def test_a_full_buffer_drops_and_counts(models, backend, size, ring):
    words = STORIES[backend].split()
    warns = contextlib.nullcontext() if ring else pytest.warns(RuntimeWarning, match=f"buffer holds {size}")
    with warns, trace.record(buffer=size, ring=ring) as recording:
        models[backend](X)
        models[backend](X)
    assert story(recording.records()).split() == 2 * (words[-size:] if ring else words[:size])
    assert [it.fields["count"] for it in named(recording, "opsmith_dropped")] == [len(words) - size] * 2
    assert recording.dropped == 2 * (len(words) - size)


def test_a_ring_keeps_the_latest_until_asked(model):
    with trace.record(buffer=10, ring=True, flush="request") as recording:
        for number in range(5):
            with trace.scope(f"run {number}"):
                model(X)
        assert not named(recording, "zpl_")
        recording.flush()
        assert (story(recording.records()), recording.dropped) == (NATIVE, 40)
        assert [it.fields["scope_name"] for it in named(recording, "zpl_scope")] == ["run 4"] * 2


def test_scopes_alone_never_fill_the_buffer():
    with trace.record(buffer=4) as recording:
        for _ in range(9):
            trace.scope("idle")(lambda: None)()
    assert len(named(recording, "zpl_scope")) == 18


@backends
def test_callbacks_come_as_it_happens(models, backend):
    model, heard = models[backend], []

    def begin(record):
        heard.append((record, buffer.now()))
        model(X)  # which is not traced, or this would never end

    with trace.record(begin=begin, end=lambda record: heard.append((record, buffer.now()))) as recording:
        model(X)
    assert [record for record, _ in heard] == named(recording, "zpl_")
    assert story(recording.records()) == STORIES[backend]
    times = [time for record, at in heard for time in (record.timestamp, at)]
    assert times == sorted(times)


def test_a_callback_may_stop_the_run(model):
    def begin(record):
        if record.fields.get("op_idx") == 1:
            raise KeyError

    with trace.record(begin=begin) as recording, pytest.raises(KeyError):
        model(X)
    assert story(recording.records()) == "[ MatMul+Relu / MatMul+Neg / ]"
    assert model(X).shape == (4, 8)


@pytest.mark.parametrize("flush", ["inference", "event"])
def test_text_is_written_as_it_comes_or_afterwards(model, tmp_path, flush):
    with trace.record(text=(file := io.StringIO()), flush=flush) as recording, trace.ids(model=0x2A, thread=7):
        model(X)
        lines = file.getvalue().splitlines()
    assert lines[-1] == f"[{named(recording, 'zpl_')[-1].timestamp} 0x7] zpl_inference_exit: model_id=0x2a"
    recording.write_text(path := tmp_path / "trace.txt")
    assert [line.split("] ")[1] for line in path.read_text().splitlines()] == [line.split("] ")[1] for line in lines]


def test_models_and_threads_are_told_apart(models):
    ready, ids = threading.Barrier(4), {}

    def work(backend):
        ids[threading.get_native_id()] = backend
        ready.wait()
        for _ in range(20):
            models[backend](X)
            recording.flush()

    with trace.record() as recording:
        threads = [threading.Thread(target=work, args=[backend], name=backend) for backend in [*STORIES] * 2]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
    assert {it.fields["thread_id"]: it.fields["name"] for it in named(recording, "thread_info")} == ids
    for thread, backend in ids.items():
        own = [it for it in named(recording, "zpl_") if it.fields["thread_id"] == thread]
        assert story(own) == " ".join([STORIES[backend]] * 20)
        (id,) = {it.fields["model_id"] for it in own if "model_id" in it.fields}
        assert recording.outlines[id].steps[0].backend == backend


def test_an_id_stands_for_one_model(models):
    with trace.record(), trace.ids(model=5):
        models["cpu"](X)
        with pytest.raises(Error, match="model id 5 already stands for another"):
            models["ref"](X)


def test_numbers_too_large_for_zephelins_event_take_a_wider_one():
    subjects, room = Subjects(), buffer.Buffer(3, False, False)
    subjects.identify(Subject(lambda: Outline(steps=[Step(0, (), "cpu", "", 0, 0, (), ())] * 70000)), 1)
    for index, used in (65535, 1), (65536, 1), (0, 5 << 30):
        room.write(1, 1, buffer.OPERATOR, index, used, 0)
    records = list(subjects.records(room.take()))
    assert [it.name for it in records] == ["zpl_tflm_enter", "opsmith_operator_enter", "opsmith_operator_enter"]
    assert builtin.WIDE_ENTER.record(0, **records[2].fields).fields["arena_used_bytes"] == 5 << 30


@pytest.mark.linux
def test_memory_and_load_are_sampled():
    gc.collect()  # so that earlier tests free nothing meanwhile
    with trace.record(sample=60) as recording:
        held = pages.allocate(1 << 26)  # new pages, where NumPy might reuse resident ones
        held.fill(1)
    first, last = (it.fields["used"] for it in named(recording, "zpl_memory"))
    assert last - first > held.nbytes // 2
    (load,) = named(recording, "zpl_cpu_load")
    assert 0 < load.fields["cpu_load"] <= 1000


def test_any_defined_event_can_be_emitted():
    trace.emit("named_event", name="unheard", arg0=0, arg1=0)
    with trace.record() as recording:
        trace.emit("named_event", name="count", arg0=7, arg1=8)
        with pytest.raises(Error, match="no event named 'nothing'"):
            trace.emit("nothing")
        with pytest.raises(Error, match="'arg0' is u32, and cannot hold -1"):
            trace.emit(builtin.NAMED, name="count", arg0=-1, arg1=8)
    assert [it.fields for it in recording.records()] == [{"cpu_id": 0, "name": "count", "arg0": 7, "arg1": 8}]


@pytest.mark.parametrize(
    "options",
    [
        *({"buffer": size} for size in (0, 1.5, 1 << 40)),
        *({"sample": seconds} for seconds in (0, True, float("nan"))),
        *({"text": file} for file in ("trace.txt", io.BytesIO())),
        {"flush": "never"},
        {"begin": 3},
        {"end": print, "flush": "request"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_named(options):
    with pytest.raises(Error, match=f"^{next(iter(options))} "):
        trace.record(**options)


def test_one_recording_at_a_time(model):
    with trace.record() as recording:
        with pytest.raises(Error, match="already under way"), trace.record():
            pass
        model(X)
    assert story(recording.records()) == NATIVE
    with pytest.raises(Error, match="is over"), recording:
        pass


def test_a_scope_that_began_before_the_recording_has_no_exit_in_it():
    with contextlib.ExitStack() as early:
        early.enter_context(trace.scope("early"))
        with trace.record() as recording:
            early.close()
    assert not named(recording, "zpl_scope")


def test_a_scope_without_a_name_is_refused_where_it_is_written():
    with pytest.raises(Error, match="name must be text, not function"):
        trace.scope(lambda: None)


def test_a_program_that_does_not_trace_imports_no_events():
    script = "import sys, opsmith; print('opsmith.trace.events' in sys.modules, callable(opsmith.trace.record))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix
def test_a_forked_child_does_not_repeat_its_parents_events(tmp_path):
    with (tmp_path / "lines").open("w") as file, trace.record(text=file) as recording, trace.scope("once"):
        if not (child := os.fork()):
            try:
                recording.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert (tmp_path / "lines").read_text().count("zpl_scope_enter") == 1


def test_ctrl_c_as_a_run_ends_leaves_the_model_untraced(model, monkeypatch):
    def interrupted(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    heard = []
    with trace.record(begin=heard.append), pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(NativeRunner, "detach", interrupted)
        model(X)
    heard.clear()
    model(X)
    assert not heard
