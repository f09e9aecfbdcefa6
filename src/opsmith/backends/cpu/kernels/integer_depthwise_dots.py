"""Integer depthwise convolution with the instruction that sums four products of bytes.

The cells of up to four lines are interleaved, so that one `dot` takes a whole column of a window, and neighbouring
outputs share that work. Inputs are read as unsigned, and their zero point is taken off at the start. A line in the
padding has its weights masked, and a column there holds the zero point.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT8
from opsmith.backends.cpu.kernels.integer_product import UINT8, lines_from
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, Array
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.dots import recut
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.sliding import line_tasks, offsets_read

_GROUP = 4  # bytes in a lane
_MOST_TAPS = 7  # along each axis


def _applies(terms: int, op: IntegerConv, x: Value, weight: Value, x_zero: Value, zero: Value, *_: Value) -> bool:
    """`terms` is how many int8 it takes to sum to a weight less its zero point."""
    is_plain = x.rank == 4 and weight.shape[0] == op.groups > 1 and weight.shape[-1] == 1 and 0 not in x.shape
    are_bytes = x.dtype.itemsize == weight.dtype.itemsize == 1 and ("uint8", "int8") in lang.target().dots
    if not (is_plain and are_bytes and op.dtype == "int32" and weight.data is not None and zero.data is not None):
        return False
    centred, (_, height, width, _) = lines_from(weight.data, zero.data), weight.data.shape
    fits = -128 * terms <= centred.min() and centred.max() <= 127 * terms
    has_cells = all(isinstance(size, int) for size in x.shape[1:3])  # the padding reads one, and discards it
    return fits and has_cells and 1 < height <= _MOST_TAPS and width <= _MOST_TAPS


@tuned("cpu", IntegerConv, applies=partial(_applies, 2), rows=lambda *_: (0,), takes_epilogue=True)
def depthwise_by_split_dots(op: IntegerConv, y: Buffer, *inputs: Buffer) -> None:
    _convolve(2, op, y, *inputs)


@tuned("cpu", IntegerConv, applies=partial(_applies, 1), rows=lambda *_: (0,), takes_epilogue=True)
def depthwise_by_dots(op: IntegerConv, y: Buffer, *inputs: Buffer) -> None:
    _convolve(1, op, y, *inputs)


def _convolve(
    terms: int,
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    (down, across), lanes = op.window_axes(x.shape, weight.shape[1:-1]), lang.target().lanes
    groups = [range(first, min(first + _GROUP, down.taps)) for first in range(0, down.taps, _GROUP)]
    packed = _packed(weight, weight_zero, terms, len(groups))

    def unsigned(cells: Traced) -> Traced:
        return cells if cells.dtype == UINT8 else cells.view(UINT8) ^ 0x80

    for (image, row), tiles, _ in line_tasks(y.shape, across):
        sources = [down.source(lang.index(row), tap) for tap in range(down.taps)]
        lines = [x.at(image, source.max(0).min(down.size - 1)) for source in sources]
        masks = [_mask([sources[tap].within(down.size) for tap in group]) for group in groups]
        padding = unsigned(x_zero[()]).spread(_GROUP * lanes)
        for first, count, offsets, guarded in tiles:
            assert offsets is not None
            origin = across.source(lang.index(first), 0)
            needed = offsets_read(across, count)
            for channels in lang.spans(y.shape[-1]):
                vector = packed.at(channels.start // lanes)
                factors = [
                    [
                        [recut(vector[g, tap, term, Span(0, lanes)] & mask, INT8) for term in range(terms)]
                        for tap in range(across.taps)
                    ]
                    for g, mask in enumerate(masks)
                ]
                excess = lang.constant(0, INT32, lanes)
                for factor in (factor for group in factors for tap in group for factor in tap):
                    excess = lang.dot(padding, factor, excess)
                start = (bias[channels].take(range(lanes)) if bias else 0) - excess
                totals = [start] * count
                for group, own in zip(groups, factors, strict=True):
                    for offset in needed:
                        cells, column = padding, origin + offset
                        if offset in offsets:
                            at = column.max(0).min(across.size - 1) if guarded else column
                            cells = unsigned(_interleaved([lines[tap][at, channels] for tap in group], lanes))
                            cells = lang.where(column.within(across.size), cells, padding) if guarded else cells
                        for neighbour in range(count):
                            tap, between = divmod(offset - neighbour * across.stride, across.dilation)
                            for factor in own[tap] if not between and 0 <= tap < across.taps else ():
                                totals[neighbour] = lang.dot(cells, factor, totals[neighbour])
                store = y.storing(channels)
                for neighbour, total in enumerate(totals):
                    column = lang.index(first) + neighbour
                    with lang.when(column.within(y.shape[2]) if guarded and neighbour else True):
                        store((image, row, column), total.take(range(channels.lanes)))


def _packed(weight: Buffer, zero: Buffer, terms: int, groups: int) -> Buffer:
    """(vectors of channels, groups of lines, columns, terms, lanes), where a lane has a byte for each line."""
    lanes, (count, height, width, _) = lang.target().lanes, map(dims.typical, weight.shape)

    def fill(original: Array, zeros: Array, result: Array) -> None:
        centred = np.zeros((len(result) * lanes, groups * _GROUP, width), INT32)
        centred[:count, :height] = lines_from(original, zeros).reshape(count, height, width)
        parts = np.stack([(centred + term) // terms for term in range(terms)], -1)
        ordered = parts.reshape(-1, lanes, groups, _GROUP, width, terms).transpose(0, 2, 4, 5, 1, 3)
        result.view(INT8).reshape(ordered.shape)[...] = ordered

    return lang.packed((weight, zero), (-(-count // lanes), groups, width, terms, lanes), fill, INT32)


def _mask(are_inside: Sequence[Traced]) -> Traced:
    mask = lang.constant(0, np.uint32)
    for number, is_inside in enumerate(are_inside):
        mask |= lang.where(is_inside, lang.constant(0xFF << 8 * number, np.uint32), 0)
    return mask.view(INT32)


def _interleaved(lines: Sequence[Traced], lanes: int) -> Traced:
    """Each channel's bytes side by side. Words cross the register first, since bytes can move only within 16."""
    if len(lines) == 1:
        return recut(lines[0].take(range(lanes)).view(UINT8).astype(INT32), lines[0].dtype)
    padded = [line.take(range(lanes)) for line in (*lines, *[lines[-1]] * (_GROUP - len(lines)))]
    words = recut(lang.join(padded), INT32).take([n % _GROUP * (lanes // _GROUP) + n // _GROUP for n in range(lanes)])
    order = [n // 16 * 16 + n % _GROUP * _GROUP + n % 16 // _GROUP for n in range(_GROUP * lanes)]
    return recut(words, lines[0].dtype).take(order)
