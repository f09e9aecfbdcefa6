"""Integer products of any types and operands, such as int16 activations. They read both operands where they lie."""

from collections.abc import Iterable, Iterator, Sequence

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import INT32, DType
from opsmith.lang import Buffer, Index, Traced
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul

_SUM_BYTES = 16  # in a tile

Lines = tuple[Buffer, Sequence[Buffer]]  # a stretch of the depth: of the left operand, and of each column


def _applies(*_: object) -> bool:
    return lang.target().microcontroller


@tuned("cpu", IntegerConv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def plain_integer_conv(
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    axes, zeros = op.window_axes(x.shape, weight.shape[1:-1]), weight_zero.broadcast(weight.shape[:1])
    outputs, inputs = dims.typical(weight.shape[0]) // op.groups, weight.shape[-1]

    def lines(batch: Index, position: Sequence[Index], group: Index, columns: Sequence[Index]) -> Iterator[Lines]:
        paths = list(zip(axes, position, strict=True))
        for taps in lang.nested(*(axis.taps_within(at, 0, axis.size) for axis, at in paths)):
            cell = x.at(batch, *(axis.source(at, tap) for (axis, at), tap in zip(paths, taps, strict=True)))
            yield cell.sliced(0, group * inputs, inputs), [weight.at(column, *taps) for column in columns]

    for batch, *position, group in lang.grid(*y.shape[:-1], op.groups):
        for columns in _tiles(outputs, y.dtype, group * outputs):
            sums = _sums(lines(batch, position, group, columns), x_zero[()], [zeros[n] for n in columns], y.dtype)
            for column, total in zip(columns, sums, strict=True):
                y[batch, *position, column] = total + bias[column] if bias else total


@tuned("cpu", IntegerMatMul, applies=_applies, takes_epilogue=True)
def plain_integer_matmul(
    op: IntegerMatMul, y: Buffer, a: Buffer, b: Buffer, a_zero: Buffer, b_zero: Buffer, bias: Buffer | None = None
) -> None:
    has_rows, has_columns = int(a.rank > 1), int(b.rank > 1)
    a_zero, b_zero = (
        a_zero.broadcast((*a.shape[:-1], 1)),
        b_zero.broadcast((*b.shape[:-2], 1, b.shape[-1]) if has_columns else (1,)),
    )
    y = y.grouped(*[1] * (y.rank - has_rows - has_columns), has_rows, has_columns)
    a, a_zero = ((x if has_rows else x.grouped(0, 1)).broadcast((*y.shape[:-1], x.shape[-1])) for x in (a, a_zero))
    b, b_zero = (
        x.permuted((*range(x.rank - 2), x.rank - 1, x.rank - 2)) if has_columns else x.grouped(0, 1)
        for x in (b, b_zero)
    )
    b, b_zero = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in (b, b_zero))
    for *batch, row in lang.grid(*y.shape[:-1]):
        for columns in _tiles(y.shape[-1], y.dtype, lang.index(0)):
            lines = a.at(*batch, row), [b.at(*batch, column) for column in columns]
            sums = _sums([lines], a_zero[*batch, row, 0], [b_zero[*batch, column, 0] for column in columns], y.dtype)
            for column, total in zip(columns, sums, strict=True):
                y[*batch, row, column] = total + bias[column] if bias else total


def _tiles(count: Dim, dtype: DType, first: Index) -> Iterator[list[Index]]:
    for span in lang.spans(count, _SUM_BYTES // dtype.itemsize):
        yield [first + span.start + column for column in range(span.lanes)]


def _sums(lines: Iterable[Lines], left_zero: Traced, zeros: Sequence[Traced], dtype: DType) -> list[Traced]:
    def centred(x: Traced, zero: Traced) -> Traced:
        return (x.astype(INT32) - zero.astype(INT32)).astype(dtype)

    totals = [lang.var(lang.constant(0, dtype)) for _ in zeros]
    for left, rights in lines:
        for step in lang.loop(left.shape[0]):
            factor = centred(left[step], left_zero)
            for total, right, zero in zip(totals, rights, zeros, strict=True):
                total.value += factor * centred(right[step], zero)
    return [total.value for total in totals]
