"""What `cpu` supports, and the passes that it runs."""

import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path

import opsmith.backends.cpu.kernels  # noqa: F401  (they register themselves)
from opsmith.backends import tuned
from opsmith.backends.cpu import compiler
from opsmith.backends.cpu.cache import Cache, digest
from opsmith.backends.cpu.kernels.attention import attention
from opsmith.backends.cpu.lowering import Lowered, lower
from opsmith.backends.cpu.program import NativeProgram
from opsmith.backends.interface import Backend
from opsmith.codegen import llvm
from opsmith.ir import registry
from opsmith.ir.blame import blamed
from opsmith.ir.control import Control
from opsmith.ir.errors import Error, located
from opsmith.ir.fingerprint import fingerprint
from opsmith.ir.graph import Graph, Node
from opsmith.ir.measures import Measure
from opsmith.ir.types import TensorType
from opsmith.lang import targets
from opsmith.lang.values import DTYPES
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.quantized.node import Quantized, forms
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


class CpuBackend(Backend):
    """`target` is the host's best by default. With `checked`, kernels test the bounds of every load and store."""

    name = "cpu"

    def __init__(self, target: str | None = None, checked: bool | None = None) -> None:
        name = target or os.environ.get("OPSMITH_TARGET")
        self.target = targets.named(name) if name else llvm.host_targets()[0]
        self.checked = os.environ.get("OPSMITH_CHECKED", "0") not in ("", "0") if checked is None else checked

    def hardware(self) -> str:
        return f"{llvm.host_processor()}, {self.target.name} code"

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

    def prepare(self, graph: Graph, threads: int) -> NativeProgram:
        if self.target not in llvm.host_targets():
            runnable = ", ".join(target.name for target in llvm.host_targets())
            raise Error(f"this processor cannot run {self.target.name} code; it can run {runnable}")
        ends = len(graph.inputs), [value.type for value in graph.outputs.values()]
        if (key := self.plan_key(graph)) and (program := self.restore(key, *ends, threads)):
            return program
        cache = Cache()
        compiled = compiler.build(self.lower(graph), self.target, cache, key)
        cache.trim()
        return NativeProgram(compiled, *ends, threads, poisoned=self.checked)

    def restore(self, key: str, input_count: int, outputs: list[TensorType], threads: int) -> NativeProgram | None:
        compiled = compiler.restore(Cache(), key) if self.target in llvm.host_targets() else None
        return NativeProgram(compiled, input_count, outputs, threads, poisoned=self.checked) if compiled else None

    def identity(self) -> str | None:
        """A digest of all that shapes a plan, apart from the graph.

        None if code from outside opsmith takes part: anything may shape that, so only its trace can identify it.
        """
        kernels = (found.kernel for choices in tuned.registered.values() for found in choices)
        if not all(map(registry.is_built_in, itertools.chain(kernels, *forms.values()))):
            return None
        return digest(_own_source(), llvm.identity(self.target), str(self.checked))

    def plan_key(self, graph: Graph) -> str | None:
        identity = self.identity()
        ops = (node.op for part in graph.nested() for node in part.nodes)
        is_built_in = all(registry.is_built_in(type(op.op if isinstance(op, Quantized) else op)) for op in ops)
        return digest(fingerprint(graph), identity) if identity and is_built_in else None

    def optimize(self, graph: Graph) -> Graph:
        graph = within_subgraphs(graph, self.optimize)
        graph = fold_pads(fold_constants(strip_quantization(graph)))
        graph = expand(widen_halves(graph), keep=self._is_native)
        graph = recognise(graph, self._is_formula, lambda node: self._kernel(node) is attention)
        graph = hoist_activations(fold_channel_arithmetic(cancel_transposes(graph)))
        graph = rescale_in_32_bits(graph)
        graph = fuse_rows(graph, lambda node: self._kernel(node) in (Elementwise.kernel, Reduction.kernel))
        return fuse(graph, self._is_formula, self._takes_epilogue)

    def lower(self, graph: Graph) -> Lowered:
        with blamed(refusals_pass=True):  # passes call operators' own methods
            return lower(self.optimize(graph), self.target, self.checked)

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


@functools.cache
def _own_source() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))
