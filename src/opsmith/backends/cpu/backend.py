"""The `cpu` backend: machine code through LLVM."""

import copy
import functools
import itertools
import os
from pathlib import Path
from typing import Self

import opsmith.backends.cpu.kernels  # noqa: F401  (they register themselves)
from opsmith.backends import tuned
from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu import compiler
from opsmith.backends.cpu.chaining import MOST_THREADS, chain_layers
from opsmith.backends.cpu.kernels.attention import attention
from opsmith.backends.cpu.program import NativeProgram
from opsmith.backends.generating import GeneratingBackend, checked_by_default
from opsmith.backends.traces import Traces
from opsmith.codegen import llvm, llvm_ir
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.fingerprint import fingerprint
from opsmith.ir.graph import Graph, Node
from opsmith.ir.types import TensorType
from opsmith.lang import targets
from opsmith.ops.quantized.node import forms, is_all_built_in


class CpuBackend(GeneratingBackend):
    """`target` is the host's best by default. With `checked`, kernels test the bounds of every load and store."""

    name = "cpu"
    _chains = True

    def __init__(self, target: str | None = None, checked: bool | None = None) -> None:
        name = target or os.environ.get("OPSMITH_TARGET")
        self.target = targets.named(name) if name else llvm.host_targets()[0]
        self.checked = checked_by_default() if checked is None else checked

    def hardware(self) -> str:
        return f"{llvm.host_processor()}, {self.target.name} code"

    def optimize(self, graph: Graph) -> Graph:
        graph = super().optimize(graph)
        return chain_layers(graph, self.target) if self._chains else graph

    def for_threads(self, threads: int) -> Self:
        suited = copy.copy(self)
        suited._chains = threads <= MOST_THREADS
        return suited

    def prepare(self, graph: Graph, threads: int) -> NativeProgram:
        if not llvm.runs_here(self.target):
            runnable = ", ".join(target.name for target in llvm.host_targets())
            raise Error(f"this processor cannot run {self.target.name} code; it can run {runnable}")
        ends = len(graph.inputs), [value.type for value in graph.outputs.values()]
        suited = self.for_threads(threads)
        if (key := suited.plan_key(graph)) and (program := self.restore(key, *ends, threads)):
            return program
        cache = Cache()
        compiled = compiler.build(suited.lower(graph), self.target, cache, key)
        cache.trim()
        return NativeProgram(compiled, *ends, threads, poisoned=self.checked)

    def restore(self, key: str, input_count: int, outputs: list[TensorType], threads: int) -> NativeProgram | None:
        compiled = compiler.restore(Cache(), key) if llvm.runs_here(self.target) else None
        return NativeProgram(compiled, input_count, outputs, threads, poisoned=self.checked) if compiled else None

    def identity(self) -> str | None:
        """A digest of all that shapes a plan, apart from the graph.

        None if code from outside opsmith takes part: anything may shape that, so only its trace can identify it.
        """
        kernels = (found.kernel for choices in tuned.registered.values() for found in choices)
        if not all(map(registry.is_built_in, itertools.chain(kernels, *forms.values()))):
            return None
        return digest(_own_source(), llvm.identity(self.target), str((self.checked, self._chains)))

    def plan_key(self, graph: Graph) -> str | None:
        identity = self.identity()
        return digest(fingerprint(graph), identity) if identity and is_all_built_in(graph) else None

    def traces(self) -> Traces:
        return Traces(self.name, self.target, self.checked, llvm_ir.module)

    def _is_attention(self, node: Node) -> bool:
        return self._kernel(node) is attention


@functools.cache
def _own_source() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))
