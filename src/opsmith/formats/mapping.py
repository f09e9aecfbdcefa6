"""The bytes of a file whose weights a graph goes on using."""

import sys
from pathlib import Path

import numpy as np

from opsmith.ir.types import Array

_LEAST_MAPPED_ON_WINDOWS = 8 << 20


def content_of(path: Path) -> Array:
    """Read-only, and mapped. Windows lets nobody replace a mapped file, so there a small one is read instead."""
    size = path.stat().st_size
    if not size or (sys.platform == "win32" and size < _LEAST_MAPPED_ON_WINDOWS):
        return np.frombuffer(path.read_bytes(), np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))
