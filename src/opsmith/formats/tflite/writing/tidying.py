"""Merges builtin operators with their neighbours."""

from collections import Counter
from collections.abc import Callable

from opsmith.formats.tflite.writing.builtins import builtin, made_by, options_of
from opsmith.formats.tflite.writing.integers import unshifted
from opsmith.ir.graph import Graph, Node, Value, constant, originating
from opsmith.ir.types import FLOAT32
from opsmith.passes.rewriting import rewrite

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_ACTIVATED = (*_WEIGHTED, "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")


def tidied(graph: Graph) -> Graph:
    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        found = _RULES.get(node.op.kind)
        if (y := found(node, readers) if found else None) is not None and y.node:
            y.name = y.name or node.outputs[0].name
        return y

    return rewrite(graph, rule)


def _reshape(node: Node, _: object) -> Value | None:
    (x, shape), y = node.inputs, node.outputs[0]
    source = inner.inputs[0] if (inner := made_by(x, "RESHAPE")) else x
    return source if source.type == y.type else None if source is x else builtin("RESHAPE", [source, shape], y.type)


def _conversion(node: Node, readers: Counter[Value]) -> Value | None:
    """Changing the sign of a type is free where a conversion from or to floats is beside it."""
    (x,), y = node.inputs, node.outputs[0]
    if (source := unshifted(x)) is x:
        inner = made_by(x, "QUANTIZE")
        if not (inner and inner.inputs[0].dtype == FLOAT32 and unshifted(y) is x):
            return None
        source = inner.inputs[0]
    return source if source.type == y.type else builtin(node.op.kind, [source], y.type)


def _activation(node: Node, readers: Counter[Value]) -> Value | None:
    def fused(layer: Node) -> Value | None:
        if "activation" in options_of(layer):
            return None
        return builtin(layer.op.kind, layer.inputs, layer.outputs[0].type, **options_of(layer), activation=node.op.kind)

    return _into(node, node.inputs[0], readers, _ACTIVATED, fused)


def _bias(node: Node, readers: Counter[Value]) -> Value | None:
    x, term = sorted(node.inputs, key=lambda x: x.data is not None)
    if term.data is None or x.dtype != FLOAT32 or not x.rank or term.data.size != x.shape[-1]:
        return None

    def biased(layer: Node) -> Value | None:
        *inputs, bias = layer.inputs
        if "activation" in options_of(layer) or bias.data is None or not bias.shape == term.shape[-1:] == x.shape[-1:]:
            return None
        total = constant(bias.data + term.data.ravel(), term.name)  # type: ignore[union-attr]
        return builtin(layer.op.kind, [*inputs, total], layer.outputs[0].type, **options_of(layer))

    return _into(node, x, readers, _WEIGHTED, biased)


def _into(
    node: Node, x: Value, readers: Counter[Value], kinds: tuple[str, ...], merged: Callable[[Node], Value | None]
) -> Value | None:
    """Moves a node's work into the layer that makes `x`, also across a reshape."""
    reshape = made_by(x, "RESHAPE")
    inner = reshape.inputs[0] if reshape else x
    layer = made_by(inner, *kinds)
    if not (layer and readers[x] == readers[inner] == 1):
        return None
    if not node.outputs[0].type == x.type == inner.type.with_shape(x.shape):
        return None
    with originating(*layer.origins, *node.origins):
        if (y := merged(layer)) is None or not reshape:
            return y
        readers[y] = 1
        return builtin("RESHAPE", [y, reshape.inputs[1]], x.type)


_RULES = {
    "RESHAPE": _reshape, "QUANTIZE": _conversion, "DEQUANTIZE": _conversion, "ADD": _bias,
    "RELU": _activation, "RELU6": _activation, "RELU_N1_TO_1": _activation,
}  # fmt: skip
