"""Winograd for a window of 2 to 7 taps along one axis, dilated or not, as models of sound and text have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from opsmith import lang
from opsmith.backends.cpu.kernels.schemes import EIGHT_POINTS, FOUR_POINTS, SIX_POINTS, Scheme
from opsmith.backends.cpu.kernels.winograd import estimated_cycles, is_candidate, run_tiles
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.graph import Value
from opsmith.lang import Buffer, Index
from opsmith.ops.conv import Conv
from opsmith.ops.windows import Axis

_WORTHWHILE = 0.85  # of the direct form's time; that form is the more accurate


def _long_axis(axes: Sequence[Axis]) -> int | None:
    busy = [number for number, axis in enumerate(axes) if (axis.taps, axis.before, axis.after) != (1, 0, 0)]
    return busy[0] if len(busy) == 1 and axes[busy[0]].taps > 1 else None


def _schemes(axis: Axis) -> list[Scheme]:
    """Beyond five outputs, the rounding error grows faster than the speed."""
    schemes = (Scheme(pairs, axis.taps) for pairs in (FOUR_POINTS, SIX_POINTS, EIGHT_POINTS))
    return [scheme for scheme in schemes if 2 <= scheme.size <= 5]


def _cycles(
    x: Value | Buffer, weight: Value | Buffer, axes: Sequence[Axis], along: int, scheme: Scheme | None
) -> float:
    """None stands for direct convolution."""
    counts, axis = [dims.typical(axis.count()) for axis in axes], axes[along]
    if scheme is None:
        return _WORTHWHILE * estimated_cycles(x, weight, math.prod(counts), axis.taps, transformed=False)
    lines = math.prod(counts) // max(counts[along], 1)
    runs = -(-counts[along] // (scheme.size * axis.dilation)) * axis.dilation
    return estimated_cycles(x, weight, lines * runs, scheme.side, transformed=True)


def _applies(op: Conv, x: Value, weight: Value, bias: Value | None = None) -> bool:
    if not is_candidate(op, x, weight):
        return False
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    if (along := _long_axis(axes)) is None:
        return False
    return min([None, *_schemes(axes[along])], key=partial(_cycles, x, weight, axes, along)) is not None


@tuned("cpu", Conv, applies=_applies, rows=lambda *_: (0,), takes_epilogue=True)
def winograd_line(op: Conv, y: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None = None) -> None:
    axes = op.window_axes(x.shape, weight.shape[1:-1])
    along = _long_axis(axes)
    assert along is not None
    # Not compared with the direct form again: a size that was free when that was done may be known here.
    scheme = min(_schemes(axes[along]), key=partial(_cycles, x, weight, axes, along))
    order = [*(number for number in range(x.rank - 1) if number != along + 1), along + 1, x.rank - 1]
    run_tiles(_Runs(scheme, axes[along], x.permuted(order), y.permuted(order), bias), scheme.weights(), weight)


@dataclass(frozen=True)
class _Runs:
    """The window moves along the last axis but one. The cells of a run are a dilation apart, so runs interleave."""

    scheme: Scheme
    axis: Axis
    x: Buffer
    y: Buffer
    bias: Buffer | None

    @property
    def shape(self) -> Shape:
        *lines, length, _ = self.y.shape
        return *lines, dims.ceil_divide(length, self.scheme.size * self.axis.dilation), self.axis.dilation

    def transform_input(self, tile: Index, points: Buffer) -> None:
        line, first = self._start(tile)
        cells = [self.axis.source(first, number) for number in range(self.scheme.side)]
        rows = [self.x.at(*line, cell, valid=cell.within(self.axis.size)) for cell in cells]
        for channels in lang.spans(self.x.shape[-1]):
            for number, value in enumerate(self.scheme.inputs(*(row[channels] for row in rows))):
                points[number, channels] = value

    def transform_output(self, tile: Index, points: Buffer) -> None:
        line, first = self._start(tile)
        for channels in lang.spans(self.y.shape[-1]):
            for number, value in enumerate(
                self.scheme.outputs(*(points[n, channels] for n in range(self.scheme.side)))
            ):
                position = first + number * self.axis.dilation
                with lang.when(position < self.y.shape[-2]):
                    self.y[*line, position, channels] = value + self.bias[channels] if self.bias else value

    def _start(self, tile: Index) -> tuple[list[Index], Index]:
        *line, stretch, phase = lang.unravel(tile, self.shape)
        return line, stretch * self.scheme.size * self.axis.dilation + phase
