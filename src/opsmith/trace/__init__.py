"""Traces of inference: recording them, their events, and the formats that hold them."""

from opsmith.trace.events import Record, define
from opsmith.trace.recording.interface import emit, ids, instrument, record, scope
from opsmith.trace.recording.recorder import Recording

__all__ = ["Record", "Recording", "define", "emit", "ids", "instrument", "record", "scope"]
