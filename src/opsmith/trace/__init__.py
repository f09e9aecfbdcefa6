"""Traces of inference: recording them, their events, and the formats that hold them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opsmith.trace.ctf_writing import write_ctf
    from opsmith.trace.events import Record, define
    from opsmith.trace.recording.interface import emit, ids, instrument, record, scope
    from opsmith.trace.recording.recorder import Recording
    from opsmith.trace.runtimes import Runtime

__all__ = ["Record", "Recording", "Runtime", "define", "emit", "ids", "instrument", "record", "scope", "write_ctf"]

_HOMES = {
    "write_ctf": "ctf_writing",
    **dict.fromkeys(("Record", "define"), "events"),
    **dict.fromkeys(("emit", "ids", "instrument", "record", "scope"), "recording.interface"),
    "Recording": "recording.recorder",
    "Runtime": "runtimes",
}

if not TYPE_CHECKING:  # a type checker would then accept any name

    def __getattr__(name: str) -> object:
        """Each name is imported when it is first used, so a program that does not trace does not wait for it."""
        if name not in _HOMES:
            raise AttributeError(f"module 'opsmith.trace' has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found


def __dir__() -> list[str]:
    return __all__
