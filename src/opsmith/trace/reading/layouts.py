"""The ways in which events lie on the wire. Nothing on it says which, so a reader tries each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opsmith.trace.events import EVENTS, Payload, builtin
from opsmith.trace.reading.kernel import kernel_events

START_TAG = b"_zpl_ctf_start__"
BANNER = b"*** Booting Zephyr"
DUMP_MARKERS = (b"-*-#", b"-*-!")

Header = tuple[tuple[str, int], ...]
"""Names and sizes in bytes: `id`, and any of `stream_id`, `packet_size` and `timestamp`."""


class Kind(NamedTuple):
    name: str
    payload: Payload


@dataclass(frozen=True)
class Layout:
    header: Header
    kinds: Mapping[tuple[int, int], Kind]
    """By stream and id. Without streams, all are in stream 0."""
    frequency: int = 10**9
    spare: Mapping[tuple[int, int], Kind] = field(default_factory=dict)
    """Kinds so small that damage passes for them. They are read only in a trace that shows them."""

    @property
    def name(self) -> str:
        fields = dict(self.header)
        return "packet" if "packet_size" in fields else "flat" if "timestamp" in fields else "instrumentation"

    def with_kinds(self, kinds: Mapping[tuple[int, int], Kind]) -> "Layout":
        return replace(self, kinds={**self.kinds, **kinds})

    def with_spare(self) -> "Layout":
        return replace(self, kinds={**self.spare, **self.kinds}, spare={})


def known_layouts() -> list[Layout]:
    """Of the events defined so far, a plug-in's too. The likeliest comes first."""
    packets, kernel = (
        {(builtin.KERNEL, id): Kind(*event) for id, event in kernel_events(in_packets=in_packets).items()}
        for in_packets in (True, False)
    )
    packets |= {key: Kind(event.name, event.payload) for key, event in EVENTS.by_id.items()}
    flat = {(0, event.flat_id): Kind(event.name, event.flat_payload) for event in EVENTS if event.flat_id is not None}
    functions = {
        (0, e.id): Kind(e.name, e.flat_payload) for e in EVENTS if e.stream == builtin.FUNCTIONS and e.id < 256
    }
    # Builds between the two layouts had packets with the old ids.
    between = kernel | {
        (stream, id): kind for (_, id), kind in flat.items() for stream in (builtin.KERNEL, builtin.OPERATORS)
    }
    packet_header = (("stream_id", 2), ("packet_size", 2), ("timestamp", 8))
    return [
        Layout((*packet_header, ("id", 2)), packets),
        Layout((("timestamp", 4), ("id", 1)), flat, spare=kernel),
        Layout((("id", 1),), functions),
        Layout((*packet_header, ("id", 1)), between),
        Layout((("timestamp", 4), ("id", 2)), flat, spare=kernel),
    ]
