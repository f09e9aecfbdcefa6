"""RMSNorm as a user writes it, twice: composed of other operators, and as a kernel. The benchmarks race the two."""

from operator import add

import numpy as np

import opsmith
from opsmith import lang, ops


class ComposedNorm(opsmith.Operator):
    """Scale each row by the inverse of its root mean square, and then by a weight."""

    epsilon: float = 1e-5

    dtypes = ("float32",)
    examples = [opsmith.Example(("rows", "n"), ("n",))]

    def infer(self, x, weight):
        if x.rank < 1 or weight.rank != 1 or weight.dtype != x.dtype:
            raise opsmith.Error(f"{x} needs a weight for each position on its last axis, but got {weight}")
        opsmith.require_equal(x.shape[-1], weight.shape[0], "the weight must be as long as a row")
        return x

    def reference(self, x, weight):
        return x / np.sqrt(np.sum(x * x, -1, keepdims=True) / x.shape[-1] + self.epsilon) * weight

    def compose(self, x, weight):
        return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + self.epsilon) * weight


class HandWrittenNorm(ComposedNorm):
    """The same, with each vector and register spelt out."""

    def kernel(self, y, x, weight):
        x, y = x.grouped(x.rank - 1, 1), y.grouped(y.rank - 1, 1)
        rows, length = x.shape
        width = 4 * lang.target().lanes  # four sums in flight hide the multiply-add's latency
        for (row,) in lang.grid(rows):
            squares = lang.var(lang.constant(0.0, lanes=width))
            for span in lang.spans(length, width):
                value = x[row, span].take(range(width))
                squares.value = lang.fma(value, value, squares.value)
            scale = 1 / lang.sqrt(squares.value.fold(add) / lang.index(length).astype("float32") + self.epsilon)
            for span in lang.spans(length, width):
                y[row, span] = x[row, span] * scale * weight[span]
