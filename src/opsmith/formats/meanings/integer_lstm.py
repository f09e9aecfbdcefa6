"""An LSTM with int8 inputs and weights and an int16 cell, in the very steps of LiteRT or of TFLite Micro.

The sums that enter a gate have 12 bits after the point, and a gate has 15.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings import fixed_point, steps
from opsmith.formats.meanings.building import cast
from opsmith.formats.meanings.lstm import CANDIDATE, FORGET, INPUT, OUTPUT, Layer, gates, joined, scanned
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32, INT64
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import RightShift
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Where
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized import fixed, reinterpreted
from opsmith.ops.quantized.tables import squashed_int16
from opsmith.ops.reduce import Sum

Intermediate = Callable[[int], Quantization]  # of what enters each gate's norm, and then of what is projected

_INT16 = np.dtype(np.int16)
_GATE_BITS = -12
_ONE = 2**15 - 1


def in_integers(
    layer: Layer, intermediate: Intermediate, x: Value, hidden: Value, cell: Value, *, is_micro: bool = False
) -> Sequence[Value]:
    """As `scanned`, over (time, batch, features)."""
    unit = _Cell(layer, intermediate, steps.quantization(hidden), steps.scale(cell), is_micro)
    bias = [] if layer.norms else [Concat(axis=0)(*layer.biases)]
    projected = unit.weighted(x, joined(layer.input_weights), *bias, dtype=_INT16)
    return scanned(unit.step, projected, steps.stored(hidden), steps.stored(cell))


class _Cell:
    def __init__(
        self, layer: Layer, intermediate: Intermediate, state: Quantization, scale: np.float32, is_micro: bool
    ) -> None:
        self.layer, self.state, self.scale, self.bits = layer, state, scale, round(math.log2(scale))
        if abs(math.log2(scale) - self.bits) > 1e-3 or not -15 <= self.bits <= -9:
            raise Error(f"the cell's scale must be a power of two from 2^-15 to 2^-9, but is {scale}")
        self.is_micro, self.state_weights = is_micro, joined(layer.state_weights)
        self.gated = state if is_micro and layer.projection is None else intermediate(4)
        scales = (
            intermediate(max(gate, layer.is_coupled)).scale if layer.norms else 2**_GATE_BITS for gate in range(4)
        )
        self.sum_scales = np.fromiter(scales, FLOAT32)
        self.table = functools.cache(self._table)  # the gates share theirs, which are large

    def weighted(self, x: Value, weights: Value, *bias: Value, dtype: Any) -> Value:
        scales = np.array(steps.quantization(weights).scales, FLOAT32)
        factors = scales * steps.scale(x) / np.repeat(self.sum_scales, len(scales) // 4)
        return steps.rescaled(steps.sums(x, steps.stored(weights), *bias), factors, dtype)

    def step(self, now: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        past = self.weighted(reinterpreted(hidden, self.state), self.state_weights, dtype=self._partial)
        totals = gates(saturated(cast(now, INT32) + cast(past, INT32)))
        kept = self._gate(FORGET, totals, cell)
        admitted = _ONE - kept if self.layer.is_coupled else self._gate(INPUT, totals, cell)
        new = self._halved(admitted * self._gate(CANDIDATE, totals, cell), 30 + self.bits)
        cell = _clipped(saturated(self._halved(kept * cast(cell, INT32), 15) + new), self.layer.cell_clip, self.scale)
        return self._hidden(self._gate(OUTPUT, totals, cell) * self._squashed(cell, self.bits, is_tanh=True)), cell

    @property
    def _partial(self) -> np.dtype[Any]:
        """What holds a term before it is added."""
        return _INT16 if self.is_micro else INT32

    def _gate(self, number: int, totals: Sequence[Value], cell: Value) -> Value:
        total, layer = totals[number], self.layer
        if number in layer.peepholes:
            weight = layer.peepholes[number]
            factor = FLOAT32.type(2.0**self.bits * float(steps.scale(weight)) / float(self.sum_scales[number]))
            seen = steps.rescaled(cast(cell, INT32) * cast(steps.stored(weight), INT32), factor)
            total = saturated(cast(total, INT32) + seen)
        if layer.norms:
            total = _normalised(total, layer.norms[number], layer.biases[number])
        return self._squashed(total, _GATE_BITS, is_tanh=number == CANDIDATE)

    def _squashed(self, x: Value, bits: int, *, is_tanh: bool) -> Value:
        return cast(Lookup()(x, self.table(bits, is_tanh)), INT32)

    def _table(self, bits: int, is_tanh: bool) -> Value:
        if self.is_micro:
            return constant(squashed_int16(np.arange(-_ONE - 1, _ONE + 1), 2.0**bits, is_tanh=is_tanh).astype(_INT16))
        return constant(fixed_point.tanh(15 + bits) if is_tanh else fixed_point.sigmoid())

    def _halved(self, x: Value, times: int) -> Value:
        if self.is_micro:
            return cast(steps.rescaled(x, 2.0**-times, _INT16), INT32)
        return halved(x, times)

    def _hidden(self, y: Value) -> Value:
        layer, gated, state = self.layer, self.gated, self.state
        factor = 2.0**-30 / gated.scale if self.is_micro else FLOAT32.type(2.0**-30 / gated.scale)
        if layer.projection is None:
            return steps.rescaled(y, factor, np.int8, gated.zero_point)
        # LiteRT negates this zero point, which may then be 128.
        y = steps.rescaled(y, factor, np.int8, -gated.zero_point)
        weights = steps.stored(layer.projection).T
        bias = Sum(axes=(0,))(cast(weights, INT32)) * gated.zero_point
        bias = bias if layer.projection_bias is None else bias + layer.projection_bias
        factor = steps.scale(layer.projection) * FLOAT32.type(gated.scale) / FLOAT32.type(state.scale)
        y = steps.rescaled(steps.sums(y, weights, bias), factor, np.int8, state.zero_point)
        return _clipped(y, layer.projection_clip, FLOAT32.type(state.scale))


def _normalised(x: Value, weight: Value, bias: Value) -> Value:
    """Layer normalisation, with 10 more bits after the point on the way."""
    x, count, scale = cast(x, INT64), dims.typical(x.shape[-1]), steps.scale(weight)
    total = Sum(axes=(-1,), keepdims=True)
    mean = total(x) * 1024 / count
    variance = (total(x * x) * (2**20 // count) - mean * mean) / 2**20
    variance = Where()(variance < 1, int(np.clip(10000 * scale, 1, 2**30)), variance)
    y = cast(_over_root(x * 1024 - mean, variance), INT32) * cast(steps.stored(weight), INT32) + bias
    y = cast(y, INT64)
    return steps.rescaled(cast((y + Where()(y > 0, 512, -512)) / 1024, INT32), float(scale) * 2**-_GATE_BITS, _INT16)


@fixed.exact
def _over_root(xp: Any, x: Any, square: Any) -> Any:
    return fixed.scaled(xp, x, *fixed.inverse_root(xp, square))


def halved(x: Value, times: int) -> Value:
    """Of int32. Ties go away from zero."""
    return RightShift()(x + RightShift()(x, 31) + (1 << times >> 1), times)


def saturated(x: Value) -> Value:
    return cast(Minimum()(Maximum()(x, -_ONE - 1), _ONE), _INT16)


def _clipped(x: Value, bound: float, scale: np.float32) -> Value:
    with np.errstate(over="ignore"):
        most = int(min(float(FLOAT32.type(bound) / scale), np.iinfo(x.dtype).max)) if bound > 0 else 0
    return Minimum()(Maximum()(x, -most), most) if most else x
