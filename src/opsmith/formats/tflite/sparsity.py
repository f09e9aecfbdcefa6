"""Sparse weights, which are made dense when they are read.

Each axis is a level, and so is the inside of each axis that is cut into blocks. Levels come in any order. A dense level
has every position under each entry of the level above, and a compressed one lists them.
"""

import math
from collections.abc import Sequence

import numpy as np

from opsmith.formats.tables import Record
from opsmith.ir.errors import Error
from opsmith.ir.types import INT64, Array


def positions(sparsity: Record, shape: Sequence[int], most: int) -> Array:
    """Where each stored element lies in the flattened tensor. The buffer has room for `most` of them."""
    order, blocked, rank = sparsity.order.tolist(), sparsity.blocked_axes.tolist(), len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(sparsity.levels) != len(order):
        raise Error(
            f"its sparsity has {len(sparsity.levels)} levels in the order {order}, which does not fit its shape"
        )
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = sparsity.levels[order.index(rank + number)].size
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise Error(f"its sparsity has blocks of {block} along axis {axis}, which does not fit its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block

    most = max(most, *(len(level.segments) for level in sparsity.levels), 0)
    found = np.zeros(1, INT64)
    for axis, level in zip(order, sparsity.levels, strict=True):
        if level.is_compressed:
            counts, indices = _listed(level, len(found), sizes[axis])
            found = np.repeat(found, counts) + indices * strides[axis]
        elif len(found) * sizes[axis] > most:
            raise Error("its sparsity describes more elements than its buffer holds")
        elif len(found):
            found = (found[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
    return found


def _listed(level: Record, entries: int, size: int) -> tuple[Array, Array]:
    """How many positions each entry has under it, and all those positions."""
    segments, indices = level.segments.astype(INT64), level.indices.astype(INT64)
    counts = np.diff(segments)
    if len(segments) != entries + 1 or segments[0] or (counts < 0).any() or segments[-1] != len(indices):
        raise Error(f"the segments of its sparsity do not divide {len(indices)} indices among {entries} entries")
    if ((indices < 0) | (indices >= size)).any():
        raise Error(f"its sparsity has an index outside an axis of size {size}")
    return counts, indices
