import itertools
import struct

import pytest

import opsmith
from tests.support import pick
from tests.trace.devices import BOOT, MAIN, START, Device, call, read, saved

TAGS = ["CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
LAYOUTS = pytest.mark.parametrize("layout", ["packet", "flat", "instrumentation"])


def busy(layout, rng):
    """The events of a board at work, whose 32-bit clock wraps."""
    device, events, time = Device(layout), [], 2**32 - int(rng.integers(10**7))
    for _ in range(8):
        step = int(rng.integers(1000, 200_000))
        if layout == "instrumentation":
            addresses = (0x8000001 + 2 * rng.integers(0, 30000, 5)).tolist()
            events += [call(time + n * step, n // 5, at) for n, at in enumerate(addresses + addresses[::-1])]
        else:
            events += [device.switch(time, MAIN, "main"), device.scope(time + 100, 0, "loop")]
            events += device.run(time + 200, TAGS, 0x10008000, step=step)
            later = time + 12 * step
            events += [device.scope(later, 1, "loop"), device.isr(later + 9, 0), device.isr(later + 99, 1)]
            events.append(device.memory(later + 500, used=int(rng.integers(1000))))
        time += 14 * step
    return events


def comparable(records):
    """A flat trace that has lost its beginning cannot know how often its clock had wrapped."""
    return [(name, time % 2**32, fields) for name, time, fields in records]


def stretches(losses):
    return [(loss.start, loss.end) for loss in losses if loss.kind == "bytes"]


@LAYOUTS
@pytest.mark.seeds(4)
def test_a_trace_cut_anywhere_gives_every_whole_event(layout, rng, tmp_path):
    events = busy(layout, rng)
    whole, losses = read(saved(tmp_path, events))
    assert (len(whole), losses) == (len(events), [])
    content, ends = b"".join(events), [0, *itertools.accumulate(map(len, events))]
    for _ in range(4):
        start, stop = int(rng.integers(len(content) // 3)), len(content) - int(rng.integers(len(content) // 3))
        first = next(n for n, end in enumerate(ends) if end >= start)
        last = max(n for n, end in enumerate(ends) if end <= stop)
        records, losses = read(saved(tmp_path, content[start:stop]))
        assert comparable(records) == comparable(whole[first:last])
        lost = [(0, ends[first] - start), (ends[last] - start, stop - start)]
        assert stretches(losses) == [(a, b) for a, b in lost if a < b]


@LAYOUTS
@pytest.mark.seeds(4)
def test_boot_text_between_any_events_costs_none(layout, rng, tmp_path):
    events = busy(layout, rng)
    whole, _ = read(saved(tmp_path, events))
    content, lost = b"", []
    for event in [*events, b""]:
        if rng.random() < 0.1 or not content or not event:
            text = pick(rng, [BOOT, b"model loaded\r\n", b"[00:00:01.000,000] <inf> app: 12% done\n"])
            lost.append((len(content), len(content := content + text)))
        content += event
    records, losses = read(saved(tmp_path, content))
    assert (records, stretches(losses)) == (whole, lost)
    assert all(loss.message.startswith("skipped text: ") for loss in losses)


@LAYOUTS
@pytest.mark.seeds(4)
def test_a_splice_anywhere_costs_only_the_events_that_it_touches(layout, rng, tmp_path):
    events = busy(layout, rng)
    whole, _ = read(saved(tmp_path, events))
    content, ends = b"".join(events), [0, *itertools.accumulate(map(len, events))]
    for _ in range(4):
        start = int(rng.integers(200, len(content) - 600))
        stop, filling = start + int(rng.integers(300)), pick(rng, [b"", BOOT, rng.bytes(int(rng.integers(1, 200)))])
        before, after = (
            max(n for n, e in enumerate(ends) if e <= start),
            next(n for n, e in enumerate(ends) if e >= stop),
        )
        records, losses = read(saved(tmp_path, content[:start] + filling + content[stop:]))
        tail = len(whole) - after
        assert records[:before] == whole[:before]
        assert comparable(records[-tail:]) == comparable(whole[after:])
        # With no checksum, what is left of an event on either side can pass for one.
        assert len(records) <= before + 2 + tail
        shift = len(filling) - (stop - start)
        assert all(ends[before] <= a < b <= ends[after] + shift for a, b in stretches(losses))
        if len(records) == before + tail and ends[before] < ends[after] + shift:
            assert stretches(losses) == [(ends[before], ends[after] + shift)]
            assert records[-1] == whole[-1]


@pytest.mark.parametrize("layout", ["packet", "flat"])
def test_an_event_that_a_reset_cuts_short_is_not_completed_with_boot_text(layout, tmp_path):
    run = Device(layout).run(5000, TAGS)
    for filling in b"", BOOT:
        records, losses = read(saved(tmp_path, [START, *run[:5], run[5][:22], filling, START, *run]))
        assert len(records) == 1 + 5 + 1 + len(run)
        start = len(b"".join([START, *run[:5]]))
        assert stretches(losses) == [(start, start + 22 + len(filling))]


def test_the_clock_wraps_however_long_an_operator_takes(tmp_path):
    for step in 10**6, 10**9, 3 * 10**9, 2**32 - 1:
        records, _ = read(saved(tmp_path, Device("flat").run(2**32 - 5, TAGS, step=step)))
        assert [record.timestamp for record in records] == [2**32 - 5 + n * step for n in range(12)]


def test_operators_that_are_sent_late_are_no_wrap(tmp_path):
    starts = range(2**32 - 25_000, 2**32 + 40_000, 20_000)
    flat, packet = (
        read(saved(tmp_path, [it for start in starts for it in Device(layout).run(start, TAGS, late=True)]))[0]
        for layout in ("flat", "packet")
    )
    assert [record.timestamp for record in flat] == [record.timestamp for record in packet]


def test_unknown_packets_are_stepped_over_and_counted(tmp_path):
    device = Device()
    run, socket = device.run(0, TAGS), device.event(5, 0, 0x37, None, struct.pack("<I", 7))
    records, (loss,) = read(saved(tmp_path, [run[0], *(it for event in run[1:] for it in (socket, event))]))
    assert len(records) == len(run)
    assert "11 packets with id 0x37 in stream 0, the first at byte 23" in loss.message


@pytest.mark.parametrize("layout", ["packet", "flat"])
@pytest.mark.parametrize("locks", [1, 200])
def test_common_kernel_events_need_no_metadata(layout, locks, tmp_path):
    device, mutex = Device(layout), 0x20000A48
    result = b"" if device.is_flat else bytes(4)
    payloads = {0x29: struct.pack("<II", mutex, 5), 0x2B: struct.pack("<IIi", mutex, 5, -11)}
    payloads |= {0x2C: struct.pack("<I", mutex), 0x2D: struct.pack("<I", mutex) + result}
    kernel = [device.event(10**5 + 999 * n, 0, id, id, it) for n, (id, it) in enumerate([*payloads.items()] * locks)]
    records, losses = read(saved(tmp_path, [*device.run(0, TAGS), *kernel, *device.run(10**7, TAGS)]))
    names = ["mutex_lock_enter", "mutex_lock_exit", "mutex_unlock_enter", "mutex_unlock_exit"]
    assert ([it.name for it in records[12:-12]], records[13].fields["ret"], losses) == (names * locks, -11, [])


def test_dumps_and_their_markers(tmp_path):
    dump = b"-*-#" + b"".join(call(7_000_000 + 50_000 * n, n % 2, 0x8001235) for n in range(6)) + b"-*-!"
    records, losses = read(saved(tmp_path, [b"dump_trace\r\n", dump, b"\r\nreboot\r\n", dump]))
    names = ["func_entry_with_context", "func_exit_with_context"] * 3
    assert [record.name for record in records] == [*names, "event_reboot", *names]
    assert [loss.message for loss in losses] == ["skipped text: 'dump_trace'", "skipped text: 'reboot'"]


def test_the_layouts_of_builds_in_between(tmp_path):
    flat = Device("flat").run(1000, TAGS)
    expected, _ = read(saved(tmp_path, flat))
    wide_ids = [event[:5] + b"\0" + event[5:] for event in flat]
    packets = [struct.pack("<HH", it[4] < 0xD0, 8 * (len(it) + 8)) + it[:4] + bytes(4) + it[4:] for it in flat]
    for events in wide_ids, packets:
        assert read(saved(tmp_path, events)) == (expected, [])


def test_a_buffer_read_through_a_debugger_ends_in_zeros(tmp_path):
    for layout in "packet", "flat":
        run = Device(layout).run(1000, TAGS)
        records, (loss,) = read(saved(tmp_path, [*run, bytes(100_000)]))
        assert (len(records), loss.message) == (len(run), "skipped padding of zero bytes")


def test_batches_join_up(tmp_path):
    for layout in "packet", "flat":
        events = [event for n in range(800) for event in Device(layout).run(n * 12 * 10**6, TAGS, step=10**6)]
        records, losses = read(saved(tmp_path, events))
        assert ([record.timestamp for record in records], losses) == ([n * 10**6 for n in range(9600)], [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (BOOT, r"its 77 bytes hold no whole event; it begins with b'\*\*\* Booting"),
        (bytes(5000), "hold no whole event"),
        (b"\x7fELF" + bytes(60), "an ELF file, which goes with --elf"),
        (b'{"nodes": []}', "hold no whole event"),
        ("zpl_inference_enter:\n".encode("utf-16"), "UTF-16; save it as UTF-8"),
    ],
    ids=["empty", "text", "zeros", "elf", "json", "utf-16"],
)
def test_what_is_no_trace(content, cause, tmp_path):
    with pytest.raises(opsmith.Error, match=f"trace.bin: expected a trace .*{cause}"):
        read(saved(tmp_path, content))


@pytest.mark.seeds(3)
def test_noise_is_no_trace(rng, tmp_path):
    for content in rng.bytes(20_000), rng.integers(0, 5, 1000, "<i4").tobytes(), rng.random(1000, "f").tobytes():
        with pytest.raises(opsmith.Error, match="expected a trace"):
            read(saved(tmp_path, content))


def test_an_event_that_begins_with_letters_is_no_text(tmp_path):
    name = struct.pack("<20sII", b"a_long_counter_name", 1, 2)
    events = [Device("flat").event(0x41414141 + n, 0, 0, 0x62, name) for n in range(3)]
    records, losses = read(saved(tmp_path, [BOOT, *events]))
    assert (len(records), stretches(losses)) == (3, [(0, len(BOOT))])


def test_small_events_far_apart_are_found_in_the_middle_of_a_stream(tmp_path):
    events = [Device("flat").event(n * 10**9, 0, 0, 0xC0, struct.pack("<H", 500 + n)) for n in range(9)]
    records, losses = read(saved(tmp_path, b"".join(events)[3:]))
    assert ([record.timestamp for record in records], stretches(losses)) == ([n * 10**9 for n in range(1, 9)], [(0, 4)])
