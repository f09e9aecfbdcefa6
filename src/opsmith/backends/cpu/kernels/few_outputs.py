"""Convolution to a few channels, as in a network's last layer. Vectors run along the inputs, and are summed last."""

import functools
import operator

from opsmith import lang
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32
from opsmith.lang import Buffer, Index
from opsmith.ops.conv import Conv

_TILES_PER_TASK = 16
_SUMMING_STEPS = 8  # to add up the lanes of a vector


def _applies(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> bool:
    lanes, outputs, inputs = lang.target().lanes, dims.typical(weight.shape[0]), dims.typical(weight.shape[-1])
    taps = dims.typical(dims.product(weight.shape[1:-1]))
    # For each pixel, the product tile takes a step for every tap of every input.
    is_cheaper = outputs * (taps * -(-inputs // lanes) + _SUMMING_STEPS) <= taps * inputs
    return x.dtype == FLOAT32 and op.groups == 1 and outputs <= min(lanes // 2, 4) and inputs >= 8 and is_cheaper


@tuned("cpu", Conv, applies=_applies, rows=lambda *_: (0, 1), takes_epilogue=True)
def few_outputs(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    outputs, inputs = dims.typical(weight.shape[0]), dims.typical(weight.shape[-1])
    axes, lanes = op.window_axes(x.shape, weight.shape[1:-1]), min(lang.target().lanes, inputs)
    *line_shape, length, _ = y.shape
    height = 4 if outputs <= 2 else 2

    def row(line: list[Index], position: Index, taps: tuple[Index, ...]) -> Buffer:
        cells = [axis.source(at, tap) for axis, at, tap in zip(axes, (*line[1:], position), taps, strict=True)]
        tests = [cell.within(a.size) for a, cell in zip(axes, cells, strict=True) if (a.before, a.after) != (0, 0)]
        return x.at(line[0], *cells, valid=functools.reduce(operator.and_, tests) if tests else None)

    for *line, piece in lang.grid(*line_shape, dims.ceil_divide(length, height * _TILES_PER_TASK)):
        for tile in lang.spans(length, height, (piece, height * _TILES_PER_TASK)):
            positions = [lang.index(tile.start) + number for number in range(tile.lanes)]
            sums = [[lang.var(lang.constant(0.0, lanes=lanes)) for _ in range(outputs)] for _ in positions]
            for taps in lang.nested(*(axis.taps for axis in axes)):
                rows = [row(line, position, taps).sliced(0, 0, inputs) for position in positions]
                for span in lang.spans(inputs, lanes):
                    factors = [weight[output, *taps, span].take(range(lanes)) for output in range(outputs)]
                    for cells, totals in zip(rows, sums, strict=True):
                        for factor, total in zip(factors, totals, strict=True):
                            total.value = lang.fma(cells[span].take(range(lanes)), factor, total.value)
            results = [[total.value.fold(operator.add) for total in totals] for totals in sums]
            for output, column in enumerate(zip(*results, strict=True)):
                y[*line, tile, output] = lang.pack(column) + bias[output] if bias else lang.pack(column)
