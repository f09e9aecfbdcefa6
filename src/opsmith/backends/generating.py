"""What the backends that generate their code share: which nodes they take, and the passes that they run."""

import os
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

from opsmith.backends import tuned
from opsmith.backends.interface import Backend
from opsmith.backends.lowering import Lowered, lower
from opsmith.backends.traces import Traces
from opsmith.ir.blame import blamed
from opsmith.ir.control import Control
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph, Node
from opsmith.ir.measures import Measure
from opsmith.lang.targets import Target
from opsmith.lang.values import DTYPES
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.reduce import Reduction
from opsmith.passes.activations import hoist_activations
from opsmith.passes.composition import composition, expand
from opsmith.passes.constants import fold_constants
from opsmith.passes.convolutions import fold_channel_arithmetic, fold_pads
from opsmith.passes.fusion import fuse
from opsmith.passes.halves import in_float32, widen_halves
from opsmith.passes.patterns import recognise
from opsmith.passes.quantization import strip_quantization
from opsmith.passes.rescaling import rescale_in_32_bits
from opsmith.passes.rewriting import within_subgraphs
from opsmith.passes.rows import fuse_rows
from opsmith.passes.transposes import cancel_transposes


class GeneratingBackend(Backend):
    target: Target
    checked: bool  # kernels test the bounds of every load and store

    @abstractmethod
    def traces(self) -> Traces:
        """With none made yet."""

    def refusal(self, node: Node) -> str | None:
        for value in (*node.inputs, *node.outputs):
            if value.dtype.name not in DTYPES:
                return f"it has no {'sequences' if value.dtype == object else value.dtype.name + ' kernels'}"
        for inner in (inner for graph in node.op.graphs.values() for inner in graph.nodes):
            if reason := self.refusal(inner):
                return f"{inner.label}: {reason}"
        wide = in_float32(node) or node
        if self._is_native(wide):
            return None
        parts = expand(strip_quantization(composition(wide)), self._is_native).nodes if node.op.compose else [node]
        for part in parts:
            if part is node or not self._is_native(part):
                return f"it has no kernel for {part.op.kind} on {', '.join(str(value.type) for value in part.inputs)}"
        return None

    def for_threads(self, threads: int) -> Self:
        """The backend whose plans suit so many threads. Any plan runs on any number, with the same results."""
        return self

    def optimize(self, graph: Graph) -> Graph:
        graph = within_subgraphs(graph, self.optimize)
        graph = fold_pads(fold_constants(strip_quantization(graph)))
        graph = expand(widen_halves(graph, self._reads_halves), keep=self._is_native)
        graph = recognise(graph, self._is_formula, self._is_attention)
        graph = hoist_activations(fold_channel_arithmetic(cancel_transposes(graph)))
        graph = rescale_in_32_bits(graph)
        graph = fuse_rows(graph, lambda node: self._kernel(node) in (Elementwise.kernel, Reduction.kernel))
        return fuse(graph, self._is_formula, self._takes_epilogue)

    def lower(self, graph: Graph) -> Lowered:
        with blamed(refusals_pass=True):  # passes call operators' own methods
            return lower(self.optimize(graph), self.traces())

    @abstractmethod
    def _is_attention(self, node: Node) -> bool:
        """Whether it has a kernel of its own for this attention, so that it is worth recognising."""

    def _reads_halves(self, node: Node) -> bool:
        return (found := self._implementation(node)) is not None and found.takes_halves

    def _is_native(self, node: Node) -> bool:
        return isinstance(node.op, Control | Measure) or bool(node.op.view or node.op.parts or self._kernel(node))

    def _is_formula(self, node: Node) -> bool:
        return self._kernel(node) is Elementwise.kernel

    def _takes_epilogue(self, node: Node) -> bool:
        return (found := self._implementation(node)) is not None and found.takes_epilogue

    def _kernel(self, node: Node) -> Callable[..., object] | None:
        return found.kernel if (found := self._implementation(node)) else None

    def _implementation(self, node: Node) -> tuned.Implementation | None:
        with located(node.label), blamed():
            return tuned.implementation(self.name, self.target, node.op, node.inputs)


def checked_by_default() -> bool:
    return os.environ.get("OPSMITH_CHECKED", "0") not in ("", "0")
