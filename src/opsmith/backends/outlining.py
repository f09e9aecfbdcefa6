"""Outlines a graph node by node, for the backends that run it as it stands."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from opsmith.ir import dims
from opsmith.ir.blame import blamed
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from opsmith.trace.outline import Outline, Step, Tensor


class Operand(NamedTuple):
    identity: Hashable
    elements: Dim
    itemsize: int
    is_weight: bool


def traffic(inputs: Sequence[Operand], outputs: Sequence[Operand], flops: Dim, touched: Mapping[int, Dim]) -> Dim:
    """The bytes that a step must move, given `Operator._touched`. An input that it is given twice counts once."""
    # A table is not read whole: a weight that is read becomes a result, or meets a multiply-add.
    most = dims.maximum(sum(y.elements for y in outputs), flops // 2) if any(x.is_weight for x in inputs) else 0
    moved = {}
    for position, it in enumerate((*inputs, *outputs)):
        used = dims.minimum(it.elements, touched.get(position, most if it.is_weight else it.elements))
        moved[it.identity, position < len(inputs), used] = used * it.itemsize
    return sum(moved.values())


class _Noted(NamedTuple):
    subgraph: int
    op: Operator
    origins: tuple[Origin, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Sketch:
    """What an outline needs of a graph, without its weights. Most are never asked for one, so the rest waits."""

    def __init__(self, graph: Graph, backend: str, indices: dict[Node, int]) -> None:
        """`indices` is filled with the step of each node that has no subgraphs."""
        self._backend, self._subgraphs = backend, 0
        self._tensors: list[tuple[str, TensorType, bool]] = []
        self._nodes: list[_Noted] = []
        numbers: dict[Value, int] = {}
        self._inputs = self._number(graph.inputs.values(), numbers)
        self._outputs = self._note(graph, 0, numbers, indices)

    def outline(self) -> Outline:
        tensors = [Tensor(name, it.dtype.name, tuple(it.shape), it.nbytes, fixed) for name, it, fixed in self._tensors]
        operands = [Operand(n, it.size, it.dtype.itemsize, fixed) for n, (_, it, fixed) in enumerate(self._tensors)]
        steps = []
        for subgraph, op, origins, inputs, outputs in self._nodes:
            types = [[self._tensors[n][1] for n in ends] for ends in (inputs, outputs)]
            with blamed():
                flops = op.flops(*types)
            reads, writes = ([operands[n] for n in ends] for ends in (inputs, outputs))
            moved = traffic(reads, writes, flops, op._touched(*types))
            steps.append(Step(subgraph, origins, self._backend, op.kind, flops, moved, inputs, outputs))
        return Outline("", tensors, steps, self._inputs, self._outputs)

    def as_one_step(self) -> Outline:
        outline = self.outline()
        weights = [number for number, tensor in enumerate(outline.tensors) if tensor.is_weight]
        inputs = (*self._inputs, *weights)
        kept = {old: new for new, old in enumerate(dict.fromkeys([*inputs, *self._outputs]))}
        tensors = [outline.tensors[old] for old in kept]
        layers = tuple(dict.fromkeys(layer for step in outline.steps for layer in step.layers))
        flops, moved = sum(step.flops for step in outline.steps), sum(tensor.nbytes for tensor in tensors)
        reads, writes = (tuple(kept[old] for old in ends) for ends in (inputs, self._outputs))
        step = Step(0, layers, self._backend, self._backend, flops, moved, reads, writes)
        return Outline("", tensors, [step], reads[: len(self._inputs)], writes)

    def _note(self, graph: Graph, subgraph: int, numbers: dict[Value, int], indices: dict[Node, int]) -> Sequence[int]:
        for node in graph.nodes:
            inputs = self._number(node.inputs, numbers)
            for body in node.op.graphs.values():
                self._subgraphs += 1
                numbers.update(zip(body.inputs.values(), inputs, strict=False))
                numbers.update(zip(node.outputs, self._note(body, self._subgraphs, numbers, indices), strict=False))
            if not node.op.graphs:
                indices[node] = len(self._nodes)
                self._nodes.append(_Noted(subgraph, node.op, node.origins, inputs, self._number(node.outputs, numbers)))
        return self._number(graph.outputs.values(), numbers)

    def _number(self, values: Iterable[Value], numbers: dict[Value, int]) -> tuple[int, ...]:
        found = []
        for value in values:
            if value not in numbers:
                numbers[value] = len(self._tensors)
                self._tensors.append((value.name, value.type, value.is_constant))
            found.append(numbers[value])
        return tuple(found)
