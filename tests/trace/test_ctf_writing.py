"""Debian's babeltrace2 is the judge."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from benchmarks import store
from opsmith import Error, trace
from opsmith.trace import ctf_writing
from opsmith.trace.events import EVENTS, Catalogue, Event, builtin
from tests.trace.recorded import X, compiled

ZEPHELINS = store.SHARED / "conformance" / "zephelin" / "made" / "packet" / "metadata"
DUMP = """
import bt2, json, sys
def plain(field):
    for kind, convert in (bt2._StringFieldConst, str), (bt2._IntegerFieldConst, int), (bt2._RealFieldConst, float):
        if isinstance(field, kind):
            return convert(field)
    return [plain(item) for item in field]
for it in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if isinstance(it, bt2._EventMessageConst):
        fields = {name: plain(value) for name, value in it.event.payload_field.items()}
        print(json.dumps([it.event.name, it.default_clock_snapshot.value, fields]))
"""
needs_babeltrace = pytest.mark.skipif(
    not (shutil.which("babeltrace2") and Path("/usr/lib/python3/dist-packages/bt2").is_dir()),
    reason="needs Debian's babeltrace2 and python3-bt2",
)


def assert_babeltrace_agrees(folder, records):
    lines = subprocess.run(["/usr/bin/python3", "-I", "-c", DUMP, folder], stdout=subprocess.PIPE, check=True).stdout
    assert sorted(lines.decode().splitlines()) == sorted(map(json.dumps, records))
    printed = subprocess.run(["babeltrace2", folder], capture_output=True, check=True)
    assert (printed.stdout.count(b"\n"), printed.stderr) == (len(records), b"")


@needs_babeltrace
def test_babeltrace_agrees_on_several_models_and_threads(tmp_path):
    odd = {"first": '</script>"\\\n层', "clip": "long" * 3000}
    models = [compiled(tmp_path, rename=odd), compiled(tmp_path, backend="ref")]

    @trace.scope("work")
    def work():
        for model in models * 5:
            model(X)

    with trace.record(sample=0.001) as recording:
        threads = [threading.Thread(target=work, name="é" * 20) for _ in range(4)]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
    recording.write_ctf(folder := tmp_path / "trace")
    assert sorted(it.name for it in folder.iterdir()) == ["metadata", "stream0.ctf", "stream1.ctf", "stream4.ctf"]
    records = list(recording.records())
    assert sum(it.name == "zpl_inference_exit" for it in records) == 40
    assert odd["first"] in [it.fields["name"] for it in records if it.name == "opsmith_layer"]
    assert_babeltrace_agrees(folder, records)


@needs_babeltrace
def test_babeltrace_agrees_on_instrumentation(tmp_path):
    model = compiled(tmp_path)
    with trace.instrument(model) as recording:
        model(X)
    recording.write_ctf(tmp_path / "trace")
    assert_babeltrace_agrees(tmp_path / "trace", list(recording.records()))


@needs_babeltrace
def test_babeltrace_agrees_on_every_event_and_type(tmp_path, monkeypatch):
    types = {name + "_": name for name in ("i8", "i16", "i32", "i64", "u64", "f64")}
    reserved = {"int": "u8", "string": "char[int]", "stream": "i16[2]", "size_t": "u1", "b": "u7", "e": ["enum", "B"]}
    events = Catalogue([*EVENTS, Event("event", types | reserved, id=9, stream=77), Event("bare", {}, id=8, stream=77)])
    monkeypatch.setattr(ctf_writing, "EVENTS", events)

    def extreme(field):
        if field.kind == "char":
            return "a é"
        number = {"u": 1 if field.labels else (1 << field.bits) - 1, "i": -1 << field.bits - 1, "f": -0.375}[field.kind]
        return number if field.length is None else [number] * (field.length if isinstance(field.length, int) else 2)

    records = [
        event.record(
            time, **{it.name: extreme(it) for it in event.payload.fields if it.name not in event.payload.counters}
        )
        for time, event in enumerate(events, 1 << 40)
    ]
    ctf_writing.write_ctf(records, tmp_path / "trace")
    assert_babeltrace_agrees(tmp_path / "trace", records)


@needs_babeltrace
@pytest.mark.skipif(not ZEPHELINS.exists(), reason="needs Zephelin's samples")
def test_zephelins_own_schema_reads_our_inferences_and_operators(tmp_path):
    model = compiled(tmp_path)
    with trace.record() as recording, trace.scope("all"):
        model(X)
    recording.write_ctf(folder := tmp_path / "trace")
    (folder / "stream4.ctf").unlink()
    shutil.copyfile(ZEPHELINS, folder / "metadata")
    assert_babeltrace_agrees(folder, [it for it in recording.records() if not it.name.startswith("opsmith_")])


def test_a_trace_is_replaced_whole_or_not_at_all(tmp_path):
    folder, idle, dropped = tmp_path / "trace", builtin.IDLE.record(5, cpu_id=0), builtin.DROPPED.record(1, count=1)
    ctf_writing.write_ctf([dropped], folder)
    with pytest.raises(Error, match="time goes back to 4 ns at idle"):
        ctf_writing.write_ctf([idle, idle._replace(timestamp=4)], folder)
    assert sorted(it.name for it in tmp_path.rglob("*")) == ["metadata", "stream4.ctf", "trace"]
    ctf_writing.write_ctf([idle], folder)
    assert sorted(it.name for it in tmp_path.rglob("*")) == ["metadata", "stream0.ctf", "trace"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (trace.Record("busy", 0, {}), "no event named 'busy'"),
        (trace.Record("idle", 0, {}), "'idle': its fields are cpu_id"),
        (trace.Record("idle", 0.5, {"cpu_id": 0}), "whole nanoseconds"),
    ],
)
def test_a_bad_record_is_explained(tmp_path, record, message):
    with pytest.raises(Error, match=message):
        trace.write_ctf([record], tmp_path / "trace")
    assert not list(tmp_path.iterdir())


def test_nothing_else_is_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target, message in [
        (tmp_path, "it holds 'notes.txt'"),
        (tmp_path / "notes.txt", "Not a directory"),
        (tmp_path / "no" / "trace", "No such file"),
    ]:
        is_worded_otherwise = os.name == "nt" and target != tmp_path
        with pytest.raises(Error, match=f"cannot write .*{target.name if is_worded_otherwise else message}"):
            ctf_writing.write_ctf([], target)
    assert [it.read_text() for it in tmp_path.iterdir()] == ["mine"]
