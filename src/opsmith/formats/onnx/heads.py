"""What the forms of attention share. Heads are (batch, heads, positions, size), and masks are added to the scores."""

import functools
import math
import operator

import numpy as np

from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import INT64, DType
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where


def split_heads(x: Value, heads: Dim) -> Value:
    """From (batch, positions, heads * size)."""
    if x.rank != 3 or not dims.is_nonnegative(heads - 1):
        raise Error(f"{x.type} cannot be split into {heads} heads")
    return reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).swapaxes(1, 2)


def join_heads(x: Value) -> Value:
    batch, heads, positions, size = x.shape
    return reshaped(x.swapaxes(1, 2), (batch, positions, heads * size))


def appended(past_keys: Value | None, past_values: Value | None, k: Value, v: Value) -> tuple[Value, Value, Dim]:
    """All the keys and values, and how many of them are past."""
    if past_keys is None and past_values is None:
        return k, v, 0
    if past_keys is None or past_values is None:
        raise Error("past keys and past values must be given together")
    return Concat(axis=2)(past_keys, k), Concat(axis=2)(past_values, v), past_keys.shape[2]


def per_row(numbers: Value, what: str) -> Value:
    """An integer for each row of the batch, shaped to broadcast against the scores."""
    if numbers.dtype.kind != "i":
        raise Error(f"{what} must be integers, not {numbers.type}")
    return reshaped(cast(numbers, INT64), (numbers.type.size, 1, 1, 1))


def hiding(visible: Value, dtype: DType, penalty: float = -math.inf) -> Value:
    """A mask that adds `penalty` wherever `visible` is false."""
    with np.errstate(over="ignore"):
        return Where()(visible, np.zeros((), dtype), np.array(penalty, dtype))


def combined(*masks: Value | None) -> list[Value]:
    """The sum of those that are given, as the last operands of `Attention`."""
    given = [mask for mask in masks if mask is not None]
    return [functools.reduce(operator.add, aligned(given))] if given else []


def angles(cosines: Value, sines: Value, positions: Value) -> tuple[Value, Value]:
    """The tables' rows for (batch, positions)."""
    if positions.rank != 2 or cosines.rank != 2 or sines.rank != 2:
        raise Error(f"positions {positions.type} and tables {cosines.type} and {sines.type} must all be matrices")
    return Gather()(cosines, positions), Gather()(sines, positions)


def rotated(x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Heads with their first features turned in pairs, by angles of (batch, positions, pairs)."""
    if cosines.rank != 3 or sines.rank != 3:
        raise Error(f"cosines {cosines.type} and sines {sines.type} must be (batch, positions, pairs)")
    # With the positions before the heads, as most models have them, the transposes cancel.
    x, cosines, sines, pairs = x.swapaxes(1, 2), cosines[:, :, None], sines[:, :, None], cosines.shape[2]
    *outer, size = x.shape
    if isinstance(spare := size - 2 * pairs, int) and spare < 0:
        raise Error(f"heads of size {size} do not have {pairs} pairs to rotate")
    turning = x if spare == 0 else x[..., : 2 * pairs]
    if interleaved:
        turning, cosines, sines = reshaped(turning, (*outer, pairs, 2)), cosines[..., None], sines[..., None]
    half = 1 if interleaved else pairs
    a, b = turning[..., :half], turning[..., half:]
    y = reshaped(Concat(axis=-1)(a * cosines - b * sines, a * sines + b * cosines), (*outer, 2 * pairs))
    return (y if spare == 0 else Concat(axis=-1)(y, x[..., 2 * pairs :])).swapaxes(1, 2)
