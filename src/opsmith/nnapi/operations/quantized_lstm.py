"""The two LSTM steps in integers, with a cell of 16 bits."""

from opsmith.formats.meanings import fixed_point, integer_lstm, lstm, steps
from opsmith.formats.meanings.building import cast
from opsmith.formats.meanings.integer_lstm import halved, saturated
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import INT32, Array
from opsmith.nnapi.forms import S8, U8, declare
from opsmith.nnapi.nodes import Source, computes, quantization_of
from opsmith.nnapi.operations.recurrent import GATES, for_each_gate, layer_of, layer_slots, shaped
from opsmith.ops.bits import RightShift
from opsmith.ops.concat import Concat
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized import reinterpreted

_WIDE = "TENSOR_QUANT16_SYMM"
_ACTIVATION, _CELL = Quantization(2**-7, 128), Quantization(2**-11)  # fixed, in QUANTIZED_16BIT_LSTM

declare(
    "QUANTIZED_LSTM",
    [S8],
    f"x:T[2] {layer_slots('TENSOR_QUANT8_SYMM', _WIDE, 'TENSOR_INT32')} hidden:T[2] cell:{_WIDE}[2] "
    f"{for_each_gate('{}_norm:' + _WIDE + '[1]?')} cell_clip:real projection_clip:real "
    f"{for_each_gate('{}_scale:real')} hidden_zero_point hidden_scale:real "
    f"-> last_hidden:T[2] last_cell:{_WIDE}[2] y:T[2]",
)
declare(
    "QUANTIZED_16BIT_LSTM",
    [U8],
    f"x:T[2] {for_each_gate('input_to_{}:T[2]')} {for_each_gate('recurrent_to_{}:T[2]')} "
    f"{for_each_gate('{}_bias:TENSOR_INT32[1]')} cell:{_WIDE}[2] hidden:T[2] -> last_cell:{_WIDE}[2] y:T[2]",
)


@computes("QUANTIZED_LSTM")
def quantized_lstm(node: Source) -> Results:
    """As TFLite's integer LSTM, so the gates' intermediate scales count only where there is a layer norm."""
    layer, x, hidden, cell = layer_of(node, 1, first_norm=20), node.input(0), node.input(18), node.input(19)
    scales = [node.finite(f"{name}_scale") for name in (*GATES, "hidden")]
    if not -128 <= (zero_point := node.attribute("hidden_zero_point")) <= 127:
        raise Error(f"hidden_zero_point must fit 8 signed bits, but is {zero_point}")
    lstm.checked_states(layer, *map(steps.stored, (x, hidden, cell)))
    x = reinterpreted(steps.stored(x)[None], x.type.quantization)
    _, hidden, cell = integer_lstm.in_integers(
        layer, lambda position: Quantization(scales[position], zero_point * (position == len(GATES))), x, hidden, cell
    )
    return hidden, cell, hidden


@computes("QUANTIZED_16BIT_LSTM")
def quantized_16bit_lstm(node: Source) -> Results:
    """Its sums have 12 bits after the point, its gates 15, its cell 11 and its output 7."""
    (batch, features), units = node.input(0).shape, node.input(4).shape[0]
    x, cell, hidden = node.input(0), shaped(node, 13, batch, units), shaped(node, 14, batch, units)
    weights = [shaped(node, at, units, features if at < 5 else units) for at in range(1, 9)]
    found = [it.type.quantization for it in (x, hidden, cell)] + list(map(quantization_of, node.results))
    if found != [_ACTIVATION, _ACTIVATION, _CELL, _CELL, _ACTIVATION]:
        raise Error(f"its input and output must have {_ACTIVATION}, and its cell {_CELL}")
    if len({it.type.quantization for it in weights}) > 1:
        raise Error("all its weights must have the same scale and zero point")
    # Android joins the recurrent weights first, yet the input first. Its conformance cases expect just that.
    matrix = Concat(axis=1)(*(Concat(axis=0)(*map(steps.stored, half)) for half in (weights[4:], weights[:4]))).T
    sums = steps.sums(
        reinterpreted(Concat(axis=1)(steps.stored(x), steps.stored(hidden)), _ACTIVATION),
        reinterpreted(matrix, weights[0].type.quantization),
        Concat(axis=0)(*(shaped(node, at, units) for at in range(9, 13))),
    )
    sums = steps.rescaled(sums, float(steps.scale(x) * steps.scale(weights[0])) * 2**12, "int16")
    sigmoid, tanh = fixed_point.sigmoid(), fixed_point.tanh(3)
    admitted, kept, candidate, shown = map(_looked_up, lstm.gates(sums), (sigmoid, sigmoid, tanh, sigmoid))
    cell = saturated(halved(_times(admitted, candidate), 4) + _times(kept, steps.centred(cell)))
    y = _times(shown, _looked_up(saturated(cast(cell, INT32) * 2), tanh))
    return cell, steps.rescaled(halved(y, 8), 1.0, "uint8", _ACTIVATION.zero_point)


def _looked_up(x: Value, table: Array) -> Value:
    return cast(Lookup()(x, table), INT32)


def _times(a: Value, b: Value) -> Value:
    """By a number with 15 bits after the point. Ties go up."""
    return RightShift()(a * b + 2**14, 15)
