"""Integer depthwise convolution. Vectors run along the output channels, and neighbouring outputs share their loads.

Sums of a few hundred products of bytes are exact in float32, where a multiply-add is one instruction.
Some processors have a better one, which multiplies 16-bit integers into 32-bit sums.
"""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT16
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, INT32, Array
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.indices import Position
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.sliding import Accumulate, slide

_MOST_FLOAT_TAPS = 2**24 // 255**2


def _applies(op: IntegerConv, x: Value, weight: Value, *_: Value) -> bool:
    multiplier = dims.typical(weight.shape[0]) // op.groups
    fills_vectors = multiplier == 1 or lang.target().lanes % (2 * multiplier) == 0
    return weight.shape[-1] == 1 and op.groups > 1 and fills_vectors


@tuned("cpu", IntegerConv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def integer_depthwise(
    op: IntegerConv,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    axes, lanes = op.window_axes(x.shape, weight.shape[1:-1]), lang.target().lanes
    count, window = dims.typical(weight.shape[0]), tuple(axis.taps for axis in axes)
    multiplier, zeros = count // op.groups, weight_zero.broadcast((count,))
    are_bytes = x.dtype.itemsize == weight.dtype.itemsize == 1
    working = FLOAT32 if are_bytes and np.prod(window) <= _MOST_FLOAT_TAPS else y.dtype
    if widens := are_bytes and y.dtype == INT32 and lang.target().widening_multiply:
        working, lanes = INT16, 2 * lanes

    def fill(original: Array, zero: Array, vectors: Array) -> None:
        centred = np.zeros((len(vectors) * lanes, *window), INT32)
        centred[:count] = original[..., 0].astype(INT32) - zero.reshape(-1, *[1] * len(window))
        vectors[...] = np.moveaxis(centred.reshape(-1, lanes, *window), 1, -1)

    is_packed = weight.is_constant and weight_zero.is_constant
    packed = is_packed and lang.packed((weight, weight_zero), (-(-count // lanes), *window, lanes), fill, working)

    origin: Traced

    def centred(values: Traced, zero: Traced) -> Traced:
        whole = INT16 if widens else INT32
        return (values.astype(whole) - zero.astype(whole)).astype(working)

    def start(channels: Span) -> Traced:
        nonlocal origin
        origin = x_zero[()]  # here, it is outside the loop over the taps
        return lang.constant(0, INT32 if widens else working, channels.lanes)

    def tap(taps: Sequence[Position], channels: Span) -> Accumulate:
        if packed:
            factor = packed[channels.start // lanes, *taps, Span(channels.start % lanes, channels.lanes)]
        else:
            factor = centred(weight[channels, *taps, 0], zeros[channels])

        # Widening and subtracting are one instruction, if the zero point is widened in the same place.
        zero = x_zero[()].spread(channels.lanes // multiplier) if widens else origin

        def accumulate(total: Traced, cell: Traced) -> Traced:
            own = centred(cell, zero).take([lane // multiplier for lane in range(total.lanes)])
            if widens:
                return lang.dot(factor, own, total)
            return lang.fma(own, factor, total) if working == FLOAT32 else total + own * factor

        return accumulate

    def sources(channels: Span) -> Span:
        return Span(lang.index(channels.start) // multiplier, channels.lanes // multiplier)

    def finish(total: Traced, _: object, channels: Span) -> Traced:
        return total.astype(y.dtype) + bias[channels] if bias else total.astype(y.dtype)

    slide(y, x, axes, start, tap, finish, sources if multiplier > 1 else None, lanes)
