import json
import struct
import tracemalloc

import pytest

import opsmith
from opsmith.tools.tracing.conversion import Conversion
from opsmith.trace import ordering
from opsmith.trace.events.lines import Line
from opsmith.trace.reading import counters, ctf, wire
from tests.trace import firmware
from tests.trace.devices import BOOT, MAIN, SAMPLES, START, Device, call, needs_samples, saved, spans

DEVICE = Device()
TAGS = ["CONV_2D", "SOFTMAX"]


@pytest.fixture
def convert(tmp_path):
    """The events as they are written, and the lines of the report."""

    def convert(trace, **options):
        conversion = Conversion(saved(tmp_path, trace) if isinstance(trace, list) else trace, **options)
        count = conversion.write(tmp_path / "out.json")
        events = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
        assert (count, events) == (len(events), list(conversion.events()))
        return events, conversion.losses.lines()

    return convert


def expected(name):
    events = json.loads((SAMPLES / name).read_text())
    return [
        event | {"ts": pytest.approx(event["ts"], abs=0.001, rel=0)} if "ts" in event else event for event in events
    ]


@needs_samples
@pytest.mark.parametrize("sample", ["made/flat", "real/named_event_flat"])
def test_flat_samples_become_what_zephelin_made_of_them(sample, convert):
    assert convert(SAMPLES / sample) == (expected(f"{sample}.expected.tef.json"), [])


@needs_samples
def test_current_names_differ_from_those_only_as_zephelins_do(convert):
    events = [
        it for it in json.loads((SAMPLES / "made/flat.expected.tef.json").read_text()) if "counter" not in it["name"]
    ]
    for event in events:
        if event["name"] == "zpl_inference":
            event["name"] = "INFERENCE::MODEL"
        if event["name"] == "MODEL::fused_nn_dense_add_1_3":
            event["args"]["tag"] = "fused_nn_dense_add"
        if "ts" in event and "::SYMBOLS" not in event["name"]:
            event["ts"] += 4294000
    left_out = ["left out 1 event with no duration (counter_value); --instants keeps such events"]
    assert convert(SAMPLES / "made/flat", naming="current") == (events, left_out)

    packet, _ = convert(SAMPLES / "made/packet")
    assert convert(SAMPLES / "made/packet_interleaved.bin") == (packet, left_out)
    assert spans(packet) == [*spans(events), ("instr::0x1235", 4295910, 4295920, None)]
    for new, old in zip([it for it in packet if "instr::" not in it["name"]], events, strict=True):
        assert new | {"args": 0} == old | {"args": 0}
        assert {key: new["args"][key] for key in old["args"] or ()} == (old["args"] or {})


@needs_samples
def test_two_models_are_numbered_as_in_the_sample(convert):
    trace = [DEVICE.switch(0, MAIN, "main")]
    for start, model, tag, end in (0, 4096, "FULLY_CONNECTED", 400), (1000, 8192, "BATCH_MATMUL", 1800):
        trace += [DEVICE.inference(1000 * (start + 900 * it), it, model) for it in (0, 1)]
        trace += [DEVICE.tflm(1000 * (start + 10), 0, 0, tag), DEVICE.tflm(1000 * end, 1, 0, tag)]
    assert spans(convert(trace)[0]) == spans(json.loads((SAMPLES / "made/two_models.tef.json").read_text()))


@needs_samples
def test_the_real_instrumentation_trace_has_seven_calls_open(convert):
    events, lines = convert(SAMPLES / "real/instrumentation")
    assert len(spans(events)) == 212
    assert spans(events)[0] == (f"instr::{134223273:#x}", 6997.446, 27877.647, None)
    assert [line.endswith("its thread's events end") for line in lines] == [True] * 7


@needs_samples
@pytest.mark.parametrize(("name", "open_spans"), [("advanced", 0), ("tvm_profiler", 1), ("marking_code_scopes", 3)])
def test_tef_passes_through_with_its_open_spans_ended(name, open_spans, convert):
    events, lines = convert(SAMPLES / "tef" / f"{name}.json")
    original = json.loads((SAMPLES / "tef" / f"{name}.json").read_text())
    assert (events[: len(original)], len(events) - len(original), len(lines)) == (original, open_spans, open_spans)


@pytest.mark.parametrize("layout", ["packet", "flat"])
def test_late_operators_of_two_threads_find_their_inferences(layout, convert):
    device = Device(layout)
    first, second = device.run(0, TAGS, 7, thread=1, late=True), device.run(500, TAGS, 9, thread=2, late=True)
    events, lines = convert([first[0], second[0], *first[1:], *second[1:]], naming="current")
    assert lines == []
    for thread, number in (1, "0"), (2, "1"):
        model = "MODEL" if layout == "flat" else f"MODEL{number}"
        assert [(name, parent) for name, *_, parent in spans(it for it in events if it["tid"] == thread)] == [
            (f"INFERENCE::{model}", None),
            (f"{model}::CONV_2D_0_0", f"INFERENCE::{model}"),
            (f"{model}::SOFTMAX_0_1", f"INFERENCE::{model}"),
        ]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("tick", [2000, 3000, 5000, 6000])
def test_a_coarse_clock_leaves_operators_inside_their_inferences(tick, late, convert):
    class Coarse(Device):
        def event(self, time, *rest, **named):
            return super().event(time - time % tick, *rest, **named)

    events, lines = convert([it for n in range(6) for it in Coarse().run(6000 * n, TAGS, 1 + n % 2, late=late)])
    found = [(name, parent) for name, *_, parent in spans(events)]
    assert (found, lines) == (
        [
            (name, parent)
            for name, *_, parent in spans(
                convert([it for n in range(6) for it in DEVICE.run(6000 * n, TAGS, 1 + n % 2)])[0]
            )
        ],
        [],
    )


def test_tvm_modules_tell_models_apart(convert):
    trace = []
    for n, module in enumerate(["magic_wand", "sine", "magic_wand"]):
        tags = [f"tvmgen_{module}_fused_{name}" for name in ("nn_dense_1", "nn_dense_1", "add")]
        trace += DEVICE.run(10_000 * n, tags, late=True, operator=DEVICE.tvm)
    events, lines = convert(trace)
    assert [name for name, *_ in spans(events)] == [
        name.format(n)
        for n in (0, 1, 0)
        for name in (
            "INFERENCE::MODEL{}",
            "MODEL{}::fused_nn_dense_1_0",
            "MODEL{}::fused_nn_dense_1_1",
            "MODEL{}::fused_add_2",
        )
    ]
    assert ([it["args"]["model_id"] for it in events if "INFERENCE" in it["name"]], lines) == ([1, 1, 2, 2, 1, 1], [])


def test_unmatched_events_are_reported_and_spoil_no_other(convert):
    first, second, third = (DEVICE.run(time, TAGS) for time in (0, 10_000, 20_000))
    events, lines = convert([*first[2:], *second[:2], *second[3:5], *third[:4]])
    assert spans(events) == [
        ("MODEL::SOFTMAX_0_1", 3, 4, None),
        ("INFERENCE::MODEL", 10, 20, None),
        ("MODEL::CONV_2D_0_0", 11, 13, "INFERENCE::MODEL"),
        ("MODEL::SOFTMAX_0_1", 13, 14, "INFERENCE::MODEL"),
        ("INFERENCE::MODEL", 20, 23.1, None),
        ("MODEL::CONV_2D_0_0", 21, 22, "INFERENCE::MODEL"),
        ("MODEL::SOFTMAX_0_1", 23, 23.1, "INFERENCE::MODEL"),
    ]
    assert (len(lines), sum(it["args"] == {"unfinished": True} for it in events)) == (6, 4)
    assert (
        lines[0] == "unmatched event: MODEL::CONV_2D_0_0 at 2.000 us on thread 0x20000100 has no entry, and is left out"
    )


@pytest.mark.seeds(5)
def test_whatever_events_are_missing_the_rest_nest(rng, convert):
    trace = []
    for n in range(30):
        run = DEVICE.run(10_000 * n + 1, TAGS, int(rng.integers(1, 4)), thread=n % 2, late=rng.random() < 0.5)
        trace += [DEVICE.scope(10_000 * n, 0, "s", n % 2), *run, DEVICE.scope(10_000 * n + 9000, 1, "s", n % 2)]
    kept = [event for event in trace if rng.random() < 0.8]
    events, _ = convert(kept)
    assert len(spans(events)) == sum(event[12] in (0x00, 0x04, 0x09) for event in kept)  # the entries' ids


@pytest.mark.parametrize(
    ("layout", "marker"),
    [("packet", START + DEVICE.reboot()), ("packet", DEVICE.reboot()), ("flat", START)],
    ids=range(3),
)
def test_each_boot_follows_the_one_before(layout, marker, convert):
    run = Device(layout).run(10_000, TAGS)
    events, lines = convert([BOOT, marker, *run, *Device(layout).run(20_000, TAGS)[:2], marker, *run], naming="current")
    inferences = [(start, end) for name, start, end, _ in spans(events) if name == "INFERENCE::MODEL"]
    assert inferences == [(10, 15), (20, 21.001), (32, 37)]
    assert [line.endswith("the device reboots") for line in lines] == [False, True, True]


def test_kernel_events_belong_to_the_running_thread(convert):
    trace = [DEVICE.switch(0, 5, "idle"), DEVICE.isr(400, 0), DEVICE.isr(900, 1), DEVICE.switch(5000, 6, "main")]
    events, _ = convert([*trace, DEVICE.memory(7000)], instants=True, trim_metadata=True)
    assert spans(events) == [
        ("thread_switched_in", 0, 0.4, None),
        ("isr", 0.4, 0.9, None),
        ("thread_switched_in", 5, 6, None),
    ]
    assert [(it["name"], it["tid"]) for it in events[2:] if it["ph"] != "E"] == [
        ("isr", 5),
        ("thread_switched_in", 6),
        ("thread_name", 5),
        ("thread_name", 6),
        ("MEMORY::SYMBOLS", 0),
    ]


def test_the_firmware_names_functions_and_memory(convert, tmp_path):
    elf, symbols = firmware.build(tmp_path)
    address, stack = symbols["twice(int)"], symbols["z_main_stack"]
    calls = saved(tmp_path, [call(100, 0, address), call(9000, 1, address)], "calls.bin")
    events, lines = convert([*DEVICE.run(1000, TAGS), DEVICE.memory(8000, stack)], elf=elf, instrumentation=calls)
    assert (spans(events)[:2], lines) == (
        [("instr::twice(int)", 0.1, 9, None), ("INFERENCE::MODEL", 1, 6, "instr::twice(int)")],
        [],
    )
    assert events[-2]["args"] == {str(stack): "z_main_stack"}
    assert events[-1]["name"] == "MEMORY::STATICALLY_ASSIGNED_MEM"
    assert 564 <= events[-1]["args"] < 564 + 64  # the other two arrays, and padding


def test_functions_that_cross_an_inference_get_a_process_of_their_own(convert):
    calls = [DEVICE.function(time, end, 0x801) for time, end in ((900, 0), (1100, 1))]
    events, lines = convert([*DEVICE.run(1000, TAGS), *calls])
    assert (spans(events)[:2], lines) == ([("instr::0x801", 0.9, 1.1, None), ("INFERENCE::MODEL", 1, 6, None)], [])
    assert {it["pid"] for it in events if "instr" in it["name"]} == {1}


def test_memory_does_not_grow_with_the_trace(tmp_path, monkeypatch):
    for name, small in ("_RUN", 256), ("_PAGE", 64), ("_IN_MEMORY", 1000):
        monkeypatch.setattr(ordering, name, small)
    monkeypatch.setattr(ctf, "BATCH_SIZE", 128)
    peaks = []
    for count in 200, 800:
        runs = [DEVICE.run(10_000 * n, TAGS, late=True) for n in range(count)]
        trace = saved(tmp_path, [it for part in (slice(2), slice(2, None)) for run in runs for it in run[part]])
        tracemalloc.start()
        assert Conversion(trace).write(tmp_path / "out.json") == 6 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_a_known_name_with_other_fields_is_an_error(tmp_path):
    metadata = saved(tmp_path, b"event { name = zpl_memory; id = 0x1B; fields := struct { uint8_t x; }; };", "tsdl")
    with pytest.raises(opsmith.Error, match=r"cannot convert zpl_memory \{'x': 0\}"):
        Conversion(saved(tmp_path, DEVICE.isr(1, 0)), metadata=[metadata])


@pytest.mark.parametrize("layout", ["packet", "flat"])
def test_each_scope_keeps_its_cycles_and_its_name(layout, convert):
    name = '100%d "a":null'
    events, _ = convert([Device(layout).scope(4000 * n, n % 2, name) for n in range(6)])
    assert [(it["args"]["scope_name"], it["args"]["cycles"]) for it in events] == [(name, 100 * n) for n in range(6)]


@pytest.mark.parametrize("layout", ["packet", "flat", "text"])
def test_events_whose_numbers_all_differ_are_not_each_decoded(layout, convert, monkeypatch):
    device, trace = Device(layout), []
    for n in range(1000):
        time, end, word = 1000 * n, n % 2, ("enter", "exit")[n % 2]
        operator = struct.pack("<IHHH20sII", MAIN, 0, n // 2 % 3, 20, b"ADD", 7 * n, n)
        trace += [device.scope(time, end, "s 1"), device.event(time + 1, 1, 0x100 + end, 0xA0 + end, operator)]
        trace.append(device.memory(time + 2, used=n, unused=5000 - 2 * n))
        if layout == "text":
            trace[-3:] = (
                f"zpl_scope_{word} {time} s 1 0x1\n".encode(),
                f"[{time + 1} {MAIN:#x}] zpl_tflm_{word}_event: subgraph_idx=0 op_idx={n // 2 % 3} tag=ADD "
                f"arena_used_bytes={7 * n} arena_tail_usage={n}\n".encode(),
                f"[{time + 2} 0x0] zpl_memory_event stack (0x20004000) {n}B {5000 - 2 * n}B 0x1\n".encode(),
            )
        else:
            trace[-3] = device.scope(time, end, "s 1", thread=1)
    decoded = []
    for owner, name in (wire.Wire, "decode"), (Line, "read"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, call=original: decoded.append(1) or call(*given))
    monkeypatch.setattr(counters, "_MOST_BODIES", 10)
    events, lines = convert(trace)
    assert (len(decoded) < 600, lines) == (True, [])
    scopes, operators, samples = (events[n:3000:3] for n in range(3))
    assert [(it["name"], it["ts"]) for it in scopes] == [("SCOPE::s 1", n) for n in range(1000)]
    assert [(it["name"], it["args"]["arena_used_bytes"], it["args"]["arena_tail_usage"]) for it in operators] == [
        (f"MODEL::ADD_0_{n // 2 % 3}", 7 * n, n) for n in range(1000)
    ]
    assert [(it["args"]["used"], it["args"]["unused"]) for it in samples] == [(n, 5000 - 2 * n) for n in range(1000)]


def test_boots_follow_one_another_with_a_file_for_each_stream_too(convert, tmp_path):
    (folder := tmp_path / "ctf").mkdir()
    trace = [it for start in (10_000, 4000, 5000) for it in (DEVICE.reboot(), *DEVICE.run(start, TAGS))]
    for stream in 0, 1, 3:
        saved(folder, [packet for packet in trace if packet[0] == stream], f"stream{stream}")
    events, lines = convert(folder)
    assert [(start, end) for _, start, end, parent in spans(events) if not parent] == [(10, 15), (20, 25), (37, 42)]
    assert (len(spans(events)), lines) == (9, [])
