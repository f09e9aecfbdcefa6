"""An LSTM's weights among a node's inputs, and its steps in floats."""

import functools
from collections.abc import Sequence

from opsmith.formats.meanings import lstm
from opsmith.formats.meanings.lstm import FORGET, INPUT, OUTPUT, Layer
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.nodes import Source
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ops.cells import Activation

ACTIVATIONS: dict[str, Activation] = {"NONE": "affine", "RELU": "relu", "TANH": "tanh"}  # those that `ops` have


def layer_of(node: Source, first: int, first_norm: int | None = None) -> Layer:
    """From the 17 inputs that begin at `first`."""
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
        node.finite("cell_clip"),
        node.finite("projection_clip"),
    )


def in_floats(node: Source, layer: Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    product = functools.partial(hybrid.product, asymmetric=node.attribute("asymmetric_inputs"))
    return lstm.in_floats(
        layer, node.activated, ACTIVATIONS.get(node.attribute("activation")), product, x, hidden, cell
    )
