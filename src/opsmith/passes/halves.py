"""Computes float16 and bfloat16 in float32, so that what was written for float32 serves them.

A result is rounded where a half is really needed: as an output, or for a `Cast`, a comparison or an index.
"""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.types import FLOAT32, TensorType, is_half, unbroadcast
from opsmith.ops.arithmetic import Cast
from opsmith.passes.rewriting import rewrite


def widen_halves(graph: Graph, keep: Callable[[Node], bool] = lambda _: False) -> Graph:
    """`keep` tells which nodes have a kernel for halves as they are."""
    unrounded: dict[Value, Value] = {}
    widened: dict[Value, Value] = {}

    def exact(value: Value) -> Value:
        if value not in widened:
            widened[value] = _widened(value)
        return widened[value]

    def rule(node: Node, _: object) -> Sequence[Value] | None:
        computed = [value for value in node.inputs if is_half(value.dtype) and value.data is None]
        gives_halves = all(is_half(value.dtype) for value in node.outputs)
        if gives_halves and keep(node):
            return None
        if _only_moves(node) and not (gives_halves and computed and all(value in unrounded for value in computed)):
            return None
        wide = _rebuilt(node, lambda value: unrounded[value] if gives_halves and value in unrounded else exact(value))
        if wide is None:
            return None
        pairs = list(zip(wide.outputs, node.outputs, strict=True))
        results = [Cast(dtype=old.dtype.name)(new) if is_half(old.dtype) else new for new, old in pairs]
        unrounded.update(zip(results, wide.outputs, strict=True))
        return results

    return rewrite(graph, rule) if any(is_half(value.dtype) for value in graph.readers) else graph


def in_float32(node: Node) -> Node | None:
    """What `widen_halves` makes of a node by itself, if anything."""
    return None if _only_moves(node) else _rebuilt(node, _widened)


def _only_moves(node: Node) -> bool:
    """What takes Booleans as well as halves does no arithmetic to speak of, so converting for it would be waste."""
    return "bool" in node.op.dtypes


def _rebuilt(node: Node, widen: Callable[[Value], Value]) -> Node | None:
    """None if the node takes no halves, or is about halves as such."""
    if not any(is_half(value.dtype) for value in node.inputs):
        return None
    inputs, outputs = (tuple(_wide_type(value.type) for value in values) for values in (node.inputs, node.outputs))
    try:
        wide = node.with_inputs(Value(type) for type in inputs)
    except Error:
        return None
    if tuple(value.type for value in wide.outputs) != outputs:
        return None
    return node.with_inputs([widen(value) if is_half(value.dtype) else value for value in node.inputs])


def _wide_type(type: TensorType) -> TensorType:
    return TensorType(FLOAT32, type.shape) if is_half(type.dtype) else type


def _widened(value: Value) -> Value:
    if value.data is None:
        return Cast(dtype="float32")(value)
    return constant(np.broadcast_to(unbroadcast(value.data).astype(FLOAT32), value.data.shape), value.name)
