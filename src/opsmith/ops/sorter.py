"""Stable sorting inside a kernel's task."""

from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.types import BOOL, INT32, INT64, Array, DType, is_float, widened, working_type
from opsmith.lang import Traced


def stable_order(x: Array, axis: int, *, descending: bool) -> Array:
    """The positions that sort `x`, in NumPy. NaN is the largest, and equals keep their order."""
    if not descending:
        return np.argsort(widened(x), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(widened(x), axis), axis, kind="stable"), axis)


def key_dtype(dtype: DType) -> DType:
    return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)


def sort_key(x: Traced, *, descending: bool) -> Traced:
    """An unsigned integer that sorts as `stable_order` does."""
    unsigned = key_dtype(x.dtype)
    signed, top = np.dtype(f"i{unsigned.itemsize}"), 1 << (8 * unsigned.itemsize - 1)
    if is_float(x.dtype):
        bits = x.astype(working_type(x.dtype)).view(signed)
        magnitude = bits & (top - 1)
        x = lang.where(x == x, lang.where(bits < 0, -magnitude, magnitude), top - 1)
    key = x.astype(unsigned) if x.dtype == BOOL or x.dtype.kind == "u" else x.astype(signed).view(unsigned) ^ top
    return ~key if descending else key


@dataclass(frozen=True)
class Sorter:
    """A list of keys, each with a position. Row 0 of each buffer holds the list, and row 1 is room to work in."""

    keys: lang.Buffer
    positions: lang.Buffer

    @classmethod
    def of(cls, capacity: Dim, dtype: DType) -> "Sorter":
        """Room for the keys of so many numbers of this type, lasting one task."""
        keys, positions = (lang.scratch((2, capacity), type, private=True) for type in (key_dtype(dtype), INT64))
        return cls(keys, positions)

    def put(self, slot: lang.Index, key: Traced, position: lang.Index, row: lang.Index | int = 0) -> None:
        self.keys[row, slot], self.positions[row, slot] = key, position.value()

    def position(self, slot: lang.Index) -> lang.Index:
        return lang.index(self.positions[0, slot])

    def sort(self, count: lang.Index) -> None:
        """Put the first `count` in ascending order of their keys."""
        row, few = lang.var(lang.constant(0, INT64)), 32 + 6 * lang.target().lanes
        with lang.when(count <= few):
            self._by_counting(count)
            row.value = 1
        with lang.when(count > few):
            self._by_bytes(count, row)
        with lang.when(row.value == 1):
            for slot in lang.loop(count):
                self.put(slot, self.keys[1, slot], lang.index(self.positions[1, slot]))

    def _by_counting(self, count: lang.Index) -> None:
        """Into row 1. A key's place is how many come before it, which for a short list is quick to count in vectors."""
        lanes, keys = lang.target().lanes, self.keys.at(0)
        everywhere = lang.Span(0, lanes)
        group, places = lang.local((lanes,), keys.dtype), lang.local((lanes,), INT32)
        for start in lang.loop(0, count, lanes):
            for lane in lang.loop(lanes):
                group[lane] = keys[(start + lane).min(count - 1)]
            own, slots = group[everywhere], lang.Span(start, lanes).astype(INT32)
            before = lang.var(lang.constant(0, INT32, lanes))
            for other in lang.loop(count):
                key = keys[other]
                before.value += ((key < own) | ((key == own) & (other.astype(INT32) < slots))).astype(INT32)
            places[everywhere] = before.value
            for lane in lang.loop((count - start).min(lanes)):
                self.put(lang.index(places[lane]), group[lane], self.position(start + lane), row=1)

    def _by_bytes(self, count: lang.Index, row: lang.var) -> None:
        """A radix sort, which passes over the bytes that all keys share. It leaves the list in `row`."""
        dtype, starts = self.keys.dtype, lang.local((256,), INT64)
        differing = lang.var(lang.constant(0, dtype))
        for slot in lang.loop(count):
            differing.value |= self.keys[0, slot] ^ self.keys[0, 0]
        for bits in lang.loop(0, 8 * dtype.itemsize, 8):
            shift = bits.astype(dtype)
            with lang.when((differing.value >> shift) & 255 != 0):
                source = lang.index(row.value)
                for span in lang.spans(256):
                    starts[span] = 0
                for slot in lang.loop(count):
                    starts[lang.index((self.keys[source, slot] >> shift) & 255)] += 1
                total = lang.var(lang.constant(0, INT64))
                for byte in lang.loop(256):
                    starts[byte], total.value = total.value, total.value + starts[byte]
                for slot in lang.loop(count):
                    key = self.keys[source, slot]
                    target = starts[byte := lang.index((key >> shift) & 255)]
                    starts[byte] = target + 1
                    self.put(lang.index(target), key, lang.index(self.positions[source, slot]), row=1 - source)
                row.value ^= 1
