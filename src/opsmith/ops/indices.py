"""What gathering and scattering share: the rules for indices, in shape rules, in references and in kernels."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import INT32, INT64, Array, TensorType

OUT_OF_RANGE = "an index is out of range"


def require_indices(indices: TensorType) -> None:
    if indices.dtype not in (INT32, INT64):
        raise Error(f"indices must be int32 or int64, not {indices}")


def require_aligned(x: TensorType, indices: TensorType, axis: int) -> None:
    """Each index has a position of its own in `x`, apart from `axis`."""
    require_indices(indices)
    axis, complaint = x.axis(axis), f"indices {indices} must fit inside {x} on every axis but {axis}"
    if indices.rank != x.rank:
        raise Error(complaint)
    for other in range(x.rank):
        if other != axis:
            conditions.require_at_least(x.shape[other], indices.shape[other], complaint)


def row_length(indices: TensorType, most: int) -> int:
    """How many axes a row of `indices` gives a position on."""
    require_indices(indices)
    length = indices.shape[-1] if indices.rank else most + 1
    if not isinstance(length, int):
        raise UnsupportedError(f"indices whose last axis is free, in {indices}")
    if length > most:
        raise Error(f"indices {indices} must be rows of at most {most} numbers, one for each axis")
    return length


def in_range(indices: Array, size: int) -> Array:
    """The indices counted from the front."""
    if (wrong := indices[(indices < -size) | (indices >= size)]).size:
        raise Error(f"{OUT_OF_RANGE}: {wrong[0]}, for an axis of size {size}")
    return np.where(indices < 0, indices.astype(INT64) + size, indices)


def element_key(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[axis] = in_range(indices, x.shape[axis])
    return tuple(key)


def row_key(shape: Sequence[int], indices: Array) -> tuple[Array, ...]:
    return tuple(in_range(indices[..., axis], shape[axis]) for axis in range(indices.shape[-1]))


def position(given: lang.Traced, x: lang.Buffer, axis: int) -> lang.Index:
    """`in_range`, in a kernel."""
    index, size = lang.index(given), x.shape[axis]
    index = lang.index(lang.where(index < 0, (index + size).value(), index.value()))
    lang.check(index.within(size), f"{OUT_OF_RANGE} for axis {axis}" + f", of size {size}" * isinstance(size, int))
    return index


def row_position(row: lang.Buffer, x: lang.Buffer, first_axis: int = 0) -> list[lang.Index]:
    length = row.shape[0]
    assert isinstance(length, int)
    return [position(row[number], x, first_axis + number) for number in range(length)]
