"""Graphs that show their inner tensors, and real values to and from a model's own types."""

from collections.abc import Mapping

import numpy as np

from opsmith.ir.graph import Graph, Value
from opsmith.ir.types import Array, TensorType, widened
from opsmith.ops.quantized import Dequantize, Quantize


def probed(graph: Graph, taps: Mapping[str, Value], feeds: Mapping[str, Value]) -> Graph:
    """`graph` with `taps` as its outputs. Whatever read one of `feeds` reads a new input of that name instead.

    A tap is never what was fed, so one graph holds every layer on its own. State is as a run finds it at first.
    """
    inputs = {name: Value(value.type, name) for name, value in feeds.items()}
    fed = {feeds[name]: value for name, value in inputs.items()}
    made = {it.before: Value(it.before.type, data=it.initial) for it in graph.state.values() if not it.capacity}
    for node in graph.nodes:
        operands = tuple(fed.get(value, made.get(value, value)) for value in node.inputs)
        if operands != node.inputs:
            made |= zip(node.outputs, node.with_inputs(operands).outputs, strict=True)
    outputs, sizes = ({name: made.get(it, it) for name, it in values.items()} for values in (taps, graph.sizes))
    # What grows stays state, since shapes are in terms of its length.
    state = {name: it._replace(after=made.get(it.after, it.after)) for name, it in graph.state.items() if it.capacity}
    return Graph(graph.inputs | inputs, outputs, graph.name, sizes, state, graph.rules)


def decoded(array: Array, type: TensorType) -> Array:
    if type.quantization:
        return np.asarray(Dequantize(quantization=type.quantization).reference(array))
    return widened(array)


def encoded(reals: Array, type: TensorType) -> Array:
    """It never refuses: NaN and overflow in a layer are findings."""
    with np.errstate(all="ignore"):
        if type.quantization:
            reals = Quantize(dtype=type.dtype.name, quantization=type.quantization).reference(reals)
        return np.asarray(reals, type.dtype, order="C")
