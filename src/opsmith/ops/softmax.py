"""Softmax and its logarithm."""

import math
import operator
from collections.abc import Sequence
from typing import Self

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, widened


class Softmax(Operator):
    """exp(x), scaled to sum to 1 along one axis."""

    axis: int = -1

    examples = [Example(("m", "n")), Example((2, "m", "n"), axis=1)]
    fixed_range = (0.0, 1.0)

    def infer(self, x: TensorType) -> TensorType:
        x.axis(self.axis)
        return x

    def reference(self, x: Array) -> Array:
        powers = np.exp(self.shifted(x))
        return powers / powers.sum(self.axis, keepdims=True)

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        for row in lang.rows(x, [self.axis], together=True):
            peak = row.fold(lang.maximum, lang.constant(-math.inf), x.__getitem__)

            def stored_power(place: lang.Place, peak: lang.Traced = peak) -> lang.Traced:
                y[place] = power = lang.exp(x[place] - peak)
                return power

            scale = 1 / row.fold(operator.add, lang.constant(0.0), stored_power)
            for place in row.share():
                y[place] = y[place] * scale

    def shifted(self, x: Array) -> Array:
        return widened(x) - widened(x).max(self.axis, keepdims=True, initial=-math.inf)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axis=order[self.axis])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 5 * inputs[0].size


class LogSoftmax(Softmax):
    """The logarithm of softmax, computed without leaving the logarithms."""

    takes_epilogue = True
    quantizes = "float"
    fixed_range = (-255 / 16, 1 / 16)  # steps of 1/16 down from zero, as in TFLite

    def reference(self, x: Array) -> Array:
        shifted = self.shifted(x)
        peaks = np.sum(shifted == 0, self.axis, keepdims=True)
        rest = np.where(shifted == 0, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        return shifted - np.log1p(rest + (peaks - 1))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        for row in lang.rows(x, [self.axis], together=True):
            peak = row.fold(lang.maximum, lang.constant(-math.inf), x.__getitem__)

            def is_peak(place: lang.Place, peak: lang.Traced = peak) -> lang.Traced:
                return (x[place] == peak).astype(peak.dtype)

            def lesser_power(place: lang.Place, peak: lang.Traced = peak) -> lang.Traced:
                shifted = x[place] - peak
                return lang.where(shifted == 0, 0, lang.exp(shifted))

            # A peak's 1 stays out of the sum, where it would swallow the small terms.
            peaks, rest = (row.fold(operator.add, lang.constant(0.0), term) for term in (is_peak, lesser_power))
            for place in row.share():
                y[place] = x[place] - peak - lang.log1p(rest + (peaks - 1))
