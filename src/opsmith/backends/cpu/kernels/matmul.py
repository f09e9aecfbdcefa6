"""Matrix products."""

from collections.abc import Sequence

from opsmith.backends.cpu.kernels.product import Operands, Product
from opsmith.backends.cpu.kernels.tile import choose_tile
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32
from opsmith.lang import Buffer, Index
from opsmith.ops.matmul import MatMul

_WIDE = 256  # columns


def _rows(op: MatMul, a: Value, b: Value) -> tuple[int, ...]:
    """The left operand is read a value at a time, so turning it pays only if many panels will read it."""
    wanted = (b.rank > 1 and dims.typical(b.shape[-1]) >= _WIDE, b.data is None and b.rank > 1)
    return tuple(position for position in (0, 1) if wanted[position])


@tuned("cpu", MatMul, applies=lambda op, a, b: a.dtype == FLOAT32, rows=_rows, takes_epilogue=True)
def matmul(op: MatMul, y: Buffer, a: Buffer, b: Buffer) -> None:
    has_rows, has_columns = int(a.rank > 1), int(b.rank > 1)
    batch = y.shape[: y.rank - has_rows - has_columns]
    # The two depths are equal, but only one of them may be a constant.
    depth = min(b.shape[-1 - has_columns], a.shape[-1], key=lambda size: not isinstance(size, int))
    columns = b.shape[-1] if has_columns else 1
    if all(size == 1 for size in b.shape[:-2]):
        # With one right operand, the batch is only more rows.
        source, a, y = b, a.grouped(a.rank - 1, 1), y.grouped(y.rank - has_columns, has_columns)
        product = Product(choose_tile(y.shape[0], columns, scattered=a.stride(0) is None), y.shape[0], columns, depth)
        if b.is_constant and depth:
            right = product.packed(
                source, 1, lambda matrix: matrix.reshape(1, -1, matrix.shape[-1] if has_columns else 1)
            ).at(0)
        else:
            right = b.grouped(b.rank - has_columns, has_columns)
        product.run((), 1, lambda *_: Operands(lambda row, _: a.at(row), right, y))
        return

    a = (a if has_rows else a.grouped(0, 1)).broadcast((*batch, y.shape[-2] if has_rows else 1, a.shape[-1]))
    b, y = b.broadcast((*batch, *b.shape[-2:])), y.grouped(*[1] * len(batch), has_rows, 1)

    def operands(position: Sequence[Index], _: Index) -> Operands:
        return Operands(lambda row, _: a.at(*position, row), b.at(*position), y.at(*position))

    Product(choose_tile(y.shape[-2], columns), y.shape[-2], columns, depth).run(batch, 1, operands)
