"""The four LSTM layers. Their states are inputs and outputs. As on Arm NN's reference backend, they work in floats."""

import operator
from dataclasses import replace

from opsmith.formats.armnn.nodes import Source, means
from opsmith.formats.armnn.translations.products import summed
from opsmith.formats.meanings import lstm
from opsmith.formats.meanings.building import reshaped
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.quantization import Quantization
from opsmith.ops.activations import Tanh
from opsmith.ops.concat import Concat
from opsmith.ops.quantized import Quantize, real, reinterpreted

_NORM_BIAS_STEPS = 1024  # in one step of the norm's weight


@means("Lstm")
def one_step(node: Source) -> Results:
    """Its first output is scratch memory. It gets what the reference backend leaves there."""
    layer, (activated, _) = _layer(node), lstm.numbered_activation(node.settings.activation)
    step = _stepped(layer, activated, node.ranked(0, 2), node.ranked(1, 2), node.ranked(2, 2))
    cell = activated(step.cell)
    gates = (cell, step.admitted) if layer.is_coupled else (step.admitted, cell, step.kept)
    scratch = reshaped(Concat(axis=0)(*gates, step.unprojected), (cell.shape[0], -1))
    return scratch, step.hidden, step.cell, step.hidden


@means("UnidirectionalSequenceLstm")
def sequence(node: Source) -> Results:
    """Until release 22.05 it did not give its last states."""
    layer, x, is_time_major = _layer(node), node.ranked(0, 3), node.settings.is_time_major
    x = x if is_time_major else x.swapaxes(0, 1)
    states = lstm.checked_states(layer, x, node.ranked(1, 2), node.ranked(2, 2))
    y, hidden, cell = lstm.in_floats(
        layer, *lstm.numbered_activation(node.settings.activation), operator.matmul, x, *states
    )
    y = y if is_time_major else y.swapaxes(0, 1)
    return y if node.output_count == 1 else (hidden, cell, y)


@means("QLstm")
def q_lstm(node: Source) -> Results:
    settings = node.settings
    gated = Quantization(settings.hidden_scale, settings.hidden_offset)
    layer = _layer(node, gated)

    def product(hidden: Value, projection: Value) -> Value:
        return real(Quantize(dtype="int8", quantization=gated)(hidden)) @ projection

    step = _stepped(layer, Tanh(), node.ranked(0, 2), node.ranked(1, 2), node.ranked(2, 2), product)
    return step.hidden, step.cell, step.hidden


@means("QuantizedLstm")
def quantized_lstm(node: Source) -> Results:
    """Unlike the others, it has the cell before the output."""
    step = _stepped(_layer(node), Tanh(), node.ranked(0, 2), node.ranked(2, 2), node.ranked(1, 2))
    return step.cell, step.hidden


def _stepped(
    layer: lstm.Layer,
    activated: lstm.Function,
    x: Value,
    hidden: Value,
    cell: Value,
    project: lstm.Product = operator.matmul,
) -> lstm.Step:
    hidden, cell = lstm.checked_states(layer, x, hidden, cell)
    sums = lstm.weighted_input(layer, operator.matmul, x) + hidden @ lstm.joined(layer.state_weights)
    return lstm.stepped(layer, activated, project, sums, cell)


def _layer(node: Source, gated: Quantization | None = None) -> lstm.Layer:
    """With real weights. `gated` is the quantization of what is projected."""
    settings = vars(node.settings)
    is_coupled, has_norms, units = settings.get("is_coupled", False), settings.get("has_norms"), _rows(node, "Wo", 2)
    gates = "ffco" if is_coupled else "ifco"

    def checked(name: str, rank: int, x: Value | None = None) -> Value:
        if _rows(node, name, rank) != units:
            raise Error(f"its constant {name} must have a row for each of {units} units")
        return node.constant(name) if x is None else x

    def bias(name: str, implied: Quantization | None) -> Value:
        """The integer layers fix its scale, and files may state none."""
        stored, tensor = node.parameter(name)
        own = tensor.quantization(axis=0)
        return node.like_input(reinterpreted(stored, implied or own if stored.dtype.kind == "i" else None))

    def gate_bias(gate: str) -> Value:
        weight = node.parameter(f"{'N' if has_norms else 'W'}{gate}")[1].quantization(axis=0)
        unit = node.given[0].type.quantization
        is_integer = unit is not None and node.given[0].dtype.itemsize == 1
        implied = summed(Quantization(1 / _NORM_BIAS_STEPS) if has_norms else unit, weight) if is_integer else None
        return checked(f"B{gate}", 1, bias(f"B{gate}", implied))

    layer = lstm.Layer(
        input_weights=[checked(f"W{gate}", 2) for gate in gates],
        state_weights=[checked(f"R{gate}", 2) for gate in gates],
        biases=list(map(gate_bias, gates)),
        peepholes={
            n: checked(f"P{gate}", 1) for n, gate in enumerate(gates) if gate != "c" and settings.get("has_peepholes")
        },
        norms=[checked(f"N{gate}", 1) for gate in gates if has_norms],
        projection=None,
        projection_bias=None,
        is_coupled=is_coupled,
        cell_clip=settings.get("cell_clip", 0),
        projection_clip=settings.get("projection_clip", 0),
    )
    if not settings.get("has_projection"):
        return layer
    outputs, layer = _rows(node, "projection", 2), replace(layer, projection=node.constant("projection"))
    if "projection_bias" not in node.constants:
        return layer
    implied = summed(gated, node.constants["projection"].quantization(axis=0))
    return replace(layer, projection_bias=reshaped(bias("projection_bias", implied), (outputs,)))


def _rows(node: Source, name: str, rank: int) -> int:
    stored = node.parameter(name)[0]
    if stored.rank != rank or 0 in stored.shape:
        raise Error(f"its constant {name} must have {rank} sizes above zero, but is {stored.type}")
    return stored.type.sized({})[0]
