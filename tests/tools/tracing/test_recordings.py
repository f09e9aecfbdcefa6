"""A real recording of two models on two threads, as viewers see it."""

import json
import threading

import numpy as np
import onnx
import pytest

import opsmith
from opsmith import trace
from opsmith.tools.tracing.conversion import Conversion
from tests.tools.tracing import viewer
from tests.trace.devices import spans

HOSTILE = '</script>"\\\né'
DENSE = """(float[1, 2] x) => (float[1, 3] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    h = MatMul(x, w)  r = Relu(h)  y = Softmax(r) }"""
LOOP = """(float[4] x) => (float[4] y) <int64 n = {2}, bool go = {1}> {
    s = Softmax(x)
    y = Loop(n, go, s) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c)  w = Tanh(v) }> }"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    models, folder = [], tmp_path_factory.mktemp("models")
    for n, text in enumerate([DENSE, LOOP]):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> m {text}')
        model.graph.node[0].name = HOSTILE
        onnx.save(model, folder / f"{n}.onnx")
        models.append(opsmith.compile(folder / f"{n}.onnx", threads=1))
    with trace.record(sample=60) as recording, trace.scope("work"):
        models[0](np.ones((1, 2), "f"))
        worker = threading.Thread(target=models[1], args=[np.ones(4, "f")], name="worker")
        worker.start()
        worker.join()
        models[0](np.ones((1, 2), "f"))
    return recording


def test_it_has_what_zephelins_viewer_needs(recording):
    conversion = Conversion(recording)
    events = list(conversion.events())
    dense, _ = viewer.check(events)
    assert (dense[0], conversion.losses.lines()) == (24, [])
    assert {"MEMORY", "CPU_LOAD", "thread_name"} <= {event["name"] for event in events}
    first = next(event for event in events if event["name"].startswith("MODEL0::"))
    assert first["name"] == "MODEL0::MatMul+Relu_0_0"
    assert (first["args"]["runtime"], first["args"]["layers"]) == ("opsmith", [HOSTILE, "r"])
    assert sum(name.startswith("MODEL1::Tanh_1_") for name, *_ in spans(events)) == 2


def test_its_files_convert_to_the_same(recording, tmp_path):
    recording.write_ctf(tmp_path / "ctf")
    recording.write_text(tmp_path / "trace.txt")
    direct, ctf, text = (Conversion(it) for it in (recording, tmp_path / "ctf", tmp_path / "trace.txt"))
    assert list(ctf.events()) == list(direct.events())
    assert spans(text.events()) == spans(direct.events())
    assert viewer.check(list(text.events())) == viewer.check(list(direct.events()))
    assert ctf.losses.lines() == text.losses.lines() == []


def test_perfetto_reads_it(recording, tmp_path):
    Conversion(recording).write(path := tmp_path / "trace.json")
    slices, errors, threads, layer = viewer.ask_perfetto(
        path,
        """select json_array(
            json((select json_group_array(json_array(s.name, s.ts, s.ts + s.dur, p.name))
                from slice s left join slice p on s.parent_id = p.id)),
            (select sum(value) from stats where severity != 'info'),
            json((select json_group_array(name) from thread)),
            (select extract_arg(arg_set_id, 'args.layers[0]') from slice where name glob 'MODEL0::MatMul*'))""",
    )
    ours = spans(json.loads(path.read_text()))
    assert sorted(slices, key=lambda row: row[1]) == [
        [name, pytest.approx(1000 * start, abs=1), pytest.approx(1000 * end, abs=1), parent]
        for name, start, end, parent in ours
    ]
    assert (errors, layer) == (0, HOSTILE)
    assert "worker" in threads


def test_dropped_events_and_instrumented_functions():
    def inner():
        pass

    def outer():
        inner()

    with trace.instrument(outer) as calls:
        outer()
    (*_, name), parent = (found := spans(Conversion(calls).events())[1])[0].split("."), found[3]
    assert (name, parent.startswith("instr::"), parent.endswith("outer")) == ("inner", True, True)
    with pytest.warns(RuntimeWarning, match="dropped"), trace.record(buffer=4, flush="request") as recording:
        for _ in range(5):
            with trace.scope("s"):
                pass
    assert Conversion(recording).losses.lines() == ["a full buffer dropped 6 events"]
