"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array, TensorType, common_dtype, widened
from opsmith.ops.activations import Tanh
from opsmith.ops.functions import Rsqrt
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Max
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.softmax import Softmax


class Attention(Operator):
    """softmax(scale * q @ k.T + mask) @ v for each head.

    q is (..., heads, queries, size), k is (..., shared heads, keys, size) and v is (..., shared heads, keys, any size).
    Neighbouring heads of q share one of k and v. The mask broadcasts to (..., heads, queries, keys).
    Query i stands at key i + `offset`. It sees `before` keys before that one and `after` keys after it, or all if None;
    `causal` hides all after it. With a `softcap` c, a score s becomes c * tanh(s / c) before the mask is added.
    A query whose every score is hidden or -inf gives `masked_rows`.
    """

    scale: float | None = None  # by default 1 / sqrt(size)
    causal: bool = False
    offset: Dim = 0
    before: int | None = None
    after: int | None = None
    softcap: float = 0.0
    masked_rows: Literal["zeros", "nan"] = "zeros"

    examples = [
        Example(("b", 2, "m", 8), ("b", 2, "n", 8), ("b", 2, "n", 5), ("b", 1, 1, "n")),
        Example((4, "m", "d"), (2, "n", "d"), (2, "n", "d"), causal=True, offset=dims.symbol("n") - dims.symbol("m")),
        Example((2, "m", 3), (1, "n", 3), (1, "n", 17), ("m", "n"), scale=0.5, before=3, after=1, softcap=2.0),
    ]

    @property
    def ahead(self) -> int | None:
        """How many keys after its own a query sees."""
        return 0 if self.causal else self.after

    def infer(self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None = None) -> TensorType:
        common_dtype(q, k, v, mask)
        if min(self.before or 0, self.after or 0) < 0 or not 0 <= self.softcap < math.inf:
            raise Error("a window's sides and the softcap must be finite and not negative")
        complaint = f"queries {q}, keys {k} and values {v} do not fit together"
        if not 3 <= q.rank == k.rank == v.rank:
            raise Error(f"{complaint}: each must be (..., heads, positions, size)")
        pairs = (*zip(q.shape[:-3], k.shape, strict=False), *zip(k.shape[:-1], v.shape, strict=False))
        for a, b in (*pairs, (q.shape[-1], k.shape[-1])):
            conditions.require_equal(a, b, complaint)
        whole = sharing(q.shape[-3], k.shape[-3]) * k.shape[-3]
        conditions.require_equal(q.shape[-3], whole, f"{complaint}: the heads of one must be a multiple of the other's")
        if mask is not None:
            scores = (*q.shape[:-1], k.shape[-2])
            complaint = f"the mask {mask} does not broadcast to the scores, {dims.show(scores)}"
            if mask.rank > q.rank:
                raise Error(complaint)
            for size, wanted in zip(mask.shape[::-1], scores[::-1], strict=False):
                conditions.require_equal(size, 1 if size == 1 else wanted, complaint)
        return q.with_shape((*q.shape[:-1], v.shape[-1]))

    def reference(self, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
        scores = self.scores(q, k)
        return self.weights(scores if mask is None else scores + widened(mask)) @ self.repeated(v, q)

    def scores(self, q: Array, k: Array) -> Array:
        scale = max(q.shape[-1], 1) ** -0.5 if self.scale is None else self.scale
        scores: Array = widened(q) @ self.repeated(k, q).swapaxes(-1, -2) * scale
        return self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores

    def weights(self, scores: Array) -> Array:
        queries, keys = scores.shape[-2:]
        distance = np.arange(keys) - np.arange(queries)[:, None] - dims.evaluate(self.offset, {})
        if self.ahead is not None:
            scores = np.where(distance > self.ahead, -np.inf, scores)
        if self.before is not None:
            scores = np.where(distance < -self.before, -np.inf, scores)
        weights = Softmax().reference(scores)
        is_masked = np.all(scores == -np.inf, -1, keepdims=True)
        return np.where(is_masked, 0, weights) if self.masked_rows == "zeros" else weights

    @staticmethod
    def repeated(shared: Array, q: Array) -> Array:
        return np.repeat(widened(shared), q.shape[-3] // max(shared.shape[-3], 1), -3)

    def compose(self, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        if q.dtype.itemsize < FLOAT32.itemsize:
            return self(*(x.astype(FLOAT32) for x in (q, k, v, mask) if x is not None)).astype(q.dtype)
        *batch, heads, queries, size = q.shape
        keys, stacked = k.shape[-2], (*batch, k.shape[-3], sharing(heads, k.shape[-3]) * queries)
        scale = Rsqrt()(scalar_size(dims.maximum(size, 1)).astype(q.dtype)) if self.scale is None else self.scale
        scores = (q.reshape(*stacked, size) @ k.swapaxes(-1, -2)).reshape(*batch, heads, queries, keys) * scale
        if self.softcap:
            scores = self.softcap * Tanh()(scores / self.softcap)
        if mask is not None:
            scores = scores + mask
        distance = Arange(length=keys)() - (Arange(length=queries)() + self.offset)[:, None]
        if self.ahead is not None:
            scores = Where()(distance > self.ahead, -math.inf, scores)
        if self.before is not None:
            scores = Where()(distance < -self.before, -math.inf, scores)
        weights = Softmax()(scores)
        if self.masked_rows == "zeros":
            weights = Where()(Equal()(Max(axes=(-1,), keepdims=True)(scores), -math.inf), 0.0, weights)
        return (weights.reshape(*stacked, keys) @ v).reshape(*batch, heads, queries, v.shape[-1])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        q, k, v = inputs[:3]
        return dims.product(q.shape[:-1]) * k.shape[-2] * (2 * q.shape[-1] + 2 * v.shape[-1] + 5)


def sharing(heads: Dim, shared_heads: Dim) -> Dim:
    """How many heads of the queries read each head of the keys."""
    return 1 if heads == shared_heads or shared_heads == 0 else heads // shared_heads
