"""Integer depthwise convolution with constant weights, which are widened only as they are loaded."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.micro.byte_layers import has_centred_weights
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, Array
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.indices import Position
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.sliding import Accumulate, slide


def _applies(op: IntegerConv, x: Value, weight: Value, x_zero: Value, weight_zero: Value, *_: Value) -> bool:
    is_depthwise = weight.shape[-1] == 1 and weight.shape[0] == op.groups > 1
    return lang.target().microcontroller and is_depthwise and weight.is_constant and weight_zero.is_constant


def _is_centred(op: IntegerConv, x: Value, weight: Value, x_zero: Value, weight_zero: Value, *_: Value) -> bool:
    return _applies(op, x, weight, x_zero, weight_zero) and has_centred_weights(op, weight, weight_zero)


@tuned("cpu", IntegerConv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def offset_depthwise(op: IntegerConv, y: Buffer, *inputs: Buffer) -> None:
    _convolve(op, False, y, *inputs)


@tuned("cpu", IntegerConv, applies=_is_centred, rows=lambda *_: (0,), takes_epilogue=True)
def byte_depthwise(op: IntegerConv, y: Buffer, *inputs: Buffer) -> None:
    _convolve(op, True, y, *inputs)


def _convolve(
    op: IntegerConv,
    is_centred: bool,
    y: Buffer,
    x: Buffer,
    weight: Buffer,
    x_zero: Buffer,
    weight_zero: Buffer,
    bias: Buffer | None = None,
) -> None:
    count, *window, _ = map(dims.typical, weight.shape)
    lanes, zeros = lang.target().lanes, weight_zero.broadcast((count,))

    def fill(original: Array, zero: Array, vectors: Array) -> None:
        lines = np.zeros((len(vectors) * lanes, *window), INT32)
        lines[:count] = original[..., 0].astype(INT32) - (zero.reshape(-1, *[1] * len(window)) if is_centred else 0)
        vectors[...] = np.moveaxis(lines.reshape(-1, lanes, *window), 1, -1)

    shape = (-(-count // lanes), *window, lanes)
    packed = lang.packed((weight, weight_zero), shape, fill, np.int8 if is_centred else weight.dtype)

    def start(channels: Span) -> Traced:
        return bias[channels] if bias else lang.constant(0, y.dtype, channels.lanes)

    def tap(taps: Sequence[Position], channels: Span) -> Accumulate:
        origin, first = x_zero[()].astype(INT32), lang.index(channels.start)
        factor = packed[first // lanes, *taps, Span(first % lanes, channels.lanes)].astype(INT32)
        factor = factor if is_centred else factor - zeros[channels].astype(INT32)
        return lambda total, cell: total + (cell.astype(INT32) - origin).astype(y.dtype) * factor.astype(y.dtype)

    slide(y, x, op.window_axes(x.shape, window), start, tap)
