"""Recurrent layers in floats. Their states are inputs and outputs."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from opsmith.formats.meanings import lstm
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.meanings.indexing import filled
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.nnapi.codes import Version
from opsmith.nnapi.forms import FLOATS, Use, declare
from opsmith.nnapi.nodes import Source, means
from opsmith.ops.concat import Concat
from opsmith.ops.recurrent import Rnn
from opsmith.ops.reduce import Sum

# From (time, batch, features) to (time, batch, units), and then the last states.
Direction = Callable[[Value], Sequence[Value]]

GATES = ("input", "forget", "cell", "output")


def for_each_gate(slot: str) -> str:
    return " ".join(map(slot.format, GATES))


def layer_slots(matrix: str = "T", peephole: str = "T", bias: str = "T") -> str:
    """An LSTM's 17 weights, with these kinds. An input gate that is coupled to the forget gate has none."""
    slots = (f"input_to_{{}}:{matrix}[2]", f"recurrent_to_{{}}:{matrix}[2]", f"{{}}_bias:{bias}[1]")
    weights, state_weights, biases = (for_each_gate(slot).replace(" ", "? ", 1) for slot in slots)
    peepholes = " ".join(f"cell_to_{gate}:{peephole}[1]?" for gate in GATES if gate != "cell")
    return f"{weights} {state_weights} {peepholes} {biases} projection:{matrix}[2]? projection_bias:{bias}[1]?"


def _both(slots: str) -> str:
    return " ".join(side + slot for side in ("forward_", "backward_") for slot in slots.split())


def _declare_sequence(name: str, inputs: str, ys: Sequence[str], lasts: str) -> None:
    def rule(use: Use) -> Version | None:
        return Version.V1_3 if len(use.outputs) > len(ys) else None

    declare(name, FLOATS, *(f"{inputs} -> {y} {states}" for y in ys for states in ("", lasts)), rule=rule)


_STATES, _LASTS = "hidden:T[2] cell:T[2]", "last_hidden:T[2] last_cell:T[2]"
_SETTINGS, _NORMS = "activation cell_clip:real projection_clip:real", for_each_gate("{}_norm:T[1]?")
_LSTM = f"{layer_slots()} {_STATES} {_SETTINGS}"
_RNN = "weights:T[2] recurrent_weights:T[2] bias:T[1] hidden:T[2]"
_ONE_WAY, _TWO_WAYS = ["y:T[3]"], ["y:T[3]", _both("y:T[3]")]

declare("LSTM", FLOATS, f"x:T[2] {_LSTM} |1.2 {_NORMS} -> scratch:T[2] {_LASTS} y:T[2]")
declare("RNN", FLOATS, f"x:T[2] {_RNN} activation -> last_hidden:T[2] y:T[2]")
declare("SVDF", FLOATS, "x:T[2] features:T[2] weights:T[2] bias:T[1]? state:T[2] rank activation -> last:T[2] y:T[2]")
_declare_sequence("UNIDIRECTIONAL_SEQUENCE_LSTM", f"x:T[3] {_LSTM} time_major:bool {_NORMS}", _ONE_WAY, _LASTS)
_declare_sequence("UNIDIRECTIONAL_SEQUENCE_RNN", f"x:T[3] {_RNN} activation time_major", _ONE_WAY, "last_hidden:T[2]")
_declare_sequence(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    f"x:T[3] {_both(layer_slots())} {_both(_STATES)} auxiliary:T[3]? {_both(for_each_gate('auxiliary_to_{}:T[2]?'))} "
    f"{_SETTINGS} merged:bool time_major:bool {_both(_NORMS)}",
    _TWO_WAYS,
    _both(_LASTS),
)
_declare_sequence(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    f"x:T[3] {_both(_RNN)} auxiliary:T[3]? {_both('auxiliary_weights:T[2]?')} activation time_major:bool merged:bool",
    _TWO_WAYS,
    _both("last_hidden:T[2]"),
)


@means("LSTM")
def lstm_step(node: Source) -> Results:
    """Its first output is scratch memory, which gets zeros."""
    layer = layer_of(node, 1, first_norm=20)
    _, hidden, cell = _lstm(node, layer, 18, node.input(0)[None])
    scratch = filled((cell.shape[0], cell.shape[1] * (4 - layer.is_coupled)), 0, cell.dtype)
    return scratch, hidden, cell, hidden


@means("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm_sequence(node: Source) -> Results:
    direction = functools.partial(_lstm, node, layer_of(node, 1, first_norm=20), 18)
    return _run(node, direction, node.input(0))[: node.output_count]


@means("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Source) -> Results:
    def direction(side: int) -> Direction:
        layer = layer_of(node, 1 + 17 * side, first_norm=48 + 4 * side)
        if is_crossed:
            extras = (node.input(40 + 4 * side + max(gate, layer.is_coupled)) for gate in range(4))
            layer = replace(layer, input_weights=list(map(Concat(axis=1), layer.input_weights, extras)))
        return functools.partial(_lstm, node, layer, 35 + 2 * side)

    is_crossed = any(x is not None for x in node.inputs[40:48])
    return _both_ways(node, direction(0), direction(1), 39, is_crossed)


@means("RNN")
def rnn_step(node: Source) -> Results:
    _, hidden = _rnn(node, node.input(1), 2, node.input(0)[None])
    return hidden, hidden


@means("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn_sequence(node: Source) -> Results:
    return _run(node, functools.partial(_rnn, node, node.input(1), 2), node.input(0))[: node.output_count]


@means("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Source) -> Results:
    def direction(side: int) -> Direction:
        weights = node.input(1 + 4 * side)
        weights = Concat(axis=1)(weights, node.input(10 + side)) if is_crossed else weights
        return functools.partial(_rnn, node, weights, 2 + 4 * side)

    is_crossed = any(x is not None for x in node.inputs[10:])
    return _both_ways(node, direction(0), direction(1), 9, is_crossed)


@means("SVDF")
def svdf(node: Source) -> Results:
    """Unlike TFLite's, its state is stored already shifted, with a zero where the next response will go."""
    x, features, weights, bias, (rank,) = *map(node.input, range(3)), node.optional(3), node.at_least(1, "rank")
    batch, (filters, length) = x.shape[0], weights.shape
    conditions.require_equal(filters % rank, 0, f"{filters} filters cannot be split by rank {rank}")
    past = reshaped(shaped(node, 4, batch, filters * length), (batch, filters, length))[..., :-1]
    memory = Concat(axis=2)(past, (x @ features.T)[..., None])
    y = Sum(axes=(2,))(reshaped(memory * weights, (batch, filters // rank, rank * length)))
    y = y if bias is None else y + shaped(node, 3, filters // rank)
    state = Concat(axis=2)(memory[..., 1:], filled((batch, filters, 1), 0, x.dtype))
    return reshaped(state, (batch, filters * length)), lstm.numbered_activation(node.attribute("activation"))[0](y)


def layer_of(node: Source, first: int, first_norm: int) -> lstm.Layer:
    layer = lstm.layer_of(node, first, first_norm, node.finite("cell_clip"), node.finite("projection_clip"))
    if min(layer.cell_clip, layer.projection_clip) < 0:
        raise Error("cell_clip and projection_clip cannot be negative")
    for position, leader in (4, 0), (11, 0), (9, 10), (8, 10), (16, 15):
        if node.optional(first + position) is not None and node.optional(first + leader) is None:
            raise Error(f"{node.slots[first + position].name} is given without {node.slots[first + leader].name}")
    if layer.projection is not None and layer.projection_bias is not None:
        shaped(node, first + 16, layer.projection.shape[0])
    return layer


def shaped(node: Source, position: int, *shape: Dim) -> Value:
    """An input, which must have this shape."""
    x = node.input(position)
    complaint = f"{node.slots[position].name} must have the shape {dims.show(shape)}, but is {x.type}"
    for own, needed in zip(x.shape, shape, strict=True):
        conditions.require_equal(own, needed, complaint)
    return x


def _lstm(node: Source, layer: lstm.Layer, first_state: int, x: Value) -> Sequence[Value]:
    states = lstm.checked_states(layer, x, node.input(first_state), node.input(first_state + 1))
    return lstm.in_floats(layer, *lstm.numbered_activation(node.attribute("activation")), operator.matmul, x, *states)


def _rnn(node: Source, weights: Value, first: int, x: Value) -> Sequence[Value]:
    """Its other three inputs begin at `first`."""
    (activated, name), units = lstm.numbered_activation(node.attribute("activation")), weights.shape[0]
    recurrent, hidden = shaped(node, first, units, units).T, shaped(node, first + 2, x.shape[1], units)
    projected = x @ weights.T + shaped(node, first + 1, units)
    if name is None:
        return lstm.scanned(lambda now, past: [activated(now + past @ recurrent)], projected, hidden)
    y, last = Rnn(activation=name)(projected[:, :, None], recurrent[None], hidden[:, None])
    return y[:, :, 0], last[:, 0]


def _run(node: Source, direction: Direction, x: Value, step: int = 1) -> list[Value]:
    if (time_major := node.attribute("time_major")) not in (0, 1):
        raise Error(f"time_major must be 0 or 1, not {time_major}")
    y, *lasts = direction((x if time_major else x.swapaxes(0, 1))[::step])
    return [y[::step] if time_major else y[::step].swapaxes(0, 1), *lasts]


def _both_ways(node: Source, forward: Direction, backward: Direction, auxiliary: int, is_crossed: bool) -> Results:
    """An auxiliary input with weights of its own adds to both directions. Without, it is the backward one's input."""
    x = other = node.input(0)
    if is_crossed:
        x = other = Concat(axis=2)(x, node.input(auxiliary))
    elif (given := node.optional(auxiliary)) is not None:
        other = shaped(node, auxiliary, *x.shape[:2], given.shape[2])
    (first, *early), (second, *late) = _run(node, forward, x), _run(node, backward, other, step=-1)
    ys = [Concat(axis=2)(first, second)] if node.attribute("merged") else [first, second]
    if node.output_count not in (len(ys), len(ys) + len(early + late)):
        raise Error(f"it cannot have {node.output_count} outputs if merged is {node.attribute('merged')}")
    return [*ys, *early, *late][: node.output_count]
