"""Events. Each is defined once, and its bytes, its TSDL, its line of text and their decoders follow from that."""

from opsmith.trace.events import builtin
from opsmith.trace.events.definition import EVENTS, FLAT_HEADER, PACKET_HEADER, Catalogue, Event, Record, define
from opsmith.trace.events.fields import Field, Payload

__all__ = [
    "EVENTS",
    "FLAT_HEADER",
    "PACKET_HEADER",
    "Catalogue",
    "Event",
    "Field",
    "Payload",
    "Record",
    "builtin",
    "define",
]
