"""Depthwise convolution: vectors run along the channels, and neighbouring outputs share their loads."""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, Array
from opsmith.lang import Buffer, Span
from opsmith.lang.indices import Position
from opsmith.ops.conv import Conv
from opsmith.ops.windows import Accumulate, slide


def _applies(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> bool:
    return x.dtype == FLOAT32 and op.groups == weight.shape[0] > 1 and weight.shape[-1] == 1  # type: ignore[operator]


@tuned("cpu", Conv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def depthwise(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    axes, lanes = op.window_axes(x.shape, weight.shape[1:-1]), lang.target().lanes

    def fill(original: Array, vectors: Array) -> None:
        for number, vector in enumerate(vectors):
            channels = np.moveaxis(original[number * lanes : (number + 1) * lanes, ..., 0], 0, -1)
            vector[..., : channels.shape[-1]] = channels

    shape = (dims.typical(dims.ceil_divide(op.groups, lanes)), *(axis.taps for axis in axes), lanes)
    packed = lang.packed(weight, shape, fill) if weight.is_constant else None

    def tap(taps: Sequence[Position], channels: Span) -> Accumulate:
        factor = (
            packed[channels.start // lanes, *taps, Span(0, channels.lanes)] if packed else weight[channels, *taps, 0]
        )
        return lambda total, cell: lang.fma(cell, factor, total)

    slide(y, x, axes, lambda channels: bias[channels] if bias else lang.constant(0.0, lanes=channels.lanes), tap)
