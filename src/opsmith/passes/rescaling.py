"""Respells `Requantize` in 32-bit lanes, where its factors are constant and its input is known to leave room.

Each rule is floor((x * multiplier + offset) / 2^bits), with an offset that is a multiple of 2^30. So the product is
needed only from its 30th bit up, and that is the upper half of 4x times the multiplier.
"""

import numpy as np

from opsmith import lang
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.types import INT32, INT64, STORABLE, Array, TensorType
from opsmith.lang import Traced
from opsmith.lang.dots import doubled_high
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.requantize import HIGHEST_SHIFT, LOWEST_SHIFT, Requantize
from opsmith.passes.ranges import Ranges
from opsmith.passes.rewriting import rewrite


class Rescale(Elementwise, register=False):
    """(upper half of (x << spare) * multiplier, plus offset) >> bits, clamped. Negative x may have its own offset."""

    dtype: str
    spare: int
    low: int
    high: int

    dtypes = STORABLE
    cheap = True

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.dtype, super().infer(*inputs).shape)

    def reference(
        self, x: Array, multiplier: Array, bits: Array, offset: Array, negative: Array | None = None
    ) -> Array:
        upper = (x.astype(INT64) << self.spare) * multiplier >> 32
        offset = offset if negative is None else np.where(x < 0, negative, offset)
        return np.clip((upper + offset) >> bits, self.low, self.high)

    def formula(
        self, x: Traced, multiplier: Traced, bits: Traced, offset: Traced, negative: Traced | None = None
    ) -> Traced:
        offset = offset if negative is None else lang.where(x < 0, negative, offset)
        if lang.target().doubling_multiply:
            steps = (doubled_high(x << self.spare - 1, multiplier) + offset) >> bits
            if np.dtype(self.dtype).itemsize == 1:  # such processors also saturate as they halve the width
                steps = lang.narrowed(steps, np.int16)
        else:
            steps = (lang.multiply_high(x << self.spare, multiplier) + offset) >> bits
        return lang.clip(lang.narrowed(steps, self.dtype), self.low, self.high)


def rescale_in_32_bits(graph: Graph) -> Graph:
    ranges = Ranges()

    def rule(node: Node, _: object) -> Value | None:
        if type(node.op) is not Requantize or node.op.rounding not in ("twice", "once"):
            return None
        x, multiplier, shift = node.inputs
        if x.dtype != INT32 or multiplier.data is None or shift.data is None or 0 in node.outputs[0].shape:
            return None
        result = _rescaled(node.op, x, *ranges(x), multiplier.data, shift.data)
        if result is not None:
            ranges.known[result] = ranges(node.outputs[0])
        return result

    return rewrite(graph, rule)


def _rescaled(op: Requantize, x: Value, low: Array, high: Array, multiplier: Array, shift: Array) -> Value | None:
    shift = shift.clip(LOWEST_SHIFT, HIGHEST_SHIFT).astype(INT64)
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    reach, spare = np.maximum(-low, high + 1), 2 + int(left.max())
    if (multiplier < 0).any() or (reach * 2.0**left > 2**31).any():
        return None
    finer = spare - 2 - left  # bits that a channel gains from another's left shift
    is_twice = (right > 0) & (op.rounding == "twice")
    bits = right + 1 + finer
    operands = [multiplier, bits, (((1 << right) + is_twice) << finer) + (op.zero_point << bits)]
    if is_twice.any() and (low < 0).any() and op.zero_point > op.limits[0]:
        operands.append(operands[-1] - (2 * is_twice << finer))

    fits = (reach * 2.0**spare <= 2**31) & (bits < 32) & (np.maximum(operands[2], -operands[-1]) < 2**30)
    if not fits.all():
        # A channel that training has switched off has a huge bias and a tiny scale, but only one result.
        lowest, highest = (op.reference(end, multiplier, shift) for end in (low, high))
        if not (fits | (lowest == highest)).all():
            return None
        fixed = (np.array(0), np.array(0), lowest, lowest)
        operands = [np.where(fits, operand, other) for operand, other in zip(operands, fixed, strict=False)]
    rescale = Rescale(dtype=op.dtype, spare=spare, low=op.limits[0], high=op.limits[1])
    result: Value = rescale(x, *(constant(np.asarray(operand).astype(INT32)) for operand in operands))
    return result
