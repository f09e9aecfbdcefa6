"""Folds a convolution's neighbours into it."""

from collections import Counter

import numpy as np

from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.types import Array
from opsmith.ops.arithmetic import Add, Mul, Sub
from opsmith.ops.conv import Conv
from opsmith.ops.pad import Pad
from opsmith.ops.views import Transpose
from opsmith.passes.rewriting import rewrite


def fold_pads(graph: Graph) -> Graph:
    """Conv(Pad(x, zeros)) becomes a Conv with more padding, also with a transpose between them."""

    def rule(node: Node, _: object) -> Value | None:
        if not isinstance(node.op, Conv):
            return None
        source, order = node.inputs[0].node, tuple(range(node.inputs[0].rank))
        if source and isinstance(source.op, Transpose):
            order, source = source.op.order, source.inputs[0].node
        if not (source and isinstance(source.op, Pad) and source.op.mode == "constant"):
            return None
        batch, *space, channels = (source.op.pads[axis] for axis in order)
        if not (batch == channels == (0, 0) and all(fill.data == 0 for fill in source.inputs[1:])):
            return None
        own = node.op.pads or [(0, 0)] * len(space)
        pads = [(a + c, b + d) for (a, b), (c, d) in zip(space, own, strict=True)]
        with originating(*source.origins, *node.origins):
            return node.op.replace(pads=pads)(Transpose(order=order)(source.inputs[0]), *node.inputs[1:])

    return rewrite(graph, rule)


def fold_channel_arithmetic(graph: Graph) -> Graph:
    """A constant factor or term for each output channel, such as a batch norm leaves, goes into weights and bias."""

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        if type(node.op) not in (Add, Mul, Sub):
            return None
        result, other = node.inputs
        if result.data is not None and not isinstance(node.op, Sub):
            result, other = other, result
        conv, amounts = result.node, per_channel(other, result)
        if not (conv and isinstance(conv.op, Conv) and readers[result] == 1 and amounts is not None):
            return None
        x, weight, *given_bias = conv.inputs
        bias = given_bias[0].data if given_bias else np.zeros_like(amounts)
        if weight.data is None or bias is None:
            return None
        scaled = weight.data * amounts.reshape(-1, *[1] * (weight.rank - 1)) if isinstance(node.op, Mul) else weight
        with originating(*conv.origins, *node.origins):
            return conv.op(x, scaled, node.op.reference(bias, amounts))

    return rewrite(graph, rule)


def per_channel(value: Value, beside: Value) -> Array | None:
    """`value` as one finite number for each channel of `beside`, if it is no more than that."""
    if value.data is None or not 0 < beside.rank >= value.rank or any(size != 1 for size in value.shape[:-1]):
        return None
    channels = beside.shape[-1]
    if not isinstance(channels, int) or value.data.size not in (1, channels) or not np.isfinite(value.data).all():
        return None
    return np.broadcast_to(value.data.ravel(), channels)
