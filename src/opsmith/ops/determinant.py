"""Determinants."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, widened


class Det(Operator):
    """The determinant of each square matrix on the last two axes."""

    source_names = {"onnx": "Det"}
    takes_epilogue = True
    examples = [Example(("b", 3, 3)), Example((2, "b", 5, 5))]

    def infer(self, x: TensorType) -> TensorType:
        complaint = f"only square matrices have determinants, not {x}"
        if x.rank < 2:
            raise Error(complaint)
        conditions.require_equal(x.shape[-2], x.shape[-1], complaint)
        return x.with_shape(x.shape[:-2])

    def reference(self, x: Array) -> Array:
        return np.linalg.det(widened(x))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        """Gaussian elimination with partial pivoting, on rows that are padded to whole vectors."""
        size = x.shape[-1]
        lanes = min(lang.target().lanes, 1 << (dims.typical(size) - 1).bit_length())
        width = dims.ceil_divide(size, lanes) * lanes
        matrix = lang.scratch((size, width), x.dtype, private=True)
        for place in lang.grid(*y.shape):
            for row in lang.loop(size):
                matrix[row, lang.Span(width - lanes, lanes)] = 0
                for span in lang.spans(size, lanes):
                    matrix[row, span] = x[(*place, row, span)]
            product = lang.var(lang.constant(1, x.dtype))
            for step in lang.loop(size):
                best, start = pivot_row(matrix, step), step // lanes * lanes
                pivot = matrix[best, step]
                product.value *= lang.where(best == step, pivot, -pivot)
                for column in lang.loop(start, width, lanes):
                    span = lang.Span(column, lanes)
                    matrix[step, span], matrix[best, span] = matrix[best, span], matrix[step, span]
                for row in lang.loop(step + 1, size):
                    factor = lang.where(pivot == 0, pivot, matrix[row, step] / pivot)
                    for column in lang.loop(start, width, lanes):
                        span = lang.Span(column, lanes)
                        matrix[row, span] -= factor * matrix[step, span]
            y[place] = product.value

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * inputs[0].shape[-1]


def pivot_row(matrix: lang.Buffer, step: lang.Index) -> lang.Index:
    best, largest = lang.var(step.value()), lang.var(abs(matrix[step, step]))
    for row in lang.loop(step + 1, matrix.shape[0]):
        magnitude = abs(matrix[row, step])
        wins = (magnitude > largest.value) | (magnitude != magnitude)
        best.value, largest.value = (
            lang.where(wins, row.value(), best.value),
            lang.where(wins, magnitude, largest.value),
        )
    return lang.index(best.value)
