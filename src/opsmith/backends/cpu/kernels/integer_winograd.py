"""Winograd's F(2x2, 3x3) on bytes, for processors that multiply them as 16-bit pairs: 2.25 times fewer products.

It is exact. With the weights' transform doubled along each axis, every point is a whole number within 16 bits, and
each result comes out four times too large. Sums may wrap on the way, as long as that fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT16
from opsmith.backends.cpu.kernels.integer_product import IntegerOperands, IntegerProduct, Row
from opsmith.backends.cpu.kernels.product import room
from opsmith.backends.cpu.kernels.schemes import FOUR_POINTS, Scheme
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, Array
from opsmith.lang import Buffer, Index
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.windows import Axis

_SCHEME, _POINTS = Scheme(FOUR_POINTS, 3), 16
_FEWEST_CHANNELS = 32  # with fewer, the transforms cost what is saved
_MOST_INPUTS = 2**31 // (4 * 9 * 255**2)
_FEWEST_TILES = 12  # to pay for fetching 1.8 times the weights
_BLOCK = 8  # tiles


def _applies(op: IntegerConv, x: Value, weight: Value, x_zero: Value, weight_zero: Value, *_: Value) -> bool:
    dots, outputs, inputs = lang.target().dots, weight.shape[0], weight.shape[-1]
    is_plain = op.groups == 1 and {*op.strides, *op.dilations} <= {1} and weight.shape[1:-1] == (3, 3)
    are_bytes = x.dtype.itemsize == weight.dtype.itemsize == 1 and op.dtype == "int32"
    if not (is_plain and are_bytes and weight.is_constant and weight_zero.is_constant):
        return False
    tiles = dims.typical(dims.product([dims.ceil_divide(axis.count(), 2) for axis in op.window_axes(x.shape, (3, 3))]))
    is_wide = min(dims.typical(inputs), dims.typical(outputs)) >= _FEWEST_CHANNELS and tiles >= _FEWEST_TILES
    fits = dims.typical(inputs) <= _MOST_INPUTS and inputs % 4 == 0
    return is_wide and fits and ("int16", "int16") in dots and ("uint8", "int8") not in dots


@tuned("cpu", IntegerConv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def integer_winograd(
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    squares = _Squares(op.window_axes(x.shape, (3, 3)), x, x_zero, y, bias)
    tiles, outputs, inputs = dims.product(squares.shape), dims.typical(weight.shape[0]), dims.typical(weight.shape[-1])
    product = IntegerProduct.of_pairs((tiles, outputs, inputs))

    def transformed(original: Array, zeros: Array | int) -> Array:
        taps = (original.astype(np.float32) - np.reshape(zeros, (-1, 1, 1, 1))).reshape(outputs, 9, inputs)
        return (4 * np.kron(_SCHEME.weights(), _SCHEME.weights()) @ taps).swapaxes(0, 1).astype(INT16)

    right = product.packed(weight, weight_zero, _POINTS, transformed)

    def operands(point: Index, before: Buffer, after: Buffer) -> IntegerOperands:
        def decode(tile: Index, row: Row) -> None:
            row.copy(0, before.at(tile, point), inputs)

        result = after.permuted((1, 0, 2)).at(point)
        return IntegerOperands(decode, x_zero.broadcast((tiles,)), right.at(point), None, result, None)

    if _POINTS * product.product.weight_bytes > lang.target().l2_bytes:
        before, after = lang.scratch((tiles, _POINTS, inputs), INT16), lang.scratch((tiles, _POINTS, outputs), INT32)
        for (tile,) in lang.grid(tiles):
            squares.transform_input(tile, before.at(tile))
        product.run((_POINTS,), lambda position: operands(position[0], before, after))
        for (tile,) in lang.grid(tiles):
            squares.transform_output(tile, after.at(tile))
        return

    # The weights stay in the cache, so a task takes a small block of tiles through all three steps.
    height = product.product.tile.rows * max(_BLOCK // product.product.tile.rows, 1)
    for (block,) in lang.grid(dims.ceil_divide(tiles, height)):
        strips = room((height, _POINTS, product.product.depth, product.arithmetic.group), INT16)
        before, after = strips.grouped(1, 1, 2), room((height, _POINTS, outputs), INT32)
        first = block * height
        count = (-first + tiles).min(height)
        for tile in lang.loop(count):
            squares.transform_input(first + tile, before.at(tile))
        for point in lang.loop(_POINTS):
            strip = strips.permuted((1, 0, 2, 3)).at(point)
            own = operands(point, before, after.sliced(0, -first, tiles))
            product.multiply(strip, own, block, lang.index(0), product.product.panels)
        for tile in lang.loop(count):
            squares.transform_output(first + tile, after.at(tile))


@dataclass(frozen=True)
class _Squares:
    """The tiles of the result. `points` is (points, channels)."""

    axes: Sequence[Axis]
    x: Buffer
    zero: Buffer
    y: Buffer
    bias: Buffer | None

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.y.shape[0], *(dims.ceil_divide(size, 2) for size in self.y.shape[1:3])

    def transform_input(self, tile: Index, points: Buffer) -> None:
        (image, top, left), (down, across) = lang.unravel(tile, self.shape), self.axes
        width, zero = 2 * lang.target().lanes, self.zero[()].astype(INT16)
        for j in lang.loop(4):
            column, rows = across.source(2 * left, j), [down.source(2 * top, i) for i in range(4)]
            tests = [row.within(down.size) & column.within(across.size) for row in rows]
            cells = [self.x.at(image, row, column, valid=valid) for row, valid in zip(rows, tests, strict=True)]
            zeros = [zero * valid.astype(INT16) for valid in tests]  # padding reads as 0, and stays so
            for channels in lang.spans(points.shape[1], width):
                centred = (cell[channels].astype(INT16) - own for cell, own in zip(cells, zeros, strict=True))
                for i, value in enumerate(_SCHEME.inputs(*centred)):
                    points[j + 4 * i, channels] = value
        for start in lang.loop(0, _POINTS, 4):
            for channels in lang.spans(points.shape[1], width):
                for n, value in enumerate(_SCHEME.inputs(*(points[start + n, channels] for n in range(4)))):
                    points[start + n, channels] = value

    def transform_output(self, tile: Index, points: Buffer) -> None:
        (image, top, left), (_, height, width, _) = lang.unravel(tile, self.shape), self.y.shape
        for channels in lang.spans(points.shape[1]):
            columns = [_SCHEME.outputs(*(points[4 * i + j, channels] for i in range(4))) for j in range(4)]
            for i, halfway in enumerate(zip(*columns, strict=True)):
                for j, value in enumerate(_SCHEME.outputs(*halfway)):
                    points[2 * i + j, channels] = (value >> 2) + self.bias[channels] if self.bias else value >> 2
        # Several vectors go through the epilogue together, so that it narrows them on full registers.
        for row in lang.loop((-2 * top + height).min(2)):
            for column in lang.loop((-2 * left + width).min(2)):
                for channels in lang.spans(points.shape[1], 4 * lang.target().lanes):
                    self.y[image, 2 * top + row, 2 * left + column, channels] = points[2 * row + column, channels]
