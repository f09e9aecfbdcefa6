"""A plain convolution, for the element types that the register tile does not take."""

import numpy as np

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.types import FLOAT32, Array, working_type
from opsmith.ops.conv import Conv


@tuned("cpu", Conv, applies=lambda op, x, *_: x.dtype != FLOAT32, takes_epilogue=True)
def plain_conv(op: Conv, y: lang.Buffer, x: lang.Buffer, weight: lang.Buffer, bias: lang.Buffer | None = None) -> None:
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    outputs, inputs = dims.typical(weight.shape[0]) // op.groups, weight.shape[-1]
    turned = weight.permuted((*range(1, weight.rank), 0))
    if weight.is_constant:  # then the outputs can lie side by side
        turned = lang.packed(weight, tuple(map(dims.typical, turned.shape)), _turn)
    for batch, *position in lang.grid(*y.shape[:-1]):
        paths = list(zip(axes, position, strict=True))
        for group in lang.loop(op.groups):
            for span in lang.spans(outputs, 2 * lang.target().lanes):
                channels = lang.Span(group * outputs + span.start, span.lanes)
                total = lang.var(lang.constant(0, working_type(y.dtype), span.lanes))
                for *taps, channel in lang.nested(*(axis.taps_within(at, 0, axis.size) for axis, at in paths), inputs):
                    cell = (axis.source(at, tap) for (axis, at), tap in zip(paths, taps, strict=True))
                    total.value += x[batch, *cell, group * inputs + channel] * turned[*taps, channel, channels]
                y[batch, *position, channels] = total.value if bias is None else total.value + bias[channels]


def _turn(weight: Array, result: Array) -> None:
    result[...] = np.moveaxis(weight, 0, -1)
