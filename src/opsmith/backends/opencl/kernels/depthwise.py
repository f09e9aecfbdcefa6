"""Depthwise convolution. Vectors run along the channels, and neighbouring outputs share their loads."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.backends.opencl.kernels.operands import centred, takes_floats
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import Array, is_float, working_type
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.indices import Position
from opsmith.ops.conv import Conv, Convolution
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.sliding import Accumulate, slide


def _is_depthwise(op: Convolution, x: Value, weight: Value, *_: Value) -> bool:
    multiplier = dims.typical(weight.shape[0]) // op.groups
    return op.groups > 1 and weight.shape[-1] == 1 and lang.target().lanes % multiplier == 0


def _applies(op: Conv, *inputs: Value) -> bool:
    return takes_floats(op, *inputs) and _is_depthwise(op, *inputs)


@tuned("opencl", Conv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True, takes_halves=True)
def depthwise(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    _convolve(op, y, x, weight, None, None, bias)


@tuned("opencl", IntegerConv, applies=_is_depthwise, rows=lambda *_: (0,), takes_epilogue=True)
def integer_depthwise(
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
    axes, dtype = op.window_axes(x.shape, weight.shape[1:-1]), working_type(y.dtype)
    count = dims.typical(weight.shape[0])
    multiplier = count // op.groups

    def fill(original: Array, turned: Array) -> None:
        turned[...] = np.moveaxis(original, 0, -1)

    if weight.is_constant:
        turned = lang.packed(weight, (*(axis.taps for axis in axes), 1, count), fill)
    else:
        turned = weight.permuted((*range(1, weight.rank), 0))

    def tap(taps: Sequence[Position], channels: Span) -> Accumulate:
        factor = centred(turned[*taps, 0, channels], None if weight_zero is None else weight_zero[channels], dtype)
        zero = None if x_zero is None else x_zero[()]

        def accumulate(total: Traced, cell: Traced) -> Traced:
            own = centred(cell, zero, dtype).take([lane // multiplier for lane in range(total.lanes)])
            return lang.fma(own, factor, total) if is_float(dtype) else own * factor + total

        return accumulate

    def start(channels: Span) -> Traced:
        return bias[channels].astype(dtype) if bias else lang.constant(0, dtype, channels.lanes)

    def sources(channels: Span) -> Span:
        return Span(lang.index(channels.start) // multiplier, channels.lanes // multiplier)

    slide(y, x, axes, start, tap, sources=None if multiplier == 1 else sources)
