"""The inverses of matrices."""

import math

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, widened
from opsmith.ops.determinant import pivot_row


class MatrixInverse(Operator):
    """The inverse of each square matrix on the last two axes.

    One that is singular or holds NaN gives NaN throughout. Where rounding hides that it is singular, entries are huge.
    """

    source_names = {"onnx": "com.microsoft.Inverse"}
    quantizes = "exact"  # inverting magnifies rounding errors
    takes_epilogue = True
    examples = [
        Example(("b", 9, 9)),
        Example(("n", "n")),
        # The first needs a swap of rows, and the others have no inverse.
        Example(np.array([[[0, 2], [4, 1]], [[1, 2], [2, 4]], [[math.nan, 0], [0, 1]]], np.float32)),
    ]

    def infer(self, x: TensorType) -> TensorType:
        complaint = f"only square matrices have inverses, not {x}"
        if x.rank < 2:
            raise Error(complaint)
        conditions.require_equal(x.shape[-2], x.shape[-1], complaint)
        return x

    def reference(self, x: Array) -> Array:
        x = widened(x)
        has_none = ((np.linalg.slogdet(x).sign == 0) | np.isnan(x).any((-2, -1)))[..., None, None]
        return np.where(has_none, np.nan, np.linalg.inv(np.where(has_none, np.eye(x.shape[-1]), x)))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        """Gauss-Jordan elimination with partial pivoting turns [x | identity] into [identity | y]."""
        size = x.shape[-1]
        lanes = min(lang.target().lanes, 1 << (dims.typical(size) - 1).bit_length())
        half = dims.ceil_divide(size, lanes) * lanes
        matrix = lang.scratch((size, 2 * half), x.dtype, private=True)
        for place in lang.grid(*y.shape[:-2]):
            for row in lang.loop(size):
                for span in lang.spans(2 * half, lanes):
                    matrix[row, span] = 0
                for span in lang.spans(size, lanes):
                    matrix[row, span] = x[(*place, row, span)]
                matrix[row, row + half] = 1
            for step in lang.loop(size):
                _eliminate(matrix, step, lanes)
            for row in lang.loop(size):
                for span in lang.spans(size, lanes):
                    y[(*place, row, span)] = matrix[row, lang.Span(span.start + half, span.lanes)]


def _eliminate(matrix: lang.Buffer, step: lang.Index, lanes: int) -> None:
    """Makes one column that of the identity. A zero pivot becomes NaN, which reaches every row."""
    best, start, end = pivot_row(matrix, step), step // lanes * lanes, matrix.shape[1]
    pivot = lang.where(matrix[best, step] == 0, lang.constant(math.nan, matrix.dtype), matrix[best, step])
    for column in lang.loop(start, end, lanes):
        span = lang.Span(column, lanes)
        matrix[best, span], matrix[step, span] = matrix[step, span], matrix[best, span] / pivot
    for other in lang.loop(1, matrix.shape[0]):
        row = (step + other) % matrix.shape[0]
        factor = matrix[row, step]
        for column in lang.loop(start, end, lanes):
            span = lang.Span(column, lanes)
            matrix[row, span] -= factor * matrix[step, span]
