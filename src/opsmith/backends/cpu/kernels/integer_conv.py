"""Integer convolution. Each row of a strip holds the window of one pixel, padding included."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from opsmith import lang
from opsmith.backends.cpu.kernels import integer_product
from opsmith.backends.cpu.kernels.arithmetic import INT16
from opsmith.backends.cpu.kernels.integer_product import IntegerOperands, IntegerProduct, Row
from opsmith.backends.cpu.kernels.product import takes_images_singly
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.indices import ravel
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.windows import Axis, is_pointwise

_MOST_UNROLLED = 5  # runs of a window


def _applies(op: IntegerConv, x: Value, weight: Value, x_zero: Value, weight_zero: Value, *_: Value) -> bool:
    return integer_product.applies(x, weight, weight_zero)


@tuned("cpu", IntegerConv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def integer_conv(
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    axes, pixels = op.window_axes(x.shape, weight.shape[1:-1]), y.shape[:-1]
    depth, columns = dims.typical(weight.shape[-1]), weight.shape[0] // op.groups
    split = int(takes_images_singly(pixels, dims.typical(dims.product(weight.shape))))
    y, zeros = y.grouped(split, len(pixels) - split, 1), weight_zero.broadcast(weight.shape[:1])
    is_packed, length = weight.is_constant and weight_zero.is_constant, dims.product(weight.shape[1:])
    product = IntegerProduct.of((y.shape[1], columns, length), x.dtype, weight.dtype, y.dtype, is_packed)

    def centred(position: Sequence[Index], step: Index, span: Span) -> Traced:
        outputs = span + position[0] * columns
        return weight.grouped(1, weight.rank - 1)[outputs, step].astype(INT16) - zeros[outputs].astype(INT16)

    if is_packed:
        right = product.packed(weight, weight_zero, op.groups, integer_product.lines_from)
    else:
        right = product.gathered((op.groups,), centred)

    def operands(position: Sequence[Index]) -> IntegerOperands:
        batch, group = position
        channels = x.sliced(x.rank - 1, group * depth, depth)

        def decode(pixel: Index, row: Row) -> None:
            if is_pointwise(axes):
                row.copy(0, channels.grouped(split, len(pixels) - split, 1).at(batch, pixel), depth)
                return
            image, *place = (*[batch] * split, *lang.unravel(pixel, pixels[split:]))
            copy_window(row, channels.at(image), axes, place)

        def own(buffer: Buffer) -> Buffer:
            return buffer.sliced(buffer.rank - 1, group * columns, columns)

        left_zero = x_zero.broadcast(y.shape[1:2])
        return IntegerOperands(decode, left_zero, right.at(group), own(zeros), own(y.at(batch)), bias and own(bias))

    product.run((y.shape[0], op.groups), operands)


def copy_window(row: Row, image: Buffer, axes: Sequence[Axis], place: Sequence[Index]) -> None:
    window, depth = [axis.taps for axis in axes], dims.typical(image.shape[-1])
    tests = [
        axis.source(at, 0).within(dims.maximum(axis.size - axis.reach + 1, 0))
        for axis, at in zip(axes, place, strict=True)
        if (axis.before, axis.after) != (0, 0)
    ]
    is_inside = _all(tests)
    with lang.when(is_inside):
        # Where the cells of a line lie side by side, they are one run.
        lines = image.grouped(*[1] * (image.rank - 2), 2)
        run = window[-1] if axes[-1].dilation == 1 and lines.stride(-1) == 1 else 1
        counts = (*window[:-1], window[-1] // run)
        is_short = math.prod(counts) <= _MOST_UNROLLED
        for taps in itertools.product(*map(range, counts)) if is_short else lang.nested(*counts):
            *line, cell = map(Axis.source, axes, place, taps)
            source = lines.at(*line).sliced(0, cell * depth, run * depth) if run > 1 else image.at(*line, cell)
            row.copy(ravel(taps, window) * depth, source, run * depth)
    if tests:
        with lang.when(~is_inside):
            row.pad(math.prod(window) * depth)
            for taps in lang.nested(*window):
                cells = list(map(Axis.source, axes, place, taps))
                with lang.when(_all([cell.within(axis.size) for axis, cell in zip(axes, cells, strict=True)])):
                    row.copy(ravel(taps, window) * depth, image.at(*cells), depth)


def _all(tests: Sequence[Traced]) -> Traced:
    return functools.reduce(operator.and_, tests, lang.constant(True, bool))
