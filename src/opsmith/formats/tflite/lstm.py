"""An LSTM's weights among a node's inputs, and its steps."""

import functools
from collections.abc import Sequence

from opsmith.formats.meanings import integer_lstm, lstm
from opsmith.formats.meanings.lstm import Layer
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.nodes import Source
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ops.cells import Activation

ACTIVATIONS: dict[str, Activation] = {"NONE": "affine", "RELU": "relu", "TANH": "tanh"}  # those that `ops` have


def layer_of(node: Source, first: int, first_norm: int | None = None) -> Layer:
    return lstm.layer_of(node, first, first_norm, node.finite("cell_clip"), node.finite("projection_clip"))


def in_integers(node: Source, layer: Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    node.attribute("asymmetric_inputs")
    node.attribute("activation")  # both runtimes take it to be tanh
    if [it.dtype.name for it in (x, hidden, cell)] != ["int8", "int8", "int16"] or len(node.intermediates) != 5:
        raise UnsupportedError("integers other than int8 with an int16 cell and 5 intermediate tensors")

    def intermediate(position: int) -> Quantization:
        if (quantization := node.intermediates[position].label) is None:
            raise Error(f"its intermediate tensor {position} must be quantized")
        return quantization

    return integer_lstm.in_integers(layer, intermediate, x, hidden, cell, is_micro=node.rounding == "micro")


def in_floats(node: Source, layer: Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    product = functools.partial(hybrid.product, asymmetric=node.attribute("asymmetric_inputs"))
    return lstm.in_floats(
        layer, node.activated, ACTIVATIONS.get(node.attribute("activation")), product, x, hidden, cell
    )
