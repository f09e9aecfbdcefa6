"""Convolution in groups that are narrower than a vector, depthwise above all.

Vectors run along the output channels, and neighbouring outputs share their loads.
"""

from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, Array
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.indices import Position
from opsmith.ops.conv import Conv
from opsmith.ops.sliding import Accumulate, slide

_MOST_INPUTS = 4  # in a group; each takes a shuffle and a register for every tap


def _applies(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> bool:
    outputs, inputs = dims.typical(weight.shape[0]) // op.groups, dims.typical(weight.shape[-1])
    small = op.groups > 1 and lang.target().lanes % (2 * outputs) == 0 and inputs <= min(2 * outputs, _MOST_INPUTS)
    return x.dtype == FLOAT32 and (outputs == inputs == 1 or small)


@tuned("cpu", Conv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def depthwise(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    axes, lanes = op.window_axes(x.shape, weight.shape[1:-1]), lang.target().lanes
    count, inputs = dims.typical(weight.shape[0]), dims.typical(weight.shape[-1])
    outputs = count // op.groups

    def fill(original: Array, vectors: Array) -> None:
        for number, vector in enumerate(vectors):
            channels = np.moveaxis(original[number * lanes : (number + 1) * lanes], 0, -1)
            vector[..., : channels.shape[-1]] = channels

    shape = (-(-count // lanes), *(axis.taps for axis in axes), inputs, lanes)
    packed = lang.packed(weight, shape, fill) if weight.is_constant else None

    def sources(channels: Span) -> Span:
        return Span(lang.index(channels.start) // outputs * inputs, channels.lanes // outputs * inputs)

    def tap(taps: Sequence[Position], channels: Span) -> Accumulate:
        factors = [
            packed[channels.start // lanes, *taps, n, Span(channels.start % lanes, channels.lanes)]
            if packed
            else weight[channels, *taps, n]
            for n in range(inputs)
        ]

        def accumulate(total: Traced, cell: Traced) -> Traced:
            for number, factor in enumerate(factors):
                own = cell.take([lane // outputs * inputs + number for lane in range(total.lanes)])
                total = lang.fma(own, factor, total)
            return total

        return accumulate

    def start(channels: Span) -> Traced:
        return bias[channels] if bias else lang.constant(0.0, lanes=channels.lanes)

    slide(y, x, axes, start, tap, sources=None if outputs == inputs == 1 else sources)
