"""Layers for decoders, which go on from where a session's last run stopped.

They take (tokens, heads, size). In a graph that has a capacity, positions count on from the session's length, and keys
and values are kept. On arrays, and in other graphs, the first token is at position 0.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsmith import ops
from opsmith.ir import dims
from opsmith.ir.builder import GraphBuilder
from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value
from opsmith.ir.types import FLOAT32, FLOAT64
from opsmith.nn import calls
from opsmith.nn.checks import shape_of
from opsmith.nn.module import Module
from opsmith.ops import kv_cache
from opsmith.ops.sizes import Arange


def positions(x: Any) -> Any:
    """The position of each row of `x`, as int64."""
    if not shape_of(x):
        raise Error("positions are those of a tensor's rows, but this is a scalar")
    if not isinstance(x, Value):
        return np.arange(len(x))
    if (builder := _keeping(x)) is None:
        return Node(Arange(length=x.shape[0]), ()).outputs[0]
    return builder._positions(x.shape[0])


class Rotary(Module):
    """Turns pair i of each head by the token's position times `frequencies[i]`, and scales it by `factor`.

    The pairs are those of `ops.rotary`.
    """

    def __init__(self, frequencies: ArrayLike, *, adjacent: bool = False, factor: float = 1.0) -> None:
        self.frequencies, self.adjacent, self.factor = np.array(frequencies, FLOAT64), adjacent, float(factor)
        if self.frequencies.ndim != 1 or not np.isfinite([*self.frequencies, self.factor]).all():
            raise Error("Rotary takes a vector of finite frequencies, and a finite factor")

    def forward(self, x: Any) -> Any:
        _check_heads(x)
        # Layers that turn alike share one table.
        tables = builder._shared if (builder := _keeping(x)) else {}
        if (key := (Rotary, self.frequencies.tobytes(), self.factor, x.shape[0])) not in tables:
            tables[key] = self._table(positions(x))
        cos, sin = (it if it.dtype == x.dtype else it.astype(x.dtype) for it in tables[key])
        return ops.rotary(x, cos, sin, adjacent=self.adjacent)

    def _table(self, positions: Any) -> tuple[Any, Any]:
        # In float32, an angle at position 100,000 would be off by up to 0.004. So whole turns go first, in float64.
        turns = positions.astype(FLOAT64)[:, None] * (self.frequencies / math.tau)
        angles = ((turns - ops.round(turns)) * math.tau).astype(FLOAT32)
        return ops.cos(angles) * self.factor, ops.sin(angles) * self.factor


class CachedAttention(Module):
    """Causal attention of `q` to `k` and `v`, and to those of the session's earlier runs, which it keeps in `dtype`.

    Neighbouring heads of `q` share one of `k` and `v`. With fewer rows than they have, `q` is the last tokens'. A query
    sees the last `window` keys, its own included. `softcap` and `scale` are those of `ops.attention`.
    """

    def __init__(
        self, *, window: int | None = None, softcap: float = 0.0, scale: float | None = None, dtype: str = "float16"
    ) -> None:
        self.window, self.softcap, self.scale, self.dtype = window, softcap, scale, dtype

    def forward(self, q: Any, k: Any, v: Any) -> Any:
        for x in q, k, v:
            _check_heads(x)
        if self.dtype not in kv_cache.DTYPES:
            raise Error(f"a cache's dtype is one of {', '.join(kv_cache.DTYPES)}, not {self.dtype!r}")
        if self.window is not None and (not isinstance(self.window, int) or self.window < 1):
            raise Error(f"a window is a whole number from 1 up, or None, not {self.window!r}")
        if (builder := _keeping(k)) is None:
            plain = kv_cache.causal_attention(k.shape[0] - q.shape[0], self.window, self.softcap, self.scale)
            return plain(*(x.swapaxes(0, 1) for x in (q, k, v))).swapaxes(0, 1)
        if not all(isinstance(size, int) for size in k.shape[1:]):
            raise Error(f"a cache needs fixed heads and a fixed size, but the keys are {k.type}")
        dtype: Any = self.dtype
        builder._positions(k.shape[0])
        append = kv_cache.AppendToCache(dtype=dtype, length=builder.length)
        row = kv_cache.row_type(dtype, *k.shape[1:])
        cache = builder._grow("", row, kv_cache.BLOCK, lambda before: append(before, k, v))
        length = builder.length + k.shape[0]
        attend = kv_cache.AttendToCache(
            dtype=dtype, length=length, window=self.window, softcap=self.softcap, scale=self.scale
        )
        return attend(cache, q)


def _keeping(x: Any) -> GraphBuilder | None:
    """The builder of `x`, if its graph keeps state."""
    call = calls.current.get()  # a value that is made of weights alone knows no builder
    builder = (x.builder or (call and call.builder)) if isinstance(x, Value) else None
    return builder if isinstance(builder, GraphBuilder) and builder._capacity else None


def _check_heads(x: Any) -> None:
    if len(shape_of(x)) != 3:
        raise Error(f"the input must be (tokens, heads, size), but is {dims.show(x.shape)}")
