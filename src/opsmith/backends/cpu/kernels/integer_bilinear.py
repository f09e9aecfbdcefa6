"""Enlarging a quantized image. It does the portable kernel's arithmetic in the same order, but nothing twice."""

import numpy as np

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, INT32, INT64
from opsmith.lang import Buffer
from opsmith.ops.quantized.windows import IntegerBilinear


def _applies(op: IntegerBilinear, x: Value) -> bool:
    is_wider = dims.typical(op.size[1]) > dims.typical(x.shape[2])
    return is_wider and x.dtype.itemsize == 1 and not lang.target().microcontroller


@tuned("cpu", IntegerBilinear, applies=_applies, takes_epilogue=True)
def integer_bilinear(op: IntegerBilinear, y: Buffer, x: Buffer) -> None:
    *_, width, channels = y.shape
    working = FLOAT32 if x.dtype == np.uint8 else INT32
    sources, sides = (lang.scratch((width, 2), dtype) for dtype in (INT64, working))
    for (column,) in lang.grid(width):
        for number, (source, side) in enumerate(op.traced_taps(y, x, 2, column)):
            sources[column, number], sides[column, number] = source.value(), side
    for image, row in lang.grid(*y.shape[:2]):
        weighed = lang.scratch((x.shape[2], 2, channels), working, private=True)
        for number, (source, up) in enumerate(op.traced_taps(y, x, 1, row)):
            for column in lang.loop(x.shape[2]):
                for span in lang.spans(channels):
                    weighed[column, number, span] = x[image, source, column, span].astype(working) * up
        for column in lang.loop(width):
            taps = [(weighed.at(lang.index(sources[column, n])), sides[column, n]) for n in range(2)]
            for span in lang.spans(channels):
                terms = [cells[number, span] * side for cells, side in taps for number in range(2)]
                y[image, row, column, span] = op.rounded_sum(terms, x.dtype)
