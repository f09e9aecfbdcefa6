"""Layers that keep their state in variable tensors."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.formats.meanings import steps
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.lstm import Layer, scanned
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.lstm import ACTIVATIONS, in_floats, in_integers, layer_of
from opsmith.formats.tflite.nodes import Source, computes
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import INT32
from opsmith.ops.concat import Concat
from opsmith.ops.quantized import real
from opsmith.ops.recurrent import Rnn
from opsmith.ops.reduce import Sum

Direction = Callable[[Value], Value]  # from (time, batch, features) to (time, batch, units)


@computes("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Source) -> Value:
    if node.attribute("is_basic", False):
        raise UnsupportedError("the basic kernel")
    return _one_way(node, _lstm(node, layer_of(node, 1, first_norm=20), 18))


@computes("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Source) -> Results:
    return _both_ways(node, _lstm(node, layer_of(node, 1), 35), _lstm(node, layer_of(node, 18), 37), auxiliary=39)


@computes("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Source) -> Value:
    return _one_way(node, _rnn(node, 1))


@computes("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Source) -> Results:
    return _both_ways(node, _rnn(node, 1), _rnn(node, 5), auxiliary=9)


@computes("SVDF")
def svdf(node: Source) -> Value:
    """Each filter remembers its last responses, and weighs them; a unit is the sum of `rank` filters."""
    x, features, weights, bias = node.ranked(0, 2), node.ranked(1, 2), node.ranked(2, 2), node.optional(3)
    (filters, length), rank, asymmetric = weights.shape, node.attribute("rank"), node.attribute("asymmetric_inputs")
    if rank < 1 or filters % rank:
        raise Error(f"{filters} filters cannot be split by rank {rank}")
    batch, state = _batch(node, 4, x.shape[0], filters * length), node.input(4)
    past, x = reshaped(steps.stored(state), (batch, filters, length))[..., 1:], reshaped(x, (batch, x.shape[1]))
    if is_integer := x.type.quantization is not None:
        factor = _scale(x) * _scale(features) / _scale(state)
        newest = steps.rescaled(steps.sums(x, steps.stored(features).T), factor, state.dtype, _offset(state))
    else:
        newest = hybrid.product(x, features.T, asymmetric=asymmetric)
    memory = Concat(axis=2)(past, newest[..., None])
    node.update(4, reshaped(memory, state.shape))
    if is_integer:
        terms = (cast(memory, INT32) - _offset(state)) * cast(steps.stored(weights), INT32)
    else:
        terms = memory * real(weights)
    y: Value = Sum(axes=(2,))(reshaped(terms, (batch, filters // rank, rank * length)))
    y = y if bias is None else y + bias
    if not is_integer:
        return node.activated(y)
    node.attribute("activation")  # LiteRT leaves that to the output's range
    if (output := node.result.label) is None:
        raise Error("its output must be quantized, like its input")
    factor = _scale(state) * _scale(weights) / output.scale
    return steps.rescaled(y, factor, node.dtype(), output.zero_point)


def _scale(x: Value) -> float:
    return steps.quantization(x).scale


def _offset(state: Value) -> int:
    return steps.quantization(state).zero_point if state.dtype == np.int8 else 0


def _one_way(node: Source, direction: Direction) -> Value:
    x = node.ranked(0, 2, 3)
    if node.attribute("time_major", True) or x.rank == 2:
        return direction(x) if x.rank == 3 else direction(x[None])[0]
    return direction(x.swapaxes(0, 1)).swapaxes(0, 1)


def _both_ways(node: Source, forward: Direction, backward: Direction, auxiliary: int) -> Sequence[Value]:
    if any(x is not None and x.type.size != 0 for x in node.inputs[auxiliary:]):
        raise UnsupportedError("an auxiliary input")
    results = _one_way(node, forward), _one_way(node, lambda x: backward(x[::-1])[::-1])
    return [Concat(axis=-1)(*results)] if node.attribute("merge_outputs") else results


def _lstm(node: Source, layer: Layer, first_state: int) -> Direction:
    def direction(x: Value) -> Value:
        units, width = layer.state_weights[0].shape
        places = {first_state: width, first_state + 1: units}
        states = [reshaped(node.input(at), (_batch(node, at, x.shape[1], size), size)) for at, size in places.items()]
        x = reshaped(x, (x.shape[0], states[0].shape[0], x.shape[2]))
        y, *lasts = (in_integers if x.type.quantization else in_floats)(node, layer, x, *states)
        for at, last in zip(places, lasts, strict=True):
            node.update(at, reshaped(last, node.input(at).shape))
        return y

    return direction


def _rnn(node: Source, first: int) -> Direction:
    weights, state_weights, bias = node.ranked(first, 2), node.ranked(first + 1, 2), node.ranked(first + 2, 1)
    asymmetric, name, units = node.attribute("asymmetric_inputs"), node.attribute("activation"), weights.shape[0]

    def step(now: Value, hidden: Value) -> Sequence[Value]:
        return [node.activated(now + hybrid.product(hidden, state_weights.T, asymmetric=asymmetric))]

    def direction(x: Value) -> Value:
        hidden = reshaped(node.input(first + 3), (_batch(node, first + 3, x.shape[1], units), units))
        x = reshaped(x, (x.shape[0], hidden.shape[0], x.shape[2]))
        projected = hybrid.product(x, weights.T, asymmetric=asymmetric) + bias
        if state_weights.type.quantization or name not in ACTIVATIONS:
            y, last = scanned(step, projected, hidden)
        else:
            y, last = Rnn(activation=ACTIVATIONS[name])(projected[:, :, None], state_weights.T[None], hidden[:, None])
        node.update(first + 3, reshaped(last, node.input(first + 3).shape))
        return reshaped(y, projected.shape)

    return direction


def _batch(node: Source, position: int, batch: Dim, width: Dim) -> Dim:
    """The batch size, which a state's own size settles."""
    state = node.input(position)
    complaint = f"the state {state.type} must have {width} elements for each entry of a batch of {batch}"
    if width == 0:
        raise Error(complaint)
    return conditions.require_equal(batch, state.type.size // width, complaint)
