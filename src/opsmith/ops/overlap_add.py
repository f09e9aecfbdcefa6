"""Putting windows back together."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import NUMBERS, Array, TensorType, widened


class OverlapAdd(Operator):
    """Add windows, (batch, *taps, *windows), into zeros of (batch, *shape), at window * stride + tap * dilation."""

    shape: tuple[Dim, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    dtypes = NUMBERS
    examples = [
        Example(("b", 2, 3, 4, "n"), shape=(9, dims.symbol("n") + 4), strides=(2, 1), dilations=(1, 2)),
        Example((2, "k", "n"), shape=(dims.symbol("k") + 3 * dims.symbol("n"),), strides=(3,), dilations=(1,)),
    ]

    def infer(self, x: TensorType) -> TensorType:
        rank = len(self.shape)
        if not rank or {len(self.strides), len(self.dilations), (x.rank - 1) / 2} != {rank}:
            raise Error(f"{x}, the shape, the strides and the dilations must all be for the same axes")
        if min(*self.strides, *self.dilations) < 1:
            raise Error("strides and dilations must be positive")
        for axis, size in enumerate(self.shape):
            last = (x.shape[1 + axis] - 1) * self.dilations[axis] + (x.shape[1 + rank + axis] - 1) * self.strides[axis]
            conditions.require_at_least(size, dims.maximum(last + 1, 0), f"the windows of {x} do not fit axis {axis}")
        return x.with_shape((x.shape[0], *self.shape))

    def reference(self, x: Array) -> Array:
        rank, x = len(self.shape), widened(x)
        y = np.zeros((len(x), *(dims.evaluate(size, {}) for size in self.shape)), x.dtype)
        for taps in np.ndindex(x.shape[1 : 1 + rank]):
            paths = zip(taps, self.dilations, self.strides, x.shape[1 + rank :], strict=True)
            cells = [slice(tap * apart, tap * apart + count * stride, stride) for tap, apart, stride, count in paths]
            y[:, *cells] += x[:, *taps]
        return y

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        rank = len(self.shape)
        for (image,) in lang.grid(y.shape[0]):
            for row in lang.nested(*y.shape[1:-1]):
                for span in lang.spans(y.shape[-1]):
                    y[image, *row, span] = 0
            for outer in lang.nested(*x.shape[1:-1]):
                for span in lang.spans(x.shape[-1], None if self.strides[-1] == 1 else 1):
                    paths = zip(outer, self.dilations, (*outer[rank:], span.start), self.strides, strict=False)
                    *leading, last = (tap * apart + window * stride for tap, apart, window, stride in paths)
                    y[image, *leading, lang.Span(last, span.lanes)] += x[image, *outer, span]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size
