"""The memory of a session's growing state."""

import contextlib
import math
import mmap
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType


class Kept(NamedTuple):
    """What a model knows of one tensor of its state."""

    after: TensorType
    initial: Array
    block: int  # the entries in a row, if it grows; otherwise 0


class Stores:
    """Room for each tensor at its capacity. Only the pages that entries have reached are resident."""

    def __init__(self, tensors: Sequence[Kept], capacity: int) -> None:
        self.arrays = tuple(_room(it.initial, -(-capacity // it.block)) for it in tensors)
        self._blocks = [it.block for it in tensors]

    def views(self, length: int) -> list[Array]:
        return [array[: -(-length // block)] for array, block in zip(self.arrays, self._blocks, strict=True)]

    def take(self, results: Sequence[Array], length: int) -> None:
        """Keep what a backend that cannot append in place has added to `length` entries."""
        for array, block, result in zip(self.arrays, self._blocks, results, strict=True):
            array[length // block : len(result)] = result[length // block :]


def _room(empty: Array, rows: int) -> Array:
    shape = (rows, *empty.shape[1:])
    nbytes = math.prod(shape) * empty.itemsize
    try:
        # Private, or a forked child would write into its parent's state.
        mapping = mmap.mmap(-1, max(nbytes, 1), **({} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}))
    except (OSError, OverflowError):
        raise Error(f"{nbytes:,} bytes for the state could not be reserved; lower its capacity") from None
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_NOHUGEPAGE)  # or the first entry would cost 2 MB in every tensor
    return np.frombuffer(mapping, np.uint8)[:nbytes].view(empty.dtype).reshape(shape)
