"""Matrix products."""

from collections.abc import Sequence

from opsmith import lang
from opsmith.backends.opencl.kernels.operands import Matrices, centred, factor_type, takes_floats
from opsmith.backends.opencl.kernels.product import Batch, Line, Product
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.lang import Buffer, Index
from opsmith.ops.integer_products import IntegerMatMul
from opsmith.ops.matmul import MatMul


@tuned("opencl", MatMul, applies=takes_floats, takes_epilogue=True, takes_halves=True)
def matmul(op: MatMul, y: Buffer, a: Buffer, b: Buffer) -> None:
    _multiply(y, [a], [b])


@tuned("opencl", IntegerMatMul, takes_epilogue=True)
def integer_matmul(
    op: IntegerMatMul, y: Buffer, a: Buffer, b: Buffer, a_zero: Buffer, b_zero: Buffer, bias: Buffer | None = None
) -> None:
    zeros_shape = (*b.shape[:-2], 1, b.shape[-1]) if b.rank > 1 else (1,)
    _multiply(y, [a, a_zero.broadcast((*a.shape[:-1], 1))], [b, b_zero.broadcast(zeros_shape)], bias)


def _multiply(y: Buffer, lefts: Sequence[Buffer], rights: Sequence[Buffer], bias: Buffer | None = None) -> None:
    """An integer operand is followed by its zero points."""
    dtype, source = factor_type(y.dtype), rights[0]
    if not lang.target().is_gpu and lefts[0].dtype != dtype:
        # A processor broadcasts straight from memory, if there is nothing to convert.
        copy = lang.scratch(lefts[0].shape, dtype)
        lang.apply(lambda value, zero=None: centred(value, zero, dtype), copy, *lefts)
        lefts = [copy]
    has_rows, has_columns = int(lefts[0].rank > 1), int(source.rank > 1)
    if all(size == 1 for size in source.shape[:-2]):
        # With one right operand, the batch is only more rows.
        lefts = [x.grouped(x.rank - 1, 1) for x in lefts]
        y, *rights = (x.grouped(x.rank - has_columns, has_columns) for x in (y, *rights))
    else:
        y = y.grouped(*[1] * (y.rank - has_rows - 1), has_rows, 1)
        lefts = [(x if has_rows else x.grouped(0, 1)).broadcast((*y.shape[:-1], x.shape[-1])) for x in lefts]
    (a, *a_zero), (b, *b_zero) = lefts, rights
    # The two depths are equal, but only one of them may be a constant.
    depth = min(b.shape[-2], a.shape[-1], key=lambda size: not isinstance(size, int))

    def left(batch: Batch, row: Index, _: Batch) -> Line:
        line, zero = a.at(*batch, row), a_zero[0][*batch, row, 0] if a_zero else None
        return lambda span: centred(line[span], zero, dtype)

    def right_zero(batch: Batch) -> Buffer | None:
        return b_zero[0].broadcast((*y.shape[:-2], 1, b.shape[-1])).at(*batch, 0) if b_zero else None

    shape = (*b.shape[:-2], depth, b.shape[-1])
    right = Matrices(source, shape, lambda batch: b.at(*batch), lambda b: b.reshape([*map(dims.typical, shape)]))
    product = Product(
        y.shape[:-2], y.shape[-2], (), depth, y.dtype, left, right, lambda at: y.at(*at), right_zero, lambda _: bias
    )
    product.run()
