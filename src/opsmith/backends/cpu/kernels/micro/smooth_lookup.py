"""A function of int16 without its 128 KiB table. Flash holds straight pieces, and each entry's distance from them."""

import functools
from typing import TypeVar

import numpy as np

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, Array
from opsmith.lang import Buffer, Traced
from opsmith.ops.lookup import Lookup

_ENTRIES = 2**16
_PIECE_BITS = 5  # a piece has 32 entries

_Integers = TypeVar("_Integers", Array, Traced)


def _corners(table: Array) -> Array:
    beyond = np.clip(2 * int(table[-1]) - int(table[-2]), -(2**15), 2**15 - 1)
    return np.append(table[:: 1 << _PIECE_BITS], beyond).astype(INT32)


def _fill_corners(table: Array, result: Array) -> None:
    result[...] = _corners(table)


def _line(left: _Integers, right: _Integers, position: _Integers) -> _Integers:
    return left + ((right - left) * (position & (1 << _PIECE_BITS) - 1) >> _PIECE_BITS)


def _distances(table: Array) -> Array:
    """From the line, which is rounded down."""
    corners, position = _corners(table), np.arange(_ENTRIES, dtype=INT32)
    piece = position >> _PIECE_BITS
    return table - _line(corners[piece], corners[piece + 1], position)


@functools.lru_cache(maxsize=8)  # every pass asks each width's condition
def _extremes(table: bytes) -> tuple[int, int]:
    distances = _distances(np.frombuffer(table, np.int16))
    return int(distances.min()), int(distances.max())


def _raise(bits: int) -> int:
    """What is added to a distance, so that `bits` unsigned bits hold as much below the line as above."""
    return (1 << bits - 1) - 1


def _gathered(table: Buffer, positions: Traced) -> Traced:
    return lang.pack([table[lang.index(positions.lane(lane))].astype(INT32) for lane in range(positions.lanes)])


def _register(bits: int) -> None:
    """A kernel cannot see the values of its constants, so each width of a distance is a kernel of its own."""
    per_byte = 8 // bits

    def applies(op: Lookup, x: Value, table: Value) -> bool:
        if not (lang.target().microcontroller and x.dtype == table.dtype == np.int16 and table.data is not None):
            return False
        return all(0 <= distance + _raise(bits) < 1 << bits for distance in _extremes(table.data.tobytes()))

    def fill_distances(table: Array, result: Array) -> None:
        result[...] = ((_distances(table) + _raise(bits)).reshape(-1, per_byte) << np.arange(0, 8, bits)).sum(1)

    @tuned("cpu", Lookup, applies=applies, takes_epilogue=True)
    def smooth_lookup(op: Lookup, y: Buffer, x: Buffer, table: Buffer) -> None:
        corners = lang.packed(table, ((_ENTRIES >> _PIECE_BITS) + 1,), _fill_corners)
        distances = lang.packed(table, (_ENTRIES // per_byte,), fill_distances, np.uint8)

        def entries(keys: Traced) -> Traced:
            position = keys.astype(INT32) + _ENTRIES // 2
            piece, first_bit = position >> _PIECE_BITS, position * bits
            line = _line(_gathered(corners, piece), _gathered(corners, piece + 1), position)
            distance = _gathered(distances, first_bit >> 3) >> (first_bit & 7) & (1 << bits) - 1
            return (line + distance - _raise(bits)).astype(table.dtype)

        lang.apply(entries, y, x)


for _bits in 8, 4, 2:  # the last that applies is used
    _register(_bits)
