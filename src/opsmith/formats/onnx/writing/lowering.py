"""Rewrites a graph until ONNX can spell each of its nodes."""

from collections import Counter
from collections.abc import Sequence

from opsmith.formats.meanings.building import reshaped
from opsmith.formats.onnx.writing import pairs, weights
from opsmith.formats.onnx.writing.fusions import fuse_layers, fuse_requantizing
from opsmith.formats.onnx.writing.opsets import lowest_opset
from opsmith.formats.onnx.writing.widening import widened
from opsmith.formats.spelling import TargetNode, rewritings, spell, with_names_in_origins
from opsmith.ir.control import Control, Require
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Earlier, Graph, Node, Value, ancestors, as_results, originating
from opsmith.ir.measures import Measure
from opsmith.ops.sizes import Sizes
from opsmith.ops.views import Reshape, Transpose
from opsmith.passes.composition import composition
from opsmith.passes.constants import folded
from opsmith.passes.matching import reshaped as reshaped_once
from opsmith.passes.rewriting import replacements, rewrite, within_subgraphs
from opsmith.passes.transposes import cancel_transposes

_DEEPEST = 32


def prepared(graph: Graph) -> Graph:
    graph = weights.in_blocks(pairs.paired(with_names_in_origins(graph)))
    graph = cancel_transposes(_lowered(fuse_requantizing(graph)))
    graph = _lowered(rewrite(graph, _as_reshape))  # again, since weights may have been turned
    return within_subgraphs(pairs.repaired(fuse_layers(graph)), prepared)


def spelling(node: Node) -> list[TargetNode]:
    """Sizes and subgraphs have none, since they depend on the scope."""
    if isinstance(node.op, Control | Measure | Sizes):
        return []
    if rewriting := rewritings.get(("onnx", type(node.op))):
        with originating(*node.origins):
            rewriting(node.op, *node.inputs)  # if it has refused the node, it says why
    return _spelt(node)


def _spelt(node: Node) -> list[TargetNode]:
    targets = [part for target in spell("onnx", node) for part in widened(target)]
    for target in targets:
        lowest_opset(target)
    return targets


def _as_reshape(node: Node, _: object) -> Value | None:
    """A transpose that moves only axes of size 1."""
    if not isinstance(node.op, Transpose):
        return None
    order = [axis for axis in node.op.order if node.inputs[0].shape[axis] != 1]
    return reshaped(node.inputs[0], node.outputs[0].shape) if order == sorted(order) else None


def _lowered(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, _: _lower(node, 0))


def _lower(node: Node, depth: int) -> Sequence[Value] | None:
    if weights.is_kept_small(node):
        return None
    if (constants := folded(node)) is not None:
        return constants
    earlier = Earlier()
    if (results := _replacement(node)) is None:
        return None
    if depth == _DEEPEST:
        raise Error(f"{node.label}: {node.op.kind} is composed of itself")
    found = replacements(ancestors(results, earlier, {}), Counter(), lambda inner, _: _lower(inner, depth + 1))
    return [found.get(y, y) for y in results]


def _replacement(node: Node) -> Sequence[Value] | None:
    op = node.op
    if isinstance(op, Require):
        return node.inputs  # ONNX cannot state a rule
    if (weight := weights.moved(node)) is not None:
        return [weight]
    if isinstance(op, Reshape) and (node.inputs[0].shape == op.shape or _is_reshaped(node.inputs[0])):
        return [reshaped_once(node.inputs[0], node.outputs[0].shape)]
    try:
        rewriting = rewritings.get(("onnx", type(op)))
        if rewriting and (results := rewriting(op, *node.inputs)) is not None:
            # Sizes that are equal may be spelt differently, and what follows was typed with the stated spelling.
            return [reshaped(y, stated.shape) for y, stated in zip(as_results(results), node.outputs, strict=True)]
        if op.compose:
            _spelt(node)
    except UnsupportedError:
        if op.compose:
            return list(composition(node).outputs.values())
    return None


def _is_reshaped(x: Value) -> bool:
    return x.node is not None and type(x.node.op) is Reshape
