"""What a board sends, packed by hand from Zephelin's layouts, and so independent of opsmith's definitions."""

import struct

import pytest

from benchmarks import store
from opsmith.trace.losses import Losses
from opsmith.trace.reading.sources import open_streams

SHARED = store.SHARED
SAMPLES = SHARED / "conformance" / "zephelin"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are in ../shared, which is not here")

MAIN = 0x20000100
START = b"_zpl_ctf_start__"
BOOT = b"*** Booting Zephyr OS build v4.2.0 ***\r\n\x1b[1;32muart:~$ \x1b[mloading the model\r\n"


class Device:
    """Each method gives one event's bytes. `end` is 0 for an entry and 1 for an exit."""

    def __init__(self, layout="packet"):
        self.is_flat = layout == "flat"

    def event(self, time, stream, id, flat_id, payload, cpu=b"\0"):
        if self.is_flat:
            return struct.pack("<IB", time % 2**32, flat_id) + payload
        return struct.pack("<HHQH", stream, 8 * (14 + len(cpu + payload)), time, id) + cpu + payload

    def inference(self, time, end, model=0, thread=MAIN):
        payload = struct.pack("<I", thread) + (b"" if self.is_flat else struct.pack("<I", model))
        return self.event(time, 0, 0x104 + end, 0xD0 + end, payload)

    def tflm(self, time, end, index, tag, thread=MAIN, subgraph=0):
        payload = struct.pack("<IHHH20sII", thread, subgraph, index, 20, tag.encode()[:19], 15408, 88)
        return self.event(time, 1, 0x100 + end, 0xA0 + end, payload)

    def tvm(self, time, end, index, tag, thread=MAIN):
        return self.event(time, 1, 0x102 + end, 0xB0 + end, struct.pack("<IBH60s", thread, index, 60, tag.encode()))

    def scope(self, time, end, name, thread=MAIN):
        flat = struct.pack("<H31sII", 31, name.encode(), time // 40 % 2**32, thread)
        packet = struct.pack("<IH31sQ", thread, 31, name.encode(), time // 40)
        return self.event(time, 0, 0x109 + end, 0xEF + end, flat if self.is_flat else packet)

    def memory(self, time, address=0x20004000, used=280, unused=744):
        return self.event(time, 0, 0x106, 0xEE, struct.pack("<BIIII", 0, address, used, unused, MAIN), cpu=b"")

    def switch(self, time, thread, name):
        return self.event(time, 0, 0x11, 0x11, struct.pack("<I20s", thread, name.encode()))

    def isr(self, time, end):
        return self.event(time, 0, 0x1B + end, 0x1B + end, b"")

    def reboot(self):
        return self.event(0, 3, 1, None, b"!7!7!7!7", cpu=b"")

    def function(self, time, end, address):
        return self.event(time, 2, end, None, struct.pack("<IIBI20s", address, 0x801, 0, MAIN, b"main"), cpu=b"")

    def run(self, time, tags, model=0, thread=MAIN, step=1000, late=False, operator=None):
        """One inference. With `late`, its operators are sent after its exit."""
        operators = [
            (operator or self.tflm)(time + step * (2 * index + end + 1), end, index, tag, thread)
            for index, tag in enumerate(tags)
            for end in (0, 1)
        ]
        enter, exit = (self.inference(time + end * step * (2 * len(tags) + 1), end, model, thread) for end in (0, 1))
        return [enter, exit, *operators] if late else [enter, *operators, exit]


def call(time, end, address):
    """On the instrumentation's own wire."""
    return struct.pack("<BIIQBI32s", end, address, 0x8000801, time, 0, MAIN, b"main")


def saved(folder, pieces, name="trace.bin"):
    (folder / name).write_bytes(pieces if isinstance(pieces, bytes) else b"".join(pieces))
    return folder / name


def read(path, *metadata):
    """The records in the order of the wire, and the losses."""
    losses = Losses()
    return [record for stream in open_streams(path, metadata, losses) for record in stream.records()], losses.kept


def spans(events):
    """Each span's name, start, end and parent, in the order in which they begin. They must nest."""
    found, stacks, times = [], {}, {}
    for event in events:
        if event["ph"] in "BE":
            stack = stacks.setdefault(thread := (event["pid"], event["tid"]), [])
            assert event["ts"] >= times.get(thread, 0)
            times[thread] = event["ts"]
            if event["ph"] == "B":
                found.append([event["name"], event["ts"], None, stack[-1][0] if stack else None])
                stack.append(found[-1])
            else:
                assert stack[-1][0] == event["name"]
                stack.pop()[2] = event["ts"]
    assert not any(stacks.values())
    return [tuple(span) for span in found]
