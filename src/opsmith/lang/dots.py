"""What integer kernels need beyond plain arithmetic. Each is exact on every target, and an instruction on some."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from opsmith.ir.errors import KernelError
from opsmith.ir.types import BOOL, INT32, INT64
from opsmith.lang.tracer import current
from opsmith.lang.values import Traced, lane_count, maximum, minimum, supported


def dot(a: Traced, b: Traced, total: Traced) -> Traced:
    """Add to each int32 lane of `total` the products of its 1, 2 or 4 lanes of `a` and `b`. Sums wrap, never saturate.

    An `a` with the lanes for just one sum serves them all.
    """
    group = b.lanes // total.lanes
    if total.dtype != INT32 or any(x.dtype.kind not in "iu" or x.dtype.itemsize > 2 for x in (a, b)):
        raise KernelError(f"`dot` sums 8- and 16-bit integers in int32, not {a.dtype} and {b.dtype} in {total.dtype}")
    if group not in (1, 2, 4) or b.lanes != group * total.lanes or a.lanes not in (group, b.lanes):
        raise KernelError(f"`dot` cannot make {total.lanes} sums of {a.lanes} and {b.lanes} lanes")
    a = a.take([lane % a.lanes for lane in range(b.lanes)])
    return Traced(current().pure("dot", INT32, total.lanes, (a.instruction, b.instruction, total.instruction)))


def short_dot(a: Traced, b: Traced, total: Traced) -> Traced:
    """Add to each int16 lane of `total` the products of its one or two int8 lanes of `a` and `b`. Sums wrap.

    With two, no lane of `a` may be negative, so no pair can saturate the instruction that some targets use.
    """
    fits = a.lanes == b.lanes and a.lanes in (total.lanes, 2 * total.lanes)
    if not (a.dtype == b.dtype == np.int8 and total.dtype == np.int16 and fits):
        raise KernelError("`short_dot` takes two vectors of int8, and as many or half as many int16 sums")
    return Traced(current().pure("dot", total.dtype, total.lanes, (a.instruction, b.instruction, total.instruction)))


def byte_dot(a: Traced, b: Traced, total: Traced) -> Traced:
    """Add to an int32 scalar the products of 4, 8 or 16 int8 lanes of `a` and `b`. The sum wraps."""
    if (
        not (a.dtype == b.dtype == np.int8 and a.lanes == b.lanes in (4, 8, 16) and total.dtype == INT32)
        or total.lanes > 1
    ):
        raise KernelError("`byte_dot` takes two vectors of 4, 8 or 16 int8, and one int32 sum")
    return Traced(current().pure("dot", INT32, 1, (a.instruction, b.instruction, total.instruction)))


def matrix_dot(a: Traced, b: Traced, total: Traced) -> Traced:
    """Add to a 2 by 2 matrix of int32 the products of two rows of `a` and two of `b`, each of eight int8."""
    if not (a.dtype == b.dtype == np.int8 and total.dtype == INT32 and (a.lanes, b.lanes, total.lanes) == (16, 16, 4)):
        raise KernelError("`matrix_dot` takes two vectors of 16 int8, and four int32 sums")
    if "i8mm" in current().target.features:
        return Traced(current().pure("matrix_dot", INT32, 4, (a.instruction, b.instruction, total.instruction)))
    for first in 0, 4:
        rows = a.take([first + 8 * (lane // 8) + lane % 4 for lane in range(16)])
        total = dot(rows, b.take([first + 8 * (lane // 4 % 2) + lane % 4 for lane in range(16)]), total)
    return total


def float16_fma(a: Traced, lane: int, b: Traced, total: Traced) -> Traced:
    """a[lane] * b + total, rounded once to float16. It is only for a target that works `in_float16`."""
    if not (current().target.in_float16 and a.dtype == b.dtype == total.dtype == np.float16):
        raise KernelError("`float16_fma` takes float16, on a target that has been asked to work in it")
    arguments = (a.take(range(max(a.lanes, 4))).instruction, b.spread(total.lanes).instruction, total.instruction)
    return Traced(current().pure("float16_fma", total.dtype, total.lanes, arguments, lane))


def recut(x: Traced, dtype: DTypeLike) -> Traced:
    """The same bytes as lanes of another type, the low ones first. It is for `cpu` only."""
    dtype, nbytes = supported(dtype), x.lanes * x.dtype.itemsize
    if nbytes < dtype.itemsize or nbytes.bit_count() != 1 or BOOL in (dtype, x.dtype):
        raise KernelError(f"{x.lanes} lanes of {x.dtype} cannot be recut as {dtype}")
    return Traced(current().pure("bitcast", dtype, nbytes // dtype.itemsize, (x.instruction,)))


def multiply_high(a: Traced, b: Traced) -> Traced:
    """The upper 32 bits of the product of two int32."""
    if not a.dtype == b.dtype == INT32:
        raise KernelError(f"`multiply_high` takes int32, not {a.dtype} and {b.dtype}")
    return ((a.astype(INT64) * b.astype(INT64)) >> 32).astype(INT32)


def doubled_high(a: Traced, b: Traced) -> Traced:
    """The upper 32 bits of twice the product of two int32. The one case that overflows gives the highest int32."""
    return minimum(a.astype(INT64) * b.astype(INT64) >> 31, 2**31 - 1).astype(INT32)


def narrowed(x: Traced, dtype: DTypeLike) -> Traced:
    """Integers in another integer type. Those that it cannot hold become its lowest or highest value."""
    dtype = supported(dtype)
    if x.dtype.kind not in "iu" or dtype.kind not in "iu":
        raise KernelError(f"`narrowed` converts between integers, not from {x.dtype} to {dtype}")
    own, new = np.iinfo(x.dtype), np.iinfo(dtype)
    return minimum(maximum(x, max(own.min, new.min)), min(own.max, new.max)).astype(dtype)


def join(vectors: Sequence[Traced]) -> Traced:
    """The lanes of several vectors of one type, in one vector."""
    if not vectors or any(vector.dtype != vectors[0].dtype for vector in vectors):
        raise KernelError("`join` takes one or more vectors of one type")
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    first, second = join(vectors[:half]), join(vectors[half:])
    width = max(first.lanes, second.lanes)
    picks = (*range(first.lanes), *range(width, width + second.lanes))
    arguments = tuple(vector.take(range(width)).instruction for vector in (first, second))
    return Traced(current().pure("shuffle", first.dtype, lane_count(len(picks)), arguments, picks))
