"""Direct convolution. The product tile reads the input where it lies, so there is no im2col buffer."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.lane_arithmetic import float_arithmetic
from opsmith.backends.cpu.kernels.product import FLOAT_BYTES, Operands, Product, takes_images_singly
from opsmith.backends.cpu.kernels.tile import choose_tile
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.layout import inverse
from opsmith.ir.types import FLOAT32
from opsmith.lang import Buffer, Index
from opsmith.ops.conv import Conv
from opsmith.ops.windows import Axis, is_pointwise

NARROW = 12  # with fewer input channels, testing each tap for padding costs as much as the tap


def _rows(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> tuple[int, ...]:
    """Values are broadcast one at a time, so any stride works; but planes of many channels would thrash the cache."""
    return (0,) if dims.typical(x.shape[-1]) >= NARROW else ()


@tuned("cpu", Conv, applies=lambda op, x, *_: x.dtype == FLOAT32, rows=_rows, takes_epilogue=True)
def conv(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    window, depth, columns = tuple(axis.taps for axis in axes), weight.shape[-1], weight.shape[0] // op.groups
    narrow = dims.typical(x.shape[-1]) < NARROW and (math.prod(window) > 1 or any(map(_is_padded, axes)))
    if lang.target().microcontroller and any(map(_is_padded, axes)):
        narrow = False  # there is no RAM for a padded copy
    if narrow and any(map(_is_padded, axes)):
        x, axes = _padded(x, axes), [replace(axis, before=0, after=0) for axis in axes]

    # The rows of the product are the pixels of the whole batch. On a narrow input they are those of one line:
    # evenly spaced, so that a short depth is not lost among addresses.
    pixels = y.shape[:-1]
    singly = takes_images_singly(pixels, dims.typical(dims.product(weight.shape)) * FLOAT_BYTES)
    split = len(pixels) - 1 if narrow else int(singly)
    pointwise = not narrow and is_pointwise(axes)
    if pointwise:
        x = x.grouped(*[1] * split, len(pixels) - split, 1)
    y = y.grouped(*[1] * split, len(pixels) - split, 1)
    scattered = x.stride(-2) is None if pointwise else not narrow
    rows, arithmetic = y.shape[-2], float_arithmetic(weight)
    product = Product(choose_tile(rows, columns, scattered, arithmetic), rows, columns, depth, window, arithmetic)
    right = _panels(product, weight, op.groups)

    def operands(line: Sequence[Index], group: Index) -> Operands:
        def left(row: Index, taps: Sequence[Index]) -> Buffer:
            if pointwise:
                return x.at(*line, row).sliced(0, group * depth, depth)
            image, *position = (*line, *lang.unravel(row, pixels[split:]))
            cells = [axis.source(place, tap) for axis, place, tap in zip(axes, position, taps, strict=True)]
            tests = [cell.within(axis.size) for axis, cell in zip(axes, cells, strict=True) if _is_padded(axis)]
            valid = functools.reduce(operator.and_, tests) if tests else None
            return x.at(image, *cells, valid=valid).sliced(0, group * depth, depth)

        start = (lambda rows, span: [bias[span + group * columns]] * rows.lanes) if bias else None
        return Operands(left, right.at(group), y.at(*line).sliced(1, group * columns, columns), start)

    product.run(pixels[:split], op.groups, operands)


def _is_padded(axis: Axis) -> bool:
    return (axis.before, axis.after) != (0, 0)


def _panels(product: Product, weight: Buffer, groups: int) -> Buffer:
    if weight.is_constant:
        return product.packed(weight, groups, lambda w: np.moveaxis(w.reshape(groups, -1, *w.shape[1:]), 1, -1))
    matrices = lang.scratch((groups, product.length, product.columns))
    weight = weight.grouped(1, weight.rank - 1)
    for group, step, column in lang.elements(matrices.shape):
        matrices[group, step, column] = weight[column + group * product.columns, step]
    return matrices


def _padded(x: Buffer, axes: Sequence[Axis]) -> Buffer:
    """A copy of `x` with its zeros around it, with its axes in the same order in memory."""
    shape = (x.shape[0], *(axis.before + axis.size + axis.after for axis in axes), x.shape[-1])
    order = x.memory_order()
    padded = inside = lang.scratch([shape[axis] for axis in order]).permuted(inverse(order))
    for number, axis in enumerate(axes, 1):
        for start, size in (0, axis.before), (axis.before + axis.size, axis.after):
            lang.apply(lambda: 0.0, inside.sliced(number, start, size))
        inside = inside.sliced(number, axis.before, axis.size)
    lang.copy(inside, x)
    return padded
