"""Tensors made from dimensions, for when a model computes with its own shapes."""

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, Array, TensorType
from opsmith.ops.views import Reshape


class Sizes(Operator):
    """A vector of int64 that holds these dimensions."""

    values: tuple[Dim, ...]

    folds_dims = True
    examples = [Example(values=(3, dims.symbol("n")))]

    def infer(self) -> TensorType:
        return TensorType(INT64, [len(self.values)])

    def reference(self) -> Array:
        return np.array(self.values, object if self.is_symbolic else INT64)

    def kernel(self, y: lang.Buffer) -> None:
        for _ in lang.grid():
            for position, size in enumerate(self.values):
                y[position] = lang.index(size).value()


class Arange(Operator):
    """0, 1, ... up to but not including `length`, as int64."""

    length: Dim

    takes_epilogue = True
    examples = [Example(length=dims.symbol("n"))]

    def infer(self) -> TensorType:
        conditions.require_at_least(self.length, 0, "a range's length cannot be negative")
        return TensorType(INT64, [self.length])

    def reference(self) -> Array:
        return np.arange(dims.evaluate(self.length, {}))

    def kernel(self, y: lang.Buffer) -> None:
        for (span,) in lang.elements(y.shape):
            y[span] = span.astype(INT64)


def scalar_size(size: Dim) -> Value:
    """One dimension as an int64 scalar."""
    return Reshape(shape=())(Sizes(values=(size,))())
