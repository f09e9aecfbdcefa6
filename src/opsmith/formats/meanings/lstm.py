"""An LSTM's weights, and its steps in floats.

All gates are worked out by one product, so their weights are joined, in the order input, forget, candidate, output.
Where the input gate is 1 - forget, it has no weights, and borrows those of the forget gate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opsmith.formats import control
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.meanings.indexing import filled
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.source import SourceNode
from opsmith.ops.activations import Clip, Relu, Sigmoid, Tanh
from opsmith.ops.cells import Activation
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.normalization import Standardize
from opsmith.ops.quantized import real, reinterpreted
from opsmith.ops.recurrent import Lstm
from opsmith.ops.sizes import scalar_size

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
Function = Callable[[Value], Value]
Product = Callable[[Value, Value], Value]

# By NNAPI's numbers: the function, and its name in `ops.lstm` if it has one.
_ACTIVATIONS: dict[int, tuple[Function, Activation | None]] = {
    0: (lambda x: x, "affine"),
    1: (Relu(), "relu"),
    3: (Clip(low=0, high=6), None),
    4: (Tanh(), "tanh"),
    6: (Sigmoid(), "sigmoid"),
}


@dataclass(frozen=True)
class Layer:
    input_weights: Sequence[Value]
    state_weights: Sequence[Value]
    biases: Sequence[Value]
    peepholes: dict[int, Value]
    norms: Sequence[Value]
    projection: Value | None
    projection_bias: Value | None
    is_coupled: bool
    cell_clip: float
    projection_clip: float


def layer_of(node: SourceNode, first: int, first_norm: int | None, cell_clip: float, projection_clip: float) -> Layer:
    """From the 17 inputs that begin at `first`, as TFLite and NNAPI order them."""
    is_coupled, units = node.optional(first) is None, node.ranked(first + OUTPUT, 2).shape[0]

    def each(start: int, rank: int) -> list[Value]:
        return [checked(start + max(gate, is_coupled), rank) for gate in range(4)]

    def checked(position: int, rank: int) -> Value:
        if (x := node.ranked(position, rank)).shape[0] != units or not isinstance(units, int):
            raise Error(f"input {position} must have a row for each of {units} units, but is {x.type}")
        return x

    places = {INPUT: first + 8 + is_coupled, FORGET: first + 9, OUTPUT: first + 10}
    return Layer(
        each(first, 2),
        each(first + 4, 2),
        each(first + 11, 1),
        {} if node.optional(places[OUTPUT]) is None else {gate: checked(at, 1) for gate, at in places.items()},
        [] if first_norm is None or node.optional(first_norm + FORGET) is None else each(first_norm, 1),
        None if node.optional(first + 15) is None else node.ranked(first + 15, 2),
        node.optional(first + 16),
        is_coupled,
        cell_clip,
        projection_clip,
    )


def checked_states(layer: Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    units, width = layer.state_weights[0].shape
    conditions.require_equal(
        units if layer.projection is None else layer.projection.shape[0], width, "its weights do not fit its output"
    )
    for state, size in (hidden, width), (cell, units):
        for own, needed in zip(state.shape, (x.shape[-2], size), strict=True):
            conditions.require_equal(own, needed, f"the state {state.type} must have the shape [{x.shape[-2]}, {size}]")
    return reshaped(hidden, (x.shape[-2], width)), reshaped(cell, (x.shape[-2], units))


def numbered_activation(number: int) -> tuple[Function, Activation | None]:
    if number not in _ACTIVATIONS:
        raise UnsupportedError(f"activation {number}")
    return _ACTIVATIONS[number]


def joined(weights: Sequence[Value]) -> Value:
    """Side by side, as the right operand of a product. Their zero points are taken to be 0."""
    matrix: Value = Concat(axis=0)(*(reinterpreted(it, None) for it in weights)).T
    given = [(it.type.quantization, it.type.sized({})[:1]) for it in weights]
    if not (scales := [np.broadcast_to(own.scales, rows) for own, rows in given if own]):
        return matrix
    if len(scales) < len(weights):
        raise Error("the weights of its gates must all be quantized, or none of them")
    return reinterpreted(matrix, Quantization(np.concatenate(scales), 0, axis=1))


def gates(x: Value) -> list[Value]:
    units = x.shape[-1] // 4
    return [x[..., gate * units : (gate + 1) * units] for gate in range(4)]


def scanned(step: Callable[..., Sequence[Value]], x: Value, *states: Value) -> Sequence[Value]:
    """The first state after every `step(x[time], *states)`, and then the last states."""
    if x.shape[0] == 1:
        news = step(x[0], *states)
        return news[0][None], *news

    def iterate(time: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        news = step(Gather()(x, scalar_size(time)), *carried)
        return 1, [*news, news[0]]

    *lasts, stack = control.repeat(x.shape[0], 1, states, iterate)
    return stack, *lasts


def in_floats(
    layer: Layer, activated: Function, name: Activation | None, product: Product, x: Value, hidden: Value, cell: Value
) -> Sequence[Value]:
    """As `scanned`, over (time, batch, features). `name` is what `ops` call the activation, if they have it.

    The weights may be quantized, if `product` takes such.
    """
    if name and layer.projection is None and not layer.norms and not layer.state_weights[0].type.quantization:
        return _by_operator(layer, name, x, hidden, cell)
    state_weights = joined(layer.state_weights)

    def step(now: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        return stepped(layer, activated, product, now + product(hidden, state_weights), cell)[:2]

    return scanned(step, weighted_input(layer, product, x), hidden, cell)


def weighted_input(layer: Layer, product: Product, x: Value) -> Value:
    y = product(x, joined(layer.input_weights))
    return y if layer.norms else y + Concat(axis=0)(*layer.biases)


class Step(NamedTuple):
    hidden: Value
    cell: Value
    admitted: Value  # the input gate
    kept: Value  # the forget gate
    unprojected: Value


def stepped(layer: Layer, activated: Function, product: Product, sums: Value, cell: Value) -> Step:
    """One step, from the weighted input and state of all gates."""
    totals = gates(sums)

    def total(gate: int, seen: Value) -> Value:
        y = totals[gate] + real(layer.peepholes[gate]) * seen if gate in layer.peepholes else totals[gate]
        return Standardize(epsilon=1e-8)(y) * layer.norms[gate] + layer.biases[gate] if layer.norms else y

    kept = Sigmoid()(total(FORGET, cell))
    admitted = 1 - kept if layer.is_coupled else Sigmoid()(total(INPUT, cell))
    cell = _clipped(kept * cell + admitted * activated(total(CANDIDATE, cell)), layer.cell_clip)
    hidden = unprojected = Sigmoid()(total(OUTPUT, cell)) * activated(cell)
    if layer.projection is not None:
        hidden = product(hidden, layer.projection.T)
        hidden = hidden if layer.projection_bias is None else hidden + layer.projection_bias
        hidden = _clipped(hidden, layer.projection_clip)
    return Step(hidden, cell, admitted, kept, unprojected)


def _by_operator(layer: Layer, activation: Activation, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    def reordered(parts: Sequence[Value] | dict[int, Value], count: int = 4) -> Value:
        first = -parts[FORGET] if layer.is_coupled else parts[INPUT]  # sigmoid(-x) is 1 - sigmoid(x)
        return Concat(axis=0)(first, *(parts[gate] for gate in (OUTPUT, FORGET, CANDIDATE)[: count - 1]))

    op = Lstm(
        activations=("sigmoid", activation, activation), cell_clip=layer.cell_clip if layer.cell_clip > 0 else None
    )
    projected = x @ reordered(layer.input_weights).T + reordered(layer.biases)
    inputs = [projected[:, :, None], reordered(layer.state_weights).T[None], hidden[:, None], cell[:, None]]
    if layer.peepholes:
        inputs += [filled(x.shape[1:2], 1, np.dtype(np.int64)) * x.shape[0], reordered(layer.peepholes, 3)[None]]
    y, hidden, cell = op(*inputs)
    return y[:, :, 0], hidden[:, 0], cell[:, 0]


def _clipped(x: Value, bound: float) -> Value:
    return Clip(low=-bound, high=bound)(x) if bound > 0 else x
