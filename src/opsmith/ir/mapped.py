"""Weights that lie in a mapped file."""

import contextlib
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opsmith.ir.types import Array

_WORTH_RELEASING = 1 << 16  # bytes


def mapping_of(array: Array) -> mmap.mmap | None:
    """The read-only mapping that it lies in, if any."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and not np.frombuffer(owner, np.uint8).flags.writeable else None


def release(array: Array) -> None:
    """Lets the pages that were read leave this process, so that a file and its packed copy are never both resident.

    The array stays as it is: the system would read them again. Anything but a read-only mapping is left alone.
    """
    if array.nbytes < _WORTH_RELEASING or not hasattr(mmap, "MADV_DONTNEED"):
        return
    if (owner := mapping_of(array)) is not None:
        start, end = (address - np.frombuffer(owner, np.uint8).ctypes.data for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        with contextlib.suppress(OSError):
            owner.madvise(mmap.MADV_DONTNEED, start, end - start)
