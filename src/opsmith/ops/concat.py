"""Joining tensors."""

import itertools
from typing import Self

import numpy as np

from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType, common_dtype


class Concat(Operator):
    """Join tensors along one axis."""

    axis: int

    dtypes = STORABLE
    folds_dims = True
    aligned_inputs = True
    examples = [Example(("m", "a"), ("m", "b"), axis=-1), Example(("a", "n"), (1, "n"), ("b", "n"), axis=0)]
    quantizes = "keep"

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        axis, shape = first.axis(self.axis), list(first.shape)
        for other in others:
            complaint = f"{first} and {other} must agree on every axis but {axis}"
            if other.rank != first.rank:
                raise Error(complaint)
            for number, size in enumerate(other.shape):
                shape[number] = (
                    shape[number] + size if number == axis else conditions.require_equal(shape[number], size, complaint)
                )
        return TensorType(common_dtype(first, *others), shape)

    def reference(self, first: Array, *others: Array) -> Array:
        return np.concatenate([first, *others], self.axis)

    def parts(self, y: Layout, *inputs: TensorType) -> list[Layout]:
        axis = inputs[0].axis(self.axis)
        sizes = [x.shape[axis] for x in inputs]
        return [y.sliced(axis, *part) for part in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)]

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axis=order[self.axis])
