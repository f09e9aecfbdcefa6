"""The `ref` backend: each operator's NumPy reference, one after another, with no rewrites."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from opsmith.backends.interface import Backend, Program, Runner
from opsmith.ir import dims
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.types import Array


class RefBackend(Backend):
    name = "ref"
    is_slow = True

    def refusal(self, node: Node) -> None:
        return None

    def prepare(self, graph: Graph, threads: int) -> Program:
        return _Interpreted(graph)


class _Interpreted(Program):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def runner(self) -> Runner:
        return _Interpreter(self.graph)


class _Interpreter(Runner):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sizes: Mapping[str, int] = {}

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(self.graph.inputs.values(), inputs, strict=True))
        unread = Counter(self.graph.readers)

        def read(value: Value) -> Array:
            if value.data is not None:
                return value.data
            unread[value] -= 1
            return arrays[value] if unread[value] else arrays.pop(value)

        for node in self.graph.nodes:
            with located(node.label):
                arrays |= zip(node.outputs, self._evaluate(node, [read(value) for value in node.inputs]), strict=True)
        # Copied, since a result may be a view of an input or of a weight.
        return [np.array(read(value), order="C") for value in self.graph.outputs.values()]

    def _evaluate(self, node: Node, inputs: list[Array]) -> list[Array]:
        op = node.op.sized(self.sizes) if self.sizes and node.op.is_symbolic else node.op
        results = op.evaluate(inputs, [value.type for value in node.outputs])
        for result, value in zip(results, node.outputs, strict=True):
            if result.shape != (expected := value.type.sized(self.sizes)):
                raise Error(
                    f"{op.kind}.reference gives shape {dims.show(result.shape)}, but infer says {dims.show(expected)}"
                )
        return results
