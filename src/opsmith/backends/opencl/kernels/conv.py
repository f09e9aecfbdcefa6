"""Convolution as a product whose rows are pixels. It reads the windows where they lie, with no im2col buffer."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from opsmith import lang
from opsmith.backends.opencl.kernels.operands import Matrices, centred, factor_type, takes_floats
from opsmith.backends.opencl.kernels.product import Batch, Line, Product
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.types import Array, DType
from opsmith.lang import Buffer, Index, Traced
from opsmith.lang.indices import Position
from opsmith.ops.conv import Conv, Convolution
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.windows import Axis, is_pointwise


@tuned("opencl", Conv, applies=takes_floats, rows=lambda *_: (0,), takes_epilogue=True, takes_halves=True)
def conv(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    _convolve(op, y, x, weight, None, None, bias)


@tuned("opencl", IntegerConv, rows=lambda *_: (0,), takes_epilogue=True)
def integer_conv(
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    _convolve(op, y, x, weight, x_zero, weight_zero.broadcast(weight.shape[:1]), bias)


def _convolve(
    op: Convolution,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer | None,
    weight_zero: Buffer | None,
    bias: Buffer | None,
) -> None:
    axes, dtype, pixels = op.window_axes(x.shape, weight.shape[1:-1]), factor_type(y.dtype), y.shape[:-1]
    depth, columns = weight.shape[-1], weight.shape[0] // op.groups
    x = x.sliced(x.rank - 1, 0, depth * op.groups)  # which makes a free number of channels known
    if not lang.target().is_gpu and (x.dtype != dtype or any(map(_is_padded, axes))):
        # A GPU masks its loads for next to nothing. A processor would have to branch for each value of a tile.
        x, x_zero = _padded(x, x_zero, axes, dtype), None
        axes = [replace(axis, size=size, before=0, after=0) for axis, size in zip(axes, x.shape[1:], strict=False)]

    def left(batch: Batch, row: Index, taps: Batch) -> Line:
        channels = x.sliced(x.rank - 1, batch[0] * depth, depth)
        if is_pointwise(axes):
            return _cell(channels.grouped(len(pixels), 1), x_zero, [], [row], dtype)
        image, *position = lang.unravel(row, pixels)
        return _cell(channels, x_zero, axes, [image, *map(Axis.source, axes, position, taps)], dtype)

    def own(buffer: Buffer | None) -> Callable[[Batch], Buffer | None]:
        return lambda batch: buffer and buffer.sliced(0, batch[0] * columns, columns)

    def result(batch: Batch) -> Buffer:
        return y.sliced(y.rank - 1, batch[0] * columns, columns).grouped(len(pixels), 1)

    def matrix(batch: Sequence[Position]) -> Buffer:
        return weight.sliced(0, batch[0] * columns, columns).grouped(1, weight.rank - 1).permuted((1, 0))

    def arrange(original: Array) -> Array:
        return original.reshape(op.groups, dims.typical(columns), -1).swapaxes(1, 2)

    right = Matrices(weight, (op.groups, dims.product(weight.shape[1:]), columns), matrix, arrange)
    rows, window = dims.product(pixels), tuple(axis.taps for axis in axes)
    Product((op.groups,), rows, window, depth, y.dtype, left, right, result, own(weight_zero), own(bias)).run()


def _is_padded(axis: Axis) -> bool:
    return (axis.before, axis.after) != (0, 0)


def _cell(x: Buffer, zeros: Buffer | None, axes: Sequence[Axis], place: Sequence[Index], dtype: DType) -> Line:
    """The channels at a place, less the zero point. In the padding they are zeros."""
    tests = [cell.within(axis.size) for axis, cell in zip(axes, place[1:], strict=True) if _is_padded(axis)]
    valid = functools.reduce(operator.and_, tests) if tests else None
    cell = x.at(*place, valid=valid)
    zero: Traced | None = None if zeros is None else zeros[()]
    if zero is not None and valid is not None:
        zero = lang.where(valid, zero, 0)
    return lambda span: centred(cell[span], zero, dtype)


def _padded(x: Buffer, zeros: Buffer | None, axes: Sequence[Axis], dtype: DType) -> Buffer:
    copy = lang.scratch((x.shape[0], *(axis.before + axis.size + axis.after for axis in axes), x.shape[-1]), dtype)
    for line in lang.grid(*copy.shape[:-2]):
        for last in lang.loop(copy.shape[-2]):
            image, *position = *line, last
            place = [image, *(at - axis.before for at, axis in zip(position, axes, strict=True))]
            cell = _cell(x, zeros, axes, place, dtype)
            for span in lang.spans(x.shape[-1]):
                copy[*line, last, span] = cell(span)
    return copy
