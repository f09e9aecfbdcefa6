"""Memory for weights and arenas, straight from the system."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array

_HUGE_PAGE = 2 << 20


def allocate(nbytes: int) -> Array:
    """Zeroed, page-aligned bytes. Large ones ask for huge pages, without which streaming them waits on the TLB."""
    slack = _HUGE_PAGE if nbytes >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE") else 0
    try:
        # Private, or a forked child would share its parent's arena.
        options = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
        mapping = mmap.mmap(-1, max(nbytes, 1) + 2 * slack, **options)
    except (OSError, OverflowError):
        raise Error(f"{nbytes:,} bytes of memory could not be allocated") from None
    memory = np.frombuffer(mapping, np.uint8)
    if not slack:
        return memory[:nbytes]
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    start = -address(memory) % _HUGE_PAGE
    return memory[start : start + nbytes]


def _address_function() -> Callable[[Array], int]:
    """`array.ctypes.data` costs microseconds. In CPython the pointer follows the object header, by NumPy's C ABI."""
    size, probe = ctypes.sizeof(ctypes.c_size_t), np.empty(1)
    words = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
    if sys.implementation.name == "cpython" and words[id(probe) // size] == probe.ctypes.data:
        return lambda array: words[id(array) // size]
    return lambda array: array.ctypes.data


address = _address_function()
