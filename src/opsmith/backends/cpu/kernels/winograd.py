"""Winograd's F(m x m, 3 x 3): 2.25 or 4 times fewer multiplications for a 3x3 convolution of stride 1.

The input is cut into overlapping tiles, which are transformed; each point of a tile then has a matrix product of its
own; and the results are transformed back. The weights grow 1.8 or 4 times, so on small maps fetching them can cost
more than is saved.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.conv import NARROW
from opsmith.backends.cpu.kernels.product import FLOAT_BYTES, LINE, Operands, Product, fill_panels, fits_stack, room
from opsmith.backends.cpu.kernels.schemes import FOUR_POINTS, SIX_POINTS, Scheme
from opsmith.backends.cpu.kernels.tile import choose_tile
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, Array
from opsmith.lang import Buffer, Index
from opsmith.ops.conv import Conv
from opsmith.ops.windows import Axis

_SCHEMES = Scheme(FOUR_POINTS, 3), Scheme(SIX_POINTS, 3)
_WEIGHT_BYTES_PER_CYCLE = 3.5  # from main memory to one core
_TRANSFORM_CYCLES = 5  # for one vector of one point


class Tiling(Protocol):
    """Tiles are numbered through `shape`, which starts with the batch. `points` is (points, channels)."""

    @property
    def shape(self) -> Shape: ...

    def transform_input(self, tile: Index, points: Buffer) -> None: ...

    def transform_output(self, tile: Index, points: Buffer) -> None: ...


def is_candidate(op: Conv, x: Value, weight: Value) -> bool:
    if lang.target().microcontroller:  # transformed weights take up to four times the flash, and the tiles take RAM
        return False
    plain = op.groups == 1 and set(op.strides) <= {1} and dims.typical(weight.shape[0]) > 1
    return plain and x.dtype == FLOAT32 and weight.data is not None and dims.typical(x.shape[-1]) >= NARROW


def estimated_cycles(x: Value | Buffer, weight: Value | Buffer, tiles: int, points: int, transformed: bool) -> float:
    """For so many tiles in each image. A free batch is taken to be one image."""
    work = (x.shape[0] if isinstance(x.shape[0], int) else 1) * tiles * points
    outputs, inputs = dims.typical(weight.shape[0]), dims.typical(weight.shape[-1])
    vectors_out, vectors_in = (-(-channels // lang.target().lanes) for channels in (outputs, inputs))
    transforms = work * (vectors_in + vectors_out) * _TRANSFORM_CYCLES if transformed else 0
    fetching = points * inputs * outputs * FLOAT_BYTES / _WEIGHT_BYTES_PER_CYCLE
    return max(work * inputs * vectors_out / 2, fetching) + transforms


def _cycles(op: Conv, x: Value | Buffer, weight: Value | Buffer, scheme: Scheme | None) -> float:
    """None stands for direct convolution."""
    height, width = (dims.typical(axis.count()) for axis in op.window_axes(x.shape, (3, 3)))
    size, points = (scheme.size, scheme.side**2) if scheme else (1, 9)
    return estimated_cycles(x, weight, -(-height // size) * -(-width // size), points, scheme is not None)


def _applies(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> bool:
    suitable = is_candidate(op, x, weight) and set(op.dilations) <= {1} and weight.shape[1:-1] == (3, 3)
    return suitable and min([None, *_SCHEMES], key=partial(_cycles, op, x, weight)) is not None


@tuned("cpu", Conv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def winograd(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    scheme = min(_SCHEMES, key=partial(_cycles, op, x, weight))
    squares = _Squares(scheme, op.window_axes(x.shape, (3, 3)), x, y, bias)
    run_tiles(squares, np.kron(scheme.weights(), scheme.weights()), weight)


def run_tiles(tiling: Tiling, transform: Array, weight: Buffer) -> None:
    """The whole convolution. `transform` is the (points, taps) matrix for the weights."""
    tiles, points = dims.product(tiling.shape), len(transform)
    inputs, outputs = dims.typical(weight.shape[-1]), dims.typical(weight.shape[0])

    # With many tiles, a task takes one block of them through all three steps, and little leaves its cache. Each block
    # reads all the weights, so unless those stay in the cache too, blocks have to be large.
    in_image, block = dims.typical(dims.product(tiling.shape[1:])), 48
    if points * inputs * outputs * FLOAT_BYTES <= 0.6 * lang.target().l2_bytes:
        # On a small map, smaller blocks keep the scratch from outgrowing the tensors.
        block = min(max(in_image // 4, 4), 12)
        # A third fewer tiles are worth it if they then lie on the stack.
        shapes = {count: _padded(points, count, max(inputs, outputs)) for count in (block, min(block, 8))}
        block = next((count for count, shape in shapes.items() if fits_stack(shape, FLOAT32)), block)
    blocked = in_image >= 4 * block
    product = Product(choose_tile(block if blocked else tiles, outputs), tiles, outputs, inputs)
    block -= block % product.tile.rows
    right = _transformed_weights(transform, product, weight)

    def operands(point: Index, first: Index) -> Operands:
        result = after.at(point).sliced(0, -first, tiles)
        return Operands(lambda row, _: before.at(point, row - first), right.at(point), result)

    def of_tile(every: Buffer, tile: Index) -> Buffer:
        return every.permuted((1, 0, 2)).at(tile)

    if blocked:
        for (number,) in lang.grid(dims.ceil_divide(tiles, block)):
            before, after = (_points(points, block, channels, private=True) for channels in (inputs, outputs))
            first = number * block
            count = (-first + tiles).min(block)
            for tile in lang.loop(count):
                tiling.transform_input(first + tile, of_tile(before, tile))
            for point, panel in lang.nested(points, product.panels):
                product.multiply(operands(point, first), number, block, panel)
            for tile in lang.loop(count):
                tiling.transform_output(first + tile, of_tile(after, tile))
    else:
        before, after = (_points(points, tiles, channels, private=False) for channels in (inputs, outputs))
        for (tile,) in lang.grid(tiles):
            tiling.transform_input(tile, of_tile(before, tile))
        product.run((), points, lambda _, point: operands(point, lang.index(0)))
        for (tile,) in lang.grid(tiles):
            tiling.transform_output(tile, of_tile(after, tile))


def _padded(points: int, tiles: Dim, channels: int) -> Shape:
    """The pitches are odd numbers of cache lines, so points do not collide."""
    return points, tiles // 2 * 2 + 1, (-(-channels // LINE) | 1) * LINE


def _points(points: int, tiles: Dim, channels: int, private: bool) -> Buffer:
    """Scratch of (points, tiles, channels)."""
    shape = _padded(points, tiles, channels)
    return (room(shape, FLOAT32) if private else lang.scratch(shape)).sliced(1, 0, tiles).sliced(2, 0, channels)


def _transformed_weights(transform: Array, product: Product, weight: Buffer) -> Buffer:
    points, count = transform.shape

    def fill(original: Array, result: Array) -> None:
        taps = np.zeros((count, *result.shape[1:]), np.float32)
        fill_panels(np.moveaxis(original, 0, -1).reshape(count, -1, len(original)), taps)
        np.matmul(transform.astype(np.float32), taps.reshape(count, -1), out=result.reshape(points, -1))

    return lang.packed(weight, product.packed_shape(points), fill)


@dataclass(frozen=True)
class _Squares:
    scheme: Scheme
    axes: Sequence[Axis]
    x: Buffer
    y: Buffer
    bias: Buffer | None

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.y.shape[0], *(dims.ceil_divide(size, self.scheme.size) for size in self.y.shape[1:3])

    def transform_input(self, tile: Index, points: Buffer) -> None:
        side, (down, across) = self.scheme.side, self.axes
        image, top, left = self._corner(tile)
        for channels in lang.spans(self.x.shape[-1]):
            halfway, lanes = lang.local((side, side, lang.target().lanes)), lang.Span(0, channels.lanes)
            for j in lang.loop(side):
                column, cells = across.source(left, j), []
                for row in (down.source(top, i) for i in range(side)):
                    valid = row.within(down.size) & column.within(across.size)
                    cells.append(
                        self.x.at(image, row, column, valid=valid).sliced(0, channels.start, channels.lanes)[lanes]
                    )
                for i, value in enumerate(self.scheme.inputs(*cells)):
                    halfway[i, j, lanes] = value
            for row in lang.loop(side):
                for number, value in enumerate(self.scheme.inputs(*(halfway[row, n, lanes] for n in range(side)))):
                    points[row * side + number, channels] = value

    def transform_output(self, tile: Index, points: Buffer) -> None:
        size, side, (_, height, width, _) = self.scheme.size, self.scheme.side, self.y.shape
        image, top, left = self._corner(tile)
        for channels in lang.spans(self.y.shape[-1]):
            halfway, lanes = lang.local((size, side, lang.target().lanes)), lang.Span(0, channels.lanes)
            for j in lang.loop(side):
                for i, value in enumerate(self.scheme.outputs(*(points[j + i * side, channels] for i in range(side)))):
                    halfway[i, j, lanes] = value
            for row in lang.loop(size if height % size == 0 else (-top + height).min(size)):
                for number, value in enumerate(self.scheme.outputs(*(halfway[row, n, lanes] for n in range(side)))):
                    with lang.when(True if width % size == 0 or number == 0 else left + number < width):
                        self.y[image, top + row, left + number, channels] = (
                            value + self.bias[channels] if self.bias else value
                        )

    def _corner(self, tile: Index) -> tuple[Index, Index, Index]:
        image, row, column = lang.unravel(tile, self.shape)
        return image, row * self.scheme.size, column * self.scheme.size
