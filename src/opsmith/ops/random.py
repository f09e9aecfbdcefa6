"""Random numbers."""

from typing import Any

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array, TensorType

# SplitMix64 (Steele, Lea and Flood): a counter's step, then the shift and the factor of each mixing round.
STEP = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
BITS = 24  # all that a float32 holds


class RandomUniform(Operator):
    """Float32 numbers spread evenly from 0 up to but not including 1. The same int64 `key` gives the same numbers."""

    shape: tuple[Dim, ...]

    dtypes = ("int64",)
    examples = [Example(np.array(7), shape=(3, 37)), Example(np.array(-1), shape=())]

    def infer(self, key: TensorType) -> TensorType:
        if key.rank:
            raise Error(f"the key must be a scalar, not {key}")
        for size in self.shape:
            conditions.require_at_least(size, 0, f"the shape {dims.show(self.shape)} has a negative size")
        return TensorType(FLOAT32, self.shape)

    def reference(self, key: Array) -> Array:
        counters = np.arange(dims.evaluate(dims.product(self.shape), {}), dtype=np.uint64)
        return _uniform(key.astype(np.uint64), counters).reshape(self.shape)

    def kernel(self, y: lang.Buffer, key: lang.Buffer) -> None:
        y = y.grouped(y.rank)
        for (span,) in lang.elements(y.shape):
            y[span] = _uniform(key[()].astype(np.uint64), span.astype(np.uint64))


def _uniform(key: Any, counters: Any) -> Any:
    """On arrays and on traced values alike. The key is mixed first, so that neighbouring keys share no numbers."""
    return (_mixed(_mixed(key) + (counters + 1) * STEP) >> (64 - BITS)).astype(np.int32).astype(FLOAT32) * 2.0**-BITS


def _mixed(bits: Any) -> Any:
    for shift, factor in ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> 31)
