"""A cache of keys and values, and attention over it. `nn.CachedAttention` makes these nodes.

A cache is (blocks, heads, 2, BLOCK * depth): for each block of positions and each head, the keys as (size, BLOCK) and
then the values as (BLOCK, size). So vectors run along the positions of keys and along the size of values, and neither
product sums across lanes. Each head's block is one piece of memory.

In an int8 cache, every key and value has a scale, a bfloat16. After each half's codes lie the scales' low bytes and
then their high bytes, so the depth is size + 2. Past the length, a cache may hold anything.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, INT32, Array, TensorType
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.attention import Attention

BLOCK = 32
KEYS, VALUES = range(2)
DTYPES = ("float16", "int8", "float32")

_MOST_CODE = 127
_STEP = (1 + 2**-7) / _MOST_CODE  # a little over, since a scale is then cut down to 16 bits

_N, _M = dims.symbol("n"), dims.symbol("m")


def row_type(dtype: str, heads: Dim, size: Dim) -> TensorType:
    """Of one block."""
    return TensorType(dtype, (heads, 2, BLOCK * (size + 2 * (dtype == "int8"))))


def _cache_type(dtype: str, length: Dim, heads: Dim, size: Dim) -> TensorType:
    return TensorType(dtype, (dims.ceil_divide(length, BLOCK), *row_type(dtype, heads, size).shape))


def _position_size(cache: TensorType) -> Dim:
    return dims.product(cache.shape[1:]) // BLOCK


class _OnCache(Operator, register=False):
    dtype: Literal["float16", "int8", "float32"]
    length: Dim  # the positions that the given cache holds

    dtypes = DTYPES

    def _check(self, cache: TensorType, x: TensorType, heads: Dim) -> None:
        if x.dtype != FLOAT32 or x.rank != 3 or not all(isinstance(n, int) and n for n in (heads, *x.shape[1:])):
            raise Error(f"expected float32 (tokens, heads, size), with fixed heads and size from 1 up, but got {x}")
        conditions.require_at_least(self.length, 0, "a cache's length cannot be negative")
        wanted = _cache_type(self.dtype, self.length, heads, x.shape[2])
        complaint = f"a cache of {self.length} positions for {x} must be {wanted}, but is {cache}"
        if (cache.dtype, cache.shape[1:]) != (wanted.dtype, wanted.shape[1:]):
            raise Error(complaint)
        conditions.require_equal(cache.shape[0], wanted.shape[0], complaint)


class AppendToCache(_OnCache, register=False):
    """The cache with more keys and values, each (tokens, heads, size). A new block starts as zeros."""

    extends = True
    examples = [
        Example(_cache_type(dtype, _N, 2, size), *[TensorType(FLOAT32, ("m", 2, size))] * 2, dtype=dtype, length=_N)
        for dtype, size in zip(DTYPES, (16, 19, 3), strict=True)
    ]

    def infer(self, cache: TensorType, k: TensorType, v: TensorType) -> TensorType:
        if (k.dtype, k.rank, k.shape[1:]) != (v.dtype, 3, v.shape[1:]):
            raise Error(f"keys and values must be alike, and (tokens, heads, size), but are {k} and {v}")
        self._check(cache, k, k.shape[1])
        tokens = conditions.require_equal(k.shape[0], v.shape[0], f"keys {k} and values {v} must be as many")
        return _cache_type(self.dtype, self.length + tokens, *k.shape[1:])

    def reference(self, cache: Array, k: Array, v: Array) -> Array:
        blocks, slots = np.divmod(dims.evaluate(self.length, {}) + np.arange(len(k)), BLOCK)
        y = np.zeros(_cache_type(self.dtype, self.length + len(k), *k.shape[1:]).sized({}), cache.dtype)
        y[: len(cache)] = cache
        for half, x in (KEYS, k), (VALUES, v):
            codes, scales = _parts(y, half, k.shape[-1])
            if self.dtype == "int8":
                bits = (abs(x).max(-1, keepdims=True) * np.float32(_STEP)).view(INT32) >> 16
                x = np.clip(np.nan_to_num(np.rint(x / (bits << 16).view(FLOAT32))), -_MOST_CODE, _MOST_CODE)
                scales[blocks, slots] = np.concatenate([bits, bits >> 8], -1).astype(np.int8)
            codes[blocks, slots] = x
        return y

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[1].size + inputs[2].size

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return {0: 0, 3: inputs[1].shape[0] * _position_size(inputs[0])}

    def kernel(self, y: Buffer, cache: Buffer, k: Buffer, v: Buffer) -> None:
        (tokens, heads, _), first = k.shape, self.length // BLOCK
        for number, head in lang.grid(y.shape[0] - first, heads):
            block = number + first
            for half, x in (KEYS, k), (VALUES, v):
                result, top = y.at(block, head, half), block * BLOCK
                with lang.when(block >= cache.shape[0]):
                    for span in lang.spans(result.shape[0], BLOCK):
                        result[span] = 0
                for position in lang.loop(top.max(self.length), (top + BLOCK).min(self.length + tokens)):
                    _store(result, half, position - top, x.at(position - self.length, head))


class AttendToCache(_OnCache, register=False):
    """Causal attention for the cache's last positions, whose queries are (tokens, heads, size).

    A query sees the last `window` keys up to its own, or all if None. The rest is as in `Attention`.
    """

    window: int | None = None
    softcap: float = 0.0
    scale: float | None = None

    examples = [
        Example(_cache_type("float16", _N, 2, 16), TensorType(FLOAT32, ("m", 6, 16)), dtype="float16", length=_N),
        Example(
            _cache_type("float32", _N, 1, 5),
            TensorType(FLOAT32, ("m", 7, 5)),
            dtype="float32",
            length=_N,
            window=9,
            softcap=3.0,
            scale=0.3,
        ),
    ]

    def infer(self, cache: TensorType, q: TensorType) -> TensorType:
        shared = cache.shape[1] if cache.rank == 4 else 1
        self._check(cache, q, shared)
        if q.shape[1] % shared != 0:
            raise Error(f"the {q.shape[1]} heads of the queries must be a multiple of the {shared} heads of the keys")
        if not ((self.window is None or 1 <= self.window < 2**31) and 0 <= self.softcap < math.inf):
            raise Error(f"the window, {self.window}, must be from 1 up, and the softcap, {self.softcap}, from 0 up")
        conditions.require_at_least(self.length, q.shape[0], "each query needs a key of its own")
        return q

    def reference(self, cache: Array, q: Array) -> Array:
        length = dims.evaluate(self.length, {})
        k, v = (_decoded(cache, half, q.shape[-1])[:length].swapaxes(0, 1) for half in (KEYS, VALUES))
        plain = causal_attention(length - len(q), self.window, self.softcap, self.scale)
        return plain.reference(q.swapaxes(0, 1), k, v).swapaxes(0, 1)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        tokens, heads, size = inputs[1].shape
        seen = self.length - tokens // 2
        return tokens * heads * (seen if self.window is None else dims.minimum(seen, self.window)) * (4 * size + 5)

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        seen = self.length if self.window is None else dims.minimum(self.length, self.window + inputs[1].shape[0] - 1)
        return {0: seen * _position_size(inputs[0])}


def causal_attention(offset: Dim, window: int | None, softcap: float, scale: float | None) -> Attention:
    before = None if window is None else window - 1
    return Attention(causal=True, offset=offset, before=before, softcap=softcap, scale=scale)


def scales_of(half: Buffer, slots: Span) -> Traced:
    """In a kernel, those of some keys or values of one head's block of an int8 cache."""
    low, high = (half[slots + (half.shape[0] - back * BLOCK)].view(np.uint8).astype(INT32) for back in (2, 1))
    return (low << 16 | high << 24).view(FLOAT32)


def _store(result: Buffer, half: int, slot: Index, x: Buffer) -> None:
    (size,), scale = x.shape, None
    if result.dtype == np.int8:
        lanes = lang.target().lanes
        largest = lang.var(lang.constant(0.0, lanes=lanes))
        for span in lang.spans(size):
            largest.value = lang.maximum(largest.value, abs(x[span]).take(range(lanes)))
        bits = (largest.value.fold(lang.maximum) * _STEP).view(INT32) >> 16
        result[slot + size * BLOCK], result[slot + (size + 1) * BLOCK] = (n.astype(np.int8) for n in (bits, bits >> 8))
        scale = (bits << 16).view(FLOAT32)
    for span in lang.spans(size):
        values = x[span]
        if scale is not None:
            values = lang.rint(values / scale)
            values = lang.clip(lang.where(values == values, values, 0.0), -_MOST_CODE, _MOST_CODE).astype(INT32)
        codes = values.astype(result.dtype)
        if half == VALUES:
            result[span + slot * size] = codes
        else:
            for lane in range(span.lanes):
                result[(lang.index(span.start) + lane) * BLOCK + slot] = codes.lane(lane)


def _parts(cache: Array, half: int, size: int) -> tuple[Array, Array]:
    """Views of the codes and of the scales' bytes, each as (blocks, BLOCK, heads, its own depth)."""
    rows = cache[:, :, half].reshape(*cache.shape[:2], cache.shape[-1] // BLOCK, BLOCK)
    codes = (
        rows[:, :, :size].swapaxes(2, 3) if half == KEYS else rows[:, :, :size].reshape(*rows.shape[:2], BLOCK, size)
    )
    return codes.swapaxes(1, 2), rows[:, :, size:].transpose(0, 3, 1, 2)


def _decoded(cache: Array, half: int, size: int) -> Array:
    """As (positions, heads, size)."""
    codes, scales = _parts(cache, half, size)
    values = codes.astype(FLOAT32)
    if scales.shape[-1]:
        low, high = np.split(scales.view(np.uint8).astype(INT32), 2, -1)
        values = values * (low << 16 | high << 24).view(FLOAT32)
    return values.reshape(-1, *values.shape[2:])
