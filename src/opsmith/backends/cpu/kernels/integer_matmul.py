"""Integer matrix products."""

from collections.abc import Sequence

from opsmith.backends.cpu.kernels import integer_product
from opsmith.backends.cpu.kernels.arithmetic import INT16
from opsmith.backends.cpu.kernels.integer_product import IntegerOperands, IntegerProduct, Row
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import Array
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.integer_products import IntegerMatMul


def _applies(op: IntegerMatMul, a: Value, b: Value, a_zero: Value, b_zero: Value, *_: Value) -> bool:
    is_plain = a_zero.type.size == 1 and dims.product(b.shape[:-2]) == 1
    return integer_product.applies(a, b, b_zero) and (a.dtype.itemsize == 1 or is_plain)


@tuned("cpu", IntegerMatMul, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def integer_matmul(
    op: IntegerMatMul, y: Buffer, a: Buffer, b: Buffer, a_zero: Buffer, b_zero: Buffer, bias: Buffer | None = None
) -> None:
    sources, has_rows, has_columns = (b, b_zero), int(a.rank > 1), int(b.rank > 1)
    zeros_vary = dims.product(a_zero.shape) != 1
    a_zero, b_zero = a_zero.broadcast((*a.shape[:-1], 1)), b_zero.broadcast(b.shape)
    if all(size == 1 for size in b.shape[:-2]):
        # With one right operand, the batch is only more rows.
        a, a_zero = (x.grouped(x.rank - 1, 1) for x in (a, a_zero))
        b, b_zero = (x.grouped(x.rank - has_columns, has_columns) for x in (b, b_zero))
        y = y.grouped(y.rank - has_columns, has_columns)
    else:
        y = y.grouped(*[1] * (y.rank - has_rows - 1), has_rows, 1)
        a, a_zero = ((x if has_rows else x.grouped(0, 1)).broadcast((*y.shape[:-1], x.shape[-1])) for x in (a, a_zero))
    *batch, rows, columns = y.shape
    # The two depths are equal, but only one of them may be a constant.
    depth = min(b.shape[-2], a.shape[-1], key=lambda size: not isinstance(size, int))
    is_packed = all(source.is_constant for source in sources) and not batch
    product = IntegerProduct.of((rows, columns, depth), a.dtype, b.dtype, y.dtype, is_packed, zeros_vary)

    def centred(position: Sequence[Index], step: Index, span: Span) -> Traced:
        return b[*position, step, span].astype(INT16) - b_zero[*position, step, span].astype(INT16)

    def lines(matrix: Array, origin: Array | int) -> Array:
        return integer_product.lines_from(matrix.reshape(dims.typical(depth), -1).T, origin)

    if is_packed:
        right = product.packed(*sources, 1, lines).at(0)
    else:
        panels = product.gathered(b.shape[:-2], centred).panels
        right = integer_product.Right(panels.broadcast((*batch, *panels.shape[-4:])))

    def operands(position: Sequence[Index]) -> IntegerOperands:
        def decode(number: Index, row: Row) -> None:
            row.copy(0, a.at(*position, number), depth)

        left_zero = a_zero.at(*position).grouped(2)
        right_zero = b_zero.at(0) if is_packed else None
        return IntegerOperands(decode, left_zero, right.at(*position), right_zero, y.at(*position), bias)

    product.run(tuple(batch), operands)
