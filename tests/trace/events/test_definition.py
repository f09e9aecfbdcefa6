import struct

import pytest

from benchmarks import store
from opsmith import Error
from opsmith.trace.events import EVENTS, FLAT_HEADER, PACKET_HEADER, Catalogue, Event

SAMPLES = store.SHARED / "conformance" / "zephelin"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs Zephelin's samples")


def packets():
    data, at = (SAMPLES / "made" / "packet_interleaved.bin").read_bytes(), 0
    while at < len(data):
        stream, bits, timestamp, id = PACKET_HEADER.unpack_from(data, at)
        yield EVENTS.by_id[stream, id], timestamp, data[at : (at := at + bits // 8)]


@needs_samples
def test_zephelins_packets_are_decoded_and_made_again_byte_for_byte():
    found = list(packets())
    assert len(found) == 20
    for event, timestamp, packet in found:
        fields, end = event.payload.unpack(packet, PACKET_HEADER.size)
        assert end == len(packet)
        assert event.packet(event.record(timestamp, **fields)) == packet


@needs_samples
def test_the_flat_layout_names_the_events_that_babeltrace_finds():
    data, at, names = (SAMPLES / "made" / "flat" / "trace.ctf").read_bytes(), 0, []
    while at < len(data):
        event = EVENTS.by_flat_id[FLAT_HEADER.unpack_from(data, at)[1]]
        _, at = event.flat_payload.unpack(data, at + FLAT_HEADER.size)
        names.append(f"{event.name}:")
    assert names == [line.split()[1] for line in (SAMPLES / "made" / "flat.babeltrace.txt").read_text().splitlines()]


@needs_samples
def test_lines_are_zephelins_and_read_back():
    lines = set()
    for event, timestamp, packet in packets():
        values = {"timestamp": timestamp, **event.payload.unpack(packet, PACKET_HEADER.size)[0]}
        lines.add(line := event.line.write(values))
        read = event.line.read(line)
        assert read
        assert repr(read) == repr({name: values[name] for name in read})  # NaN equals nothing
    assert lines >= {
        "zpl_inference_enter: model_id=0x10008000",
        "zpl_tflm_exit_event: subgraph_idx=0 op_idx=1 tag=SOFTMAX arena_used_bytes=15408 arena_tail_usage=88",
        "zpl_tvm_enter_event: op_idx=3 tag=tvmgen_default_fused_nn_dense_add_1",
        "zpl_scope_enter 4294001000 loop 0x20000100",
        "zpl_memory_event stack (0x20004000) 280B 744B 0x20000100",
        "zpl_cpu_load_event: cpu_load=53.4%",
        "zpl_die_temp_event: die_temp[0]=21.5 die_temp[1]=NaN",
        "zpl_named_event: counter_value (7; 0)",
    }


@pytest.mark.parametrize("text", ["a\nb", "\x1b[31m", "back\\n\\", "é 层\u2028\U000e0001", " x=1 ", ""])
def test_text_stays_on_its_line(text):
    event = Event("note", {"n": "u8", "text": "char[n]", "after": "i8"}, id=1)
    line = event.line.write(event.record(0, text=text, after=-1).fields)
    assert line.isprintable()
    assert event.line.read(line) == {"text": text, "after": -1}


def test_a_long_text_is_cut_between_characters():
    event = Event("note", {"text": "char[5]"}, id=1)
    assert event.record(0, text="ééé").fields == {"text": "éé"}
    with pytest.raises(struct.error):
        event.payload.unpack(b"abcd")


def test_a_duplicate_is_refused():
    events = Catalogue([first := Event("one", {}, id=7, flat_id=9)])
    assert events.add(Event("one", {}, id=7, flat_id=9)) is first
    events.add(Event("elsewhere", {}, id=7, stream=1))
    for event, message in [
        (Event("two", {}, id=7), "id 0x7 of stream 0 belongs to 'one'"),
        (Event("two", {}, id=8, flat_id=9), "flat id 0x9 belongs to 'one'"),
        (Event("one", {"n": "u8"}, id=7, flat_id=9), "already defined"),
    ]:
        with pytest.raises(Error, match=message):
            events.add(event)
    assert [event.name for event in events] == ["one", "elsewhere"]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"a": "int"}, {}, "has the type 'int'"),
        ({"a": "u12"}, {}, "none of the types"),
        ({"a": "char"}, {}, "none of the types"),
        ({"a": "char[n]", "n": "u8"}, {}, "no earlier unsigned field"),
        ({"a": "u3", "b": "u8"}, {}, "straddle"),
        ({"a": "u3"}, {}, "5 bits"),
        ({"a; }": "u8"}, {}, "is not a name"),
        (["a"], {}, "must be a dict"),
        ({}, {"id": 1 << 16}, "id must be from 0 to 65535"),
        ({"a": "u8"}, {"text": "{b}"}, "names 'b'"),
        ({"a": "u8"}, {"text": "{a"}, "no template"),
        ({"a": "f32"}, {"text": "{a:x}"}, "only unsigned"),
    ],
)
def test_a_bad_definition_is_explained(fields, options, message):
    with pytest.raises(Error, match=f"event 'bad': .*{message}"):
        Event("bad", fields, **{"id": 1} | options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"a": 8, "b": 0, "text": ""}, "'a' is u3, and cannot hold 8"),
        ({"a": 0, "b": "x", "text": ""}, "'b' is u5"),
        ({"a": 0, "text": ""}, "its fields are a, b, text, but it was given a, text"),
        ({"a": 0, "b": 0, "text": "x" * 9000}, "a packet holds 8177"),
        ({"a": 0, "b": 0, "text": 3}, "'text'"),
    ],
)
def test_bad_values_are_explained(values, message):
    with pytest.raises(Error, match=message):
        Event("e", {"a": "u3", "b": "u5", "n": "u16", "text": "char[n]"}, id=1).record(0, **values)
