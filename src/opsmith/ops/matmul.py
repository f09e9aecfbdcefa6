"""Matrix products."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import NUMBERS, Array, TensorType, common_dtype, widened, working_type


class MatMul(Operator, name="matmul"):
    """a @ b, as in NumPy: leading axes broadcast, and a vector is a row on the left or a column on the right."""

    source_names = {"onnx": "MatMul"}
    dtypes = NUMBERS
    takes_epilogue = True
    examples = [Example(("m", "k"), ("k", "n")), Example(("b", 1, "m", "k"), (2, "k", 5)), Example(("k",), ("k", "n"))]
    quantizes = "product"
    weight_axes = {0: 0, 1: -1}

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        complaint = f"{a} and {b} cannot be multiplied: the rows of one must be as long as the columns of the other"
        if not a.rank or not b.rank:
            raise Error(complaint)
        conditions.require_equal(a.shape[-1], b.shape[-min(b.rank, 2)], complaint)
        batch = conditions.broadcast(a.shape[:-2], b.shape[:-2])
        return TensorType(common_dtype(a, b), (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]))

    def reference(self, a: Array, b: Array) -> Array:
        return np.matmul(widened(a), widened(b))

    def kernel(self, y: lang.Buffer, a: lang.Buffer, b: lang.Buffer) -> None:
        """A plain one, for the element types that no tuned kernel takes."""
        if b.rank == 1:
            b, y = b.grouped(1, 0), y.grouped(*[1] * y.rank, 0)
        if a.rank == 1:
            a, y = a.grouped(0, 1), y.grouped(*[1] * (y.rank - 1), 0, 1)
        a, b = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in (a, b))
        for *batch, row in lang.grid(*y.shape[:-1]):
            for span in lang.spans(y.shape[-1], 2 * lang.target().lanes):
                total = lang.var(lang.constant(0, working_type(y.dtype), span.lanes))
                for step in lang.loop(a.shape[-1]):
                    total.value += a[*batch, row, step] * b[*batch, step, span]
                y[*batch, row, span] = total.value

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]
