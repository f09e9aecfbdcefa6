"""Brings a float graph into the form that is quantized: float32, channels-last, and batch norms folded."""

import math
from collections import Counter
from typing import cast

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Results, Value, constant, originating
from opsmith.ir.types import FLOAT32, FLOAT64, NARROW
from opsmith.ops.activations import Clip, Relu
from opsmith.ops.arithmetic import Add, Cast, Div, Maximum, Minimum, Mul, Sub
from opsmith.ops.einsum import Einsum
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.normalization import BatchNorm
from opsmith.passes.composition import expand
from opsmith.passes.convolutions import fold_pads, per_channel
from opsmith.passes.halves import widen_halves
from opsmith.passes.matching import number_in
from opsmith.passes.rewriting import rewrite
from opsmith.passes.transposes import cancel_transposes
from opsmith.quantization import traits
from opsmith.quantization.layers import Layer
from opsmith.quantization.naming import Followed


def refuse_quantized(graph: Graph) -> None:
    for node in (node for part in graph.nested() for node in part.nodes):
        stored = [value for value in (*node.inputs, *node.outputs) if value.type.quantization]
        stored += [value for value in node.inputs if value.data is not None and value.dtype.name in NARROW]
        if stored or isinstance(node.op, IntegerConv | IntegerMatMul):
            found = (stored or node.inputs)[0].type
            raise Error(f"the model is already quantized: {node.label} has {found}; start from its float version")


def prepared(source: Graph, pinned: frozenset[str] = frozenset()) -> Followed:
    graph: Graph = Followed.of(source, pinned)
    graph = expand(graph, keep=lambda node: not isinstance(node.op, BatchNorm | Einsum))
    graph = rewrite(widen_halves(graph), lambda node, _: _in_float32(node))
    graph = rewrite(cancel_transposes(fold_pads(graph)), _merged)
    _refuse_broken_weights(graph)
    return cast(Followed, graph)


def _in_float32(node: Node) -> Results | None:
    """A float64 model keeps its inputs and outputs, and is float32 from each weighted operator on."""
    weights = [value for n, value in enumerate(node.inputs) if n in node.op.weight_axes and value.data is not None]
    if not any(value.dtype == FLOAT64 for value in weights):
        return None

    def narrowed(x: Value) -> Value:
        return Cast(dtype="float32")(x) if x.data is None else constant(x.data.astype(FLOAT32), x.name)

    outputs = node.with_inputs(narrowed(x) if x.dtype == FLOAT64 else x for x in node.inputs).outputs
    return [Cast(dtype="float64")(y) if y.dtype == FLOAT32 else y for y in outputs]


def _merged(node: Node, readers: Counter[Value]) -> Value | None:
    """The node as one with the node before it."""
    if len(computed := traits.computed_floats(node.inputs)) != 1:
        return None
    (x,) = computed
    if (ends := clipping(node)) is not None:
        return _clipped(node, x, ends, readers[x] == 1)
    return _folded(node, x) if readers[x] == 1 else None


def clipping(node: Node) -> tuple[float, float] | None:
    """The bounds of a node that only clips its one computed input."""
    if isinstance(node.op, Relu | Clip) and type(node.op) in (Relu, Clip):
        return (node.op.low, node.op.high) if isinstance(node.op, Clip) else (0, math.inf)
    if type(node.op) in (Maximum, Minimum):
        for x, other in node.inputs, node.inputs[::-1]:
            if (bound := number_in(other)) is not None and x.type == node.outputs[0].type and not math.isnan(bound):
                return (bound, math.inf) if isinstance(node.op, Maximum) else (-math.inf, bound)
    return None


def _clipped(node: Node, x: Value, ends: tuple[float, float], is_free: bool) -> Value | None:
    """Old files spell relu6 as two or three nodes."""
    (low, high), origins = ends, node.origins
    if is_free and x.node and (inner := clipping(x.node)) and max(low, inner[0]) <= min(high, inner[1]):
        low, high, origins, x = max(low, inner[0]), min(high, inner[1]), (*x.node.origins, *origins), x.node.inputs[0]
    elif len(node.inputs) == 1:
        return None
    with originating(*origins):
        result: Value = Clip(low=low, high=high)(x)
    return result


def _folded(node: Node, x: Value) -> Value | None:
    """A factor or a term for each channel goes into the product before it."""
    kind = type(node.op)
    if kind not in (Add, Sub, Mul, Div) or not x.node or not (layer := Layer.of(x.node)):
        return None
    is_first = node.inputs[0] is x
    other = node.inputs[is_first]
    if (amounts := per_channel(other, x)) is None or (kind in (Sub, Div) and not is_first):
        return None
    if kind in (Add, Sub):
        if layer.biased_op is None:
            return None
        layer = layer.with_outputs(np.ones_like(amounts), amounts if kind is Add else -amounts)
    elif kind is Mul or amounts.all():
        layer = layer.with_outputs(amounts if kind is Mul else 1 / amounts)
    else:
        return None
    with originating(*x.node.origins, *node.origins):
        bias = None if layer.bias is None else constant(layer.bias, layer.bias_name or other.name)
        return layer.applied(layer.x, bias=bias)


def _refuse_broken_weights(graph: Graph) -> None:
    for node in graph.nodes:
        if (layer := Layer.of(node)) and not np.isfinite(layer.weight).all():
            raise Error(f"{node.label}: its weights hold NaN or infinity, so they have no range")
