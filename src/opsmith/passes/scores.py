"""Attention as a backend runs it: with any element-wise work on the scores, such as a model's own masking."""

import dataclasses
from typing import Self

import numpy as np

from opsmith.ir.types import Array, TensorType
from opsmith.ops.arithmetic import Add
from opsmith.ops.attention import Attention
from opsmith.passes.merging import Merged, Steps


class FusedAttention(Attention, register=False):
    """`steps` take the place of the mask. Their inputs are the scores, then the operands, which broadcast to those.

    The result is (..., queries, heads, size), so that merging the heads moves nothing.
    """

    steps: Steps = ()
    guarded: bool = False  # weights that would be NaN for any reason are zeros

    @classmethod
    def like(cls, op: Attention, has_mask: bool = False) -> Self:
        return cls(**dataclasses.asdict(op), steps=((Add(), (0, 1)),) if has_mask else ())

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *operands: TensorType) -> TensorType:  # type: ignore[override]
        *batch, heads, queries, size = super().infer(q, k, v).shape
        return q.with_shape((*batch, queries, heads, size))

    def reference(self, q: Array, k: Array, v: Array, *operands: Array) -> Array:  # type: ignore[override]
        scores = self.scores(q, k)
        weights = self.weights(Merged(steps=self.steps).reference(scores, *operands))
        weights = np.where(np.isnan(weights), 0, weights) if self.guarded else weights
        return (weights @ self.repeated(v, q)).swapaxes(-2, -3)
