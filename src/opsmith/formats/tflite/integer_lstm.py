"""An LSTM with int8 inputs and weights and an int16 cell, in LiteRT's own steps.

The sums that enter a gate have 12 bits after the point, and a gate has 15.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats.building import cast
from opsmith.formats.tflite import fixed_point, steps
from opsmith.formats.tflite.lstm import CANDIDATE, FORGET, INPUT, OUTPUT, Layer, gates, joined, scanned
from opsmith.formats.tflite.nodes import Source
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import RightShift
from opsmith.ops.concat import Concat
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized import reinterpreted

_INT16 = np.dtype(np.int16)
_GATE_SCALE = FLOAT32.type(2**-12)
_ONE = 2**15 - 1


def in_integers(node: Source, layer: Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    """As `scanned`, over (time, batch, features)."""
    node.attribute("asymmetric_inputs")
    node.attribute("activation")  # LiteRT takes it to be tanh
    if (x.dtype, hidden.dtype, cell.dtype) != (np.int8, np.int8, _INT16) or len(node.intermediates) != 5:
        raise UnsupportedError("integers other than int8 with an int16 cell and 5 intermediate tensors")
    if layer.norms:
        raise UnsupportedError("layer normalisation in integers")
    gated = node.intermediates[4].label
    if gated is None:
        raise Error("its last intermediate tensor must be quantized")
    cell_scale, state = steps.scale(cell), steps.quantization(hidden)
    cell_bits = round(math.log2(cell_scale))
    if abs(math.log2(cell_scale) - cell_bits) > 1e-3 or not -15 <= cell_bits <= -9:
        raise Error(f"the cell's scale must be a power of two from 2^-15 to 2^-9, but is {cell_scale}")
    state_weights = joined(layer.state_weights)

    def step(now: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        totals = gates(_saturated(cast(now, INT32) + _weighted(reinterpreted(hidden, state), state_weights)))

        def gate(number: int, seen: Value) -> Value:
            total = totals[number]
            if number in layer.peepholes:
                weight = layer.peepholes[number]
                factor = FLOAT32.type(2.0**cell_bits * steps.scale(weight) / _GATE_SCALE)
                seen = cast(seen, INT32) * cast(steps.stored(weight), INT32)
                total = _saturated(cast(total, INT32) + steps.rescaled(seen, factor))
            return cast(Lookup()(total, fixed_point.tanh(3) if number == CANDIDATE else fixed_point.sigmoid()), INT32)

        kept = gate(FORGET, cell)
        admitted = _ONE - kept if layer.is_coupled else gate(INPUT, cell)
        cell = _halved(kept * cast(cell, INT32), 15) + _halved(admitted * gate(CANDIDATE, cell), 30 + cell_bits)
        cell = _clipped(_saturated(cell), layer.cell_clip, cell_scale)
        y = gate(OUTPUT, cell) * cast(Lookup()(cell, fixed_point.tanh(15 + cell_bits)), INT32)
        factor = FLOAT32.type(2.0**-30 / gated.scale)
        if layer.projection is None:
            return steps.rescaled(y, factor, np.int8, gated.zero_point), cell
        # LiteRT negates this zero point, both here and in the product.
        inner = Quantization(gated.scale, -gated.zero_point)
        y = reinterpreted(steps.rescaled(y, factor, np.int8, inner.zero_point), inner)
        bias = [] if layer.projection_bias is None else [layer.projection_bias]
        factor = steps.scale(layer.projection) * FLOAT32.type(gated.scale) / FLOAT32.type(state.scale)
        y = steps.rescaled(steps.sums(y, joined([layer.projection]), *bias), factor, np.int8, state.zero_point)
        return _clipped(y, layer.projection_clip, FLOAT32.type(state.scale)), cell

    projected = _weighted(x, joined(layer.input_weights), Concat(axis=0)(*layer.biases), dtype=_INT16)
    return scanned(step, projected, steps.stored(hidden), steps.stored(cell))


def _weighted(x: Value, weights: Value, *bias: Value, dtype: Any = INT32) -> Value:
    factors = np.array(steps.quantization(weights).scales, FLOAT32) * steps.scale(x) / _GATE_SCALE
    return steps.rescaled(steps.sums(x, steps.stored(weights), *bias), factors, dtype)


def _halved(x: Value, times: int) -> Value:
    """Ties go away from zero."""
    return RightShift()(x + RightShift()(x, 31) + (1 << times >> 1), times)


def _saturated(x: Value) -> Value:
    return cast(Minimum()(Maximum()(x, -_ONE - 1), _ONE), _INT16)


def _clipped(x: Value, bound: float, scale: np.float32) -> Value:
    most = int(min(FLOAT32.type(bound) / scale, np.iinfo(x.dtype).max) if bound > 0 else 0)
    return Minimum()(Maximum()(x, -most), most) if most else x
