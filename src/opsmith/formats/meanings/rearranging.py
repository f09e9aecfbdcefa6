"""Pieces of graph that move the cells of (batch, *space, channels) about, as TensorFlow and its heirs define them."""

import operator
from collections.abc import Sequence

from opsmith.formats.meanings.building import as_scalar, cast, reshaped, transposed
from opsmith.formats.meanings.indexing import sliced
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.types import FLOAT32, INT64, normalize_axis
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Floor
from opsmith.ops.gather import Resample
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Slice

Pairs = Sequence[tuple[Dim, Dim]]  # an amount before and after each axis


def expanded(x: Value, axis: int) -> Value:
    """With a new axis of size 1."""
    axis = normalize_axis(axis, x.rank + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def stacked(parts: Sequence[Value], axis: int) -> Value:
    return Concat(axis=axis)(*(expanded(x, axis) for x in parts))


def depth_to_space(x: Value, block: int) -> Value:
    _check_block(block)
    batch, height, width, depth = *x.shape[:3], x.shape[3] // block**2
    y = transposed(reshaped(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    return reshaped(y, (batch, height * block, width * block, depth))


def space_to_depth(x: Value, block: int) -> Value:
    _check_block(block)
    batch, height, width, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]
    y = transposed(reshaped(x, (batch, height, block, width, block, depth)), (0, 1, 3, 2, 4, 5))
    return reshaped(y, (batch, height, width, depth * block**2))


def space_to_batch(x: Value, blocks: Sequence[int], pads: Pairs, *fill: Value) -> Value:
    _check_blocks(x, blocks, pads)
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = Pad(pads=((0, 0), *pads, *[(0, 0)] * len(rest)))(x, *fill)
    space = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    y = reshaped(x, (x.shape[0], *(size for pair in zip(space, blocks, strict=True) for size in pair), *rest))
    y = transposed(y, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, y.rank)))
    return reshaped(y, (x.shape[0] * dims.product(blocks), *space, *rest))


def batch_to_space(x: Value, blocks: Sequence[int], crops: Pairs) -> Value:
    _check_blocks(x, blocks, crops)
    count, batch = len(blocks), x.shape[0] // dims.product(blocks)
    y = reshaped(x, (*blocks, batch, *x.shape[1:]))
    interleaved = [axis for number in range(count) for axis in (count + 1 + number, number)]
    y = transposed(y, (count, *interleaved, *range(2 * count + 1, y.rank)))
    y = reshaped(y, (batch, *map(operator.mul, x.shape[1:], blocks), *x.shape[count + 1 :]))
    for axis, (before, after) in enumerate(crops, 1):
        conditions.require_at_least(y.shape[axis], before + after, f"the crops cut more from axis {axis} than it has")
        y = sliced(y, axis, before, y.shape[axis] - after)
    return y


def mirrored(x: Value, pads: Pairs, *, repeats_edge: bool) -> Value:
    """Padded with its own reflection."""
    skipped = int(not repeats_edge)
    for axis, (before, after) in enumerate(pads):
        if before == after == 0:
            continue
        size = x.shape[axis]
        conditions.require_at_least(
            size - skipped, dims.maximum(before, after), f"the pads are longer than axis {axis}"
        )
        first, last = (
            Slice(axis=axis, step=-1)(sliced(x, axis, start, start + length))
            for start, length in ((skipped, before), (dims.maximum(size - skipped - after, 0), after))
        )
        x = reshaped(Concat(axis=axis)(first, x, last), replaced(x.shape, axis, before + size + after))
    return x


def nearest_resized(x: Value, space: Sequence[Dim], *, corners: bool, centres: bool) -> Value:
    """The positions are worked out in TensorFlow's own order, since float32's rounding decides the ties."""
    tables = []
    for old, new in zip(x.shape[1:3], space, strict=True):
        ends = dims.minimum(new - 1, 1) if corners else 0
        scale = cast(as_scalar(old - ends), FLOAT32) / cast(as_scalar(new - ends), FLOAT32)
        sources = (cast(Arange(length=new)(), FLOAT32) + 0.5 * centres) * scale
        tables.append(cast(Floor()(sources + 0.5 * corners), INT64)[None])
    return Resample(axes=(1, 2))(x, *tables)


def _check_block(block: int) -> None:
    if block < 1:
        raise Error(f"the block size must be positive, not {block}")


def _check_blocks(x: Value, blocks: Sequence[int], pairs: Pairs) -> None:
    if len(blocks) >= x.rank or min(blocks, default=0) < 1:
        raise Error(f"{x.type} cannot be cut into blocks of {list(blocks)}")
    if len(pairs) != len(blocks):
        raise Error(f"blocks of {list(blocks)} need {len(blocks)} pairs of amounts, not {len(pairs)}")
