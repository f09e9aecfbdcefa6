"""Rotary position embedding."""

import numpy as np

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, common_dtype, widened
from opsmith.ops.concat import Concat


class Rotary(Operator):
    """Turn pairs of each head's values by the angles whose cosines and sines are given.

    x is (..., heads, size), and cos and sin are (..., pairs). Pair i is the values at i and pairs + i, or if
    `adjacent`, at 2i and 2i + 1. The values after the last pair stay as they are.
    """

    adjacent: bool = False

    examples = [
        Example(("n", 3, 40), ("n", 20), ("n", 20)),
        Example(("n", "h", 37), ("n", 11), ("n", 11), adjacent=True),
        Example((2, "n", 1, "d"), (2, "n", "p"), (2, "n", "p")),
    ]

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
        common_dtype(x, cos, sin)
        complaint = f"x must be (..., heads, size), and cos and sin (..., pairs), but they are {x}, {cos} and {sin}"
        if not 1 <= cos.rank == sin.rank == x.rank - 1:
            raise Error(complaint)
        for a, b in (*zip(x.shape[:-2], cos.shape, strict=False), *zip(cos.shape, sin.shape, strict=True)):
            conditions.require_equal(a, b, complaint)
        conditions.require_at_least(x.shape[-1], 2 * cos.shape[-1], f"a head of {x} has no {cos.shape[-1]} pairs")
        return x

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        pairs = np.arange(cos.shape[-1])
        first, second = (2 * pairs, 2 * pairs + 1) if self.adjacent else (pairs, pairs + len(pairs))
        x, cos, sin = widened(x), cos[..., None, :], sin[..., None, :]
        y = x.copy()
        y[..., first] = x[..., first] * cos - x[..., second] * sin
        y[..., second] = x[..., second] * cos + x[..., first] * sin
        return y

    def compose(self, x: Value, cos: Value, sin: Value) -> Value:
        pairs, cos, sin = cos.shape[-1], cos[..., None, :], sin[..., None, :]
        split, axis = ((pairs, 2), -1) if self.adjacent else ((2, pairs), -2)
        both = x[..., : 2 * pairs].reshape(*x.shape[:-1], *split).swapaxes(axis, -1)
        a, b = both[..., 0], both[..., 1]
        turned = Concat(axis=-1)((a * cos - b * sin)[..., None], (b * cos + a * sin)[..., None]).swapaxes(axis, -1)
        return Concat(axis=-1)(turned.reshape(*x.shape[:-1], 2 * pairs), x[..., 2 * pairs :])

    def kernel(self, y: lang.Buffer, x: lang.Buffer, cos: lang.Buffer, sin: lang.Buffer) -> None:
        pairs = cos.shape[-1]
        for *place, head in lang.grid(*x.shape[:-1]):
            source, result = x.at(*place, head), y.at(*place, head)
            for span in lang.spans(pairs):
                c, s, count = cos[*place, span], sin[*place, span], span.lanes
                if self.adjacent:
                    both = lang.Span(2 * lang.index(span.start), 2 * count)
                    values = source[both]
                    a, b = (values.take(range(start, 2 * count, 2)) for start in (0, 1))
                    turned = lang.join([a * c - b * s, b * c + a * s])
                    result[both] = turned.take([lane // 2 + lane % 2 * count for lane in range(2 * count)])
                else:
                    a, b = source[span], source[span + pairs]
                    result[span], result[span + pairs] = a * c - b * s, b * c + a * s
            for span in lang.spans(x.shape[-1] - 2 * pairs):
                result[span + 2 * pairs] = source[span + 2 * pairs]
