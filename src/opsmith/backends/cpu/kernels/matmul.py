"""Matrix products."""

import operator
from collections.abc import Sequence

from opsmith import lang
from opsmith.backends.cpu.kernels.lane_arithmetic import float_arithmetic
from opsmith.backends.cpu.kernels.product import Operands, Product
from opsmith.backends.cpu.kernels.tile import choose_tile
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Expr
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32
from opsmith.lang import Buffer, Index
from opsmith.ops.matmul import MatMul

_WIDE = 256  # columns
_TALL = 64  # rows
_THIN = 4  # rows or columns


def _rows(op: MatMul, a: Value, b: Value) -> tuple[int, ...]:
    """The left operand is read a value at a time, so turning it pays only if many panels will read it."""
    return (0,) if b.rank > 1 and dims.typical(b.shape[-1]) >= _WIDE else ()


@tuned("cpu", MatMul, applies=lambda op, a, b: a.dtype == FLOAT32, rows=_rows, takes_epilogue=True)
def matmul(op: MatMul, y: Buffer, a: Buffer, b: Buffer) -> None:
    source, has_rows, has_columns = b, int(a.rank > 1), int(b.rank > 1)
    is_batch = a.rank == 2 and b.is_constant and isinstance(a.shape[0], Expr) and a.shape[0].name is not None
    if all(size == 1 for size in b.shape[:-2]):
        # With one right operand, the batch is only more rows.
        a, y = a.grouped(a.rank - 1, 1), y.grouped(y.rank - has_columns, has_columns)
        b = b.grouped(b.rank - has_columns, has_columns)
    else:
        y = y.grouped(*[1] * (y.rank - has_rows - 1), has_rows, 1)
        a = (a if has_rows else a.grouped(0, 1)).broadcast((*y.shape[:-1], a.shape[-1]))
    *batch, rows, columns = y.shape
    # The two depths are equal, but only one of them may be a constant.
    depth = min(b.shape[-2], a.shape[-1], key=lambda size: not isinstance(size, int))
    arithmetic = float_arithmetic(b)
    tile = choose_tile(rows, columns, a.stride(-2) is None, arithmetic, is_batch)
    product = Product(tile, rows, columns, depth, arithmetic=arithmetic)

    if b.is_constant and depth and not batch:
        right = product.packed(source, 1, lambda matrix: matrix.reshape(1, -1, dims.typical(columns))).at(0)
    elif a.stride(-1) == b.stride(-2) == 1 and min(map(dims.typical, (rows, columns))) <= _THIN < dims.typical(depth):
        _dot_products(y, a, b.broadcast((*batch, *b.shape[-2:])))
        return
    else:
        right = product.gathered(b) if _is_worth_gathering(product, b) else b
        right = right.broadcast((*batch, *right.shape[b.rank - 2 :]))

    def operands(position: Sequence[Index], _: Index) -> Operands:
        return Operands(lambda row, _: a.at(*position, row), right.at(*position), y.at(*position))

    product.run(tuple(batch), 1, operands)


def _is_worth_gathering(product: Product, b: Buffer) -> bool:
    """It is if many rows are sure to read the panels, or if each vector would be gathered anyway."""
    is_reused = dims.evaluate(product.rows, lambda _: 1) >= _TALL and dims.typical(product.panels) > 1
    return is_reused or b.stride(-1) not in (0, 1)


def _dot_products(y: Buffer, a: Buffer, b: Buffer) -> None:
    """Vectors run along the depth, which spares turning an operand that is hardly read twice."""
    width, (*batch, rows, columns) = 4 * lang.target().lanes, y.shape
    for *place, outer, inner in lang.grid(*batch, *sorted((rows, columns), key=dims.typical, reverse=True)):
        row, column = (outer, inner) if dims.typical(rows) >= dims.typical(columns) else (inner, outer)
        total = lang.var(lang.constant(0.0, lanes=width))
        for span in lang.spans(a.shape[-1], width):
            total.value += (a[*place, row, span] * b[*place, span, column]).take(range(width))
        y[*place, row, column] = total.value.fold(operator.add)
