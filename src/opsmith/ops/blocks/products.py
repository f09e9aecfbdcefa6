"""Multiplying by weights, and looking rows up in them, while they stay in their encoding.

The weight is each operator's second input: uint8, with the bytes of a row on its last axis.
"""

from collections.abc import Sequence

import numpy as np

from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.ops.blocks.encodings import Encoded, encoding_named
from opsmith.ops.indices import in_range, require_indices

ROUNDED_TOGETHER = 32  # values of the left operand that share a scale
LEVELS = 127
NEGLIGIBLE = 1e-30  # a block with nothing larger rounds to zeros, since its scale has no inverse in float32


def rounded(x: Array) -> Array:
    """Each 32 values as the nearest of 255 levels that reach to the largest of them."""
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // ROUNDED_TOGETHER, ROUNDED_TOGETHER)
    peak = np.abs(blocks).max(-1, keepdims=True)
    integers = np.rint(blocks * np.where(peak > NEGLIGIBLE, LEVELS / peak, 0))
    return (integers * (peak / LEVELS)).reshape(x.shape)


class OnEncoded(Operator, register=False):
    encoding: str

    quantizes = "exact"

    def width(self, weight: TensorType, rank: int) -> Dim:
        """The values in a row of the weight."""
        encoding = encoding_named(self.encoding)
        if weight.dtype != np.uint8 or weight.rank != rank:
            raise Error(f"a {encoding.name} weight must be uint8 with {rank} axes, not {weight}")
        complaint = f"the rows of {weight} do not divide into {encoding.name}'s blocks of {encoding.nbytes} bytes"
        conditions.require_equal(weight.shape[-1] % encoding.nbytes, 0, complaint)
        return weight.shape[-1] // encoding.nbytes * encoding.block

    def decoded(self, raw: Array) -> Array:
        encoding = encoding_named(self.encoding)
        return Encoded(encoding, (*raw.shape[:-1], raw.shape[-1] // encoding.nbytes * encoding.block), raw).decoded()


class _Product(OnEncoded, register=False):
    dtypes = ("float32",)

    def require_fit(self, x: TensorType, weight: TensorType, rank: int) -> None:
        width = self.width(weight, rank)
        complaint = f"{x} cannot be multiplied by a {self.encoding} weight whose rows have {width} values"
        if not x.rank:
            raise Error(complaint)
        conditions.require_equal(x.shape[-1], width, complaint)

    @property
    def rounds_input(self) -> bool:
        return bool(encoding_named(self.encoding).fields)

    def product(self, x: Array, weight: Array) -> Array:
        return (rounded(x) if self.rounds_input else x) @ self.decoded(weight).T

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]


class EncodedLinear(_Product, register=False):
    """x @ weight.T.

    If the encoding holds integers, `x` is first rounded to 8 bits in blocks of 32, so that the sums can be of integers.
    Each value then moves by up to 1/254 of the largest in its block. That is part of the meaning, on every backend.
    """

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        self.require_fit(x, weight, 2)
        return x.with_shape((*x.shape[:-1], weight.shape[0]))

    def reference(self, x: Array, weight: Array) -> Array:
        return self.product(x, weight)

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return {1: inputs[1].size}


class EncodedExperts(_Product, register=False):
    """`EncodedLinear` by each of the matrices that `chosen` (..., k) names in `weight` (experts, outputs, bytes).

    `x` is (..., inputs), or (..., k, inputs) with a row for each choice. The result is (..., k, outputs).
    """

    def infer(self, x: TensorType, weight: TensorType, chosen: TensorType) -> TensorType:
        self.require_fit(x, weight, 3)
        require_indices(chosen)
        complaint = f"{x} must have a row for each of the chosen experts {chosen}, or for each of their rows"
        if not chosen.rank or x.rank - chosen.rank not in (0, 1):
            raise Error(complaint)
        for own, other in zip(x.shape[:-1], chosen.shape, strict=False):
            conditions.require_equal(own, other, complaint)
        return x.with_shape((*chosen.shape, weight.shape[1]))

    def reference(self, x: Array, weight: Array, chosen: Array) -> Array:
        chosen = in_range(chosen, len(weight))
        x = np.broadcast_to(x if x.ndim > chosen.ndim else x[..., None, :], (*chosen.shape, x.shape[-1]))
        y = np.empty((*chosen.shape, weight.shape[1]), FLOAT32)
        for expert in np.unique(chosen):
            y[chosen == expert] = self.product(x[chosen == expert], weight[expert])
        return y

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return {1: inputs[2].size * inputs[1].shape[1] * inputs[1].shape[2]}


class EncodedRows(OnEncoded, register=False):
    """The rows of `weight` that `indices` name, in float32. Negative indices count from the end."""

    dtypes = ("int32", "int64")

    def infer(self, indices: TensorType, weight: TensorType) -> TensorType:
        return TensorType(FLOAT32, (*indices.shape, self.width(weight, 2)))

    def reference(self, indices: Array, weight: Array) -> Array:
        return self.decoded(weight[in_range(indices, len(weight))])

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return {1: inputs[0].size * inputs[1].shape[1]}
