"""Traces of inference: recording them, their events, and the formats that hold them."""

from opsmith.trace.ctf_writing import write_ctf
from opsmith.trace.events import Record, define
from opsmith.trace.recording.interface import emit, ids, instrument, record, scope
from opsmith.trace.recording.recorder import Recording
from opsmith.trace.runtimes import Runtime

__all__ = ["Record", "Recording", "Runtime", "define", "emit", "ids", "instrument", "record", "scope", "write_ctf"]
