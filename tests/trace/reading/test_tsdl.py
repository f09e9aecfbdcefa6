import struct

import pytest

import opsmith
from tests.trace.devices import BOOT, Device, read, saved

KERNEL = """/* CTF 1.8 */
typealias integer { size = 8; align = 8; signed = true; } := int8_t;
typealias integer { size = 32; align = 8; signed = false; } := unsigned int;
typealias integer { size = 8; align = 8; signed = false; encoding = ASCII; } := ctf_bounded_string_t;
typedef uint32_t timeout_t;  // a comment
struct event_header { uint32_t timestamp; uint8_t id; };
trace { major = 1; minor = 8; byte_order = le; };
stream { event.header := struct event_header; };
event { name = semaphore_take_enter; id = 0x24; fields := struct { unsigned int id; timeout_t timeout; }; };
event { name = "socket_bind"; id = 59;
    fields := struct { int8_t _event; ctf_bounded_string_t address[46]; uint16_t ports[2]; }; };
"""
APPENDIX = """
enum level : uint8_t { LOW, HIGH = 1, };
event { name = gpio; id = 0x70; fields := struct { enum level level; }; };
"""
FLAT = Device("flat")
EVENTS = [
    FLAT.event(10, 0, 0, 0x24, struct.pack("<II", 5, 100)),
    FLAT.event(20, 0, 0, 59, struct.pack("<b46s2H", -3, b"::1", 80, 443)),
    FLAT.inference(30, 0),
    FLAT.event(40, 0, 0, 0x70, b"\1"),
]


def test_kernel_events_come_from_the_metadata_and_zephelins_are_known_anyway(tmp_path):
    metadata = saved(tmp_path, KERNEL.encode(), "zephyr"), saved(tmp_path, APPENDIX.encode(), "more")
    assert read(saved(tmp_path, EVENTS), *metadata) == (
        [
            ("semaphore_take_enter", 10, {"id": 5, "timeout": 100}),
            ("socket_bind", 20, {"event": -3, "address": "::1", "ports": (80, 443)}),
            ("zpl_inference_enter", 30, {"thread_id": 0x20000100}),
            ("gpio", 40, {"level": 1}),
        ],
        [],
    )


def test_an_appendix_with_a_stream_needs_no_kernel_file(tmp_path):
    stream = """stream { id = 1; event.header := struct event_header;
        packet.context := struct { uint16_t packet_size; }; };"""
    metadata = saved(tmp_path, (stream + APPENDIX).encode(), "more")
    trace = saved(tmp_path, Device().event(40, 0, 0x70, None, b"\1", cpu=b""))
    assert read(trace, metadata) == ([("gpio", 40, {"level": 1})], [])


def test_metadata_beside_a_file_is_used_with_its_clock(tmp_path):
    saved(tmp_path, (KERNEL + "clock { name = cycles; freq = 1000000; };").encode(), "metadata")
    assert [record.timestamp for record in read(saved(tmp_path, EVENTS[:3]))[0]] == [10_000, 20_000, 30_000]


def test_text_is_not_read_as_events_when_every_letter_is_an_id(tmp_path):
    events = "".join(
        f"event {{ name = e{n}; id = {n}; fields := struct {{ uint32_t id; }}; }};" for n in range(0x3C, 0x9F)
    )
    saved(tmp_path, (KERNEL + events).encode(), "metadata")
    run = FLAT.run(1000, ["CONV_2D", "SOFTMAX"])
    records, losses = read(saved(tmp_path, [BOOT, *run, BOOT, *run, BOOT]))
    assert (len(records), [loss.end - loss.start for loss in losses]) == (2 * len(run), [len(BOOT)] * 3)


def test_an_event_of_a_type_that_is_not_read_spoils_no_other(tmp_path):
    saved(tmp_path, (KERNEL + "event { name = log; id = 1; fields := struct { string text; }; };").encode(), "metadata")
    records, (loss,) = read(saved(tmp_path, EVENTS[:3]))
    assert (len(records), loss.message) == (3, "events 'log' cannot be read: it has a string with no fixed size")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("timeout_t timeout", "time_t timeout", "line 9: 'time_t' is not a type"),
        ("id = 59", "id = 36", "'semaphore_take_enter' and 'socket_bind' both have the id 0x24"),
        ("id = 59", "id = x", "the id of event 'socket_bind' must be a whole number"),
        ("byte_order = le", "byte_order = be", "big-endian"),
        ("uint8_t id;", "uint8_t id; uint32_t magic;", "header has timestamp, id, magic"),
        ("ports[2]; }; };", "ports[2", "line 11: the file ends inside a declaration"),
        ("unsigned int id;", "struct { " * 2000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_bad_metadata(old, new, cause, tmp_path):
    with pytest.raises(opsmith.Error, match=f"tsdl: .*{cause}"):
        read(saved(tmp_path, EVENTS), saved(tmp_path, KERNEL.replace(old, new).encode(), "tsdl"))


@pytest.mark.seeds(3)
def test_damaged_metadata_is_read_or_refused(rng, tmp_path):
    words, trace = (KERNEL + APPENDIX).split(" "), saved(tmp_path, EVENTS)
    for _ in range(30):
        damaged = list(words)
        damaged[rng.integers(len(words))] = words[rng.integers(len(words))]
        try:
            read(trace, saved(tmp_path, " ".join(damaged).encode(), "tsdl"))
        except opsmith.Error as error:
            assert str(tmp_path) in str(error)
