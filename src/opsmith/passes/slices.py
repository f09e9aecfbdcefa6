"""Multiplies only the rows that are wanted, where a model ends by taking one token or a few.

A slice moves towards the inputs, past all that treats each row by itself, as long as it spares a product some work.
"""

from collections import defaultdict

from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.matmul import MatMul
from opsmith.ops.reduce import Reduction
from opsmith.ops.views import Slice


def hoist_slices(graph: Graph) -> Graph:
    plans = _plans(graph)
    if not any(isinstance(node.op, MatMul) for node in plans):
        return graph
    replacements: dict[Value, Value] = {}
    narrowed: set[Value] = set()
    for node in graph.nodes:
        inputs = [replacements.get(value, value) for value in node.inputs]
        if isinstance(node.op, Slice) and node.inputs[0] in narrowed:
            replacements[node.outputs[0]] = inputs[0]
            continue
        if node in plans and (isinstance(node.op, MatMul) or not narrowed.isdisjoint(node.inputs)):
            with originating(*node.origins):
                given = zip(node.inputs, inputs, plans[node], strict=True)
                inputs = [cut(new) if cut and old not in narrowed else new for old, new, cut in given]
            narrowed.add(node.outputs[0])
        replacements |= zip(node.outputs, node.with_inputs(inputs).outputs, strict=True)
    return graph.rebuilt(replacements)


def _plans(graph: Graph) -> dict[Node, list[Slice | None]]:
    """For each node whose readers all want the same slice, what it then needs of its inputs. None is the whole."""
    wanted: defaultdict[Value, set[Slice | None]] = defaultdict(set)
    for value in (*graph.outputs.values(), *graph.sizes.values()):
        wanted[value].add(None)
    plans = {}
    for node in reversed(graph.nodes):
        needs: list[Slice | None] = [None] * len(node.inputs)
        cut, *others = wanted[node.outputs[0]] or {None}
        if type(node.op) is Slice:
            # Counted from the end, an axis is the same one in all operands that broadcast together.
            needs = [node.op.replace(axis=node.op.axis % node.inputs[0].rank - node.inputs[0].rank)]
        elif cut and not others and any(found := _needs(node, cut)):
            needs = plans[node] = found
        for value, need in zip(node.inputs, needs, strict=True):
            wanted[value].add(need)
    return plans


def _needs(node: Node, cut: Slice) -> list[Slice | None]:
    op, result = node.op, node.outputs[0]
    sizes = [x.shape[cut.axis] if x.rank >= -cut.axis else 1 for x in node.inputs]
    if type(op) is MatMul and node.inputs[1].rank == 2 and cut.axis < -1 and node.inputs[0].rank == result.rank:
        return [cut, None]
    is_rowwise = (
        isinstance(op, Reduction) and op.keepdims and result.rank + cut.axis not in op.reduced_axes(result.rank)
    )
    if (is_rowwise or isinstance(op, Elementwise)) and all(size in (1, result.shape[cut.axis]) for size in sizes):
        return [None if size == 1 else cut for size in sizes]
    return []
