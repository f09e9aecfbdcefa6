"""The bounds-checked forms of `cpu` that the checker runs."""

import functools

from opsmith.backends.cache import Cache
from opsmith.backends.cpu import compiler
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.cpu.program import NativeProgram
from opsmith.backends.traces import Traces
from opsmith.codegen import llvm_ir
from opsmith.codegen.llvm import host_targets
from opsmith.ir.graph import Graph


class CheckedCpu(CpuBackend):
    """Keeps its hundreds of throwaway kernels out of the code cache.

    Kernels are chosen and traced as for `target`. With `imitated`, that is another processor, whose code is then made
    for this one.
    """

    def __init__(self, target: str, imitated: bool = False) -> None:
        super().__init__(target, checked=True)
        self._host = host_targets()[0] if imitated else self.target

    def identity(self) -> None:
        return None

    def traces(self) -> Traces:
        return Traces(self.name, self.target, True, lambda kernel, name, _: llvm_ir.module(kernel, name, self._host))

    def prepare(self, graph: Graph, threads: int) -> NativeProgram:
        nowhere = Cache()
        nowhere.folder = None
        compiled = compiler.build(self.lower(graph), self._host, nowhere)
        outputs = [y.type for y in graph.outputs.values()]
        return NativeProgram(compiled, len(graph.inputs), outputs, threads, poisoned=True)


@functools.cache
def widths() -> list[CheckedCpu]:
    return [CheckedCpu(target.name) for target in host_targets()]


@functools.cache
def imitations() -> list[CheckedCpu]:
    """Targets that have kernels of their own: a microcontroller without vectors, one with them, and VNNI."""
    names = {"cortex-m4", "cortex-m55", "avxvnni"} - {target.name for target in host_targets()}
    return [CheckedCpu(name, imitated=True) for name in sorted(names)]
