"""What a graph holds and how it would run, found without compiling any machine code."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opsmith.backends.generating import GeneratingBackend
from opsmith.backends.interface import Backend
from opsmith.codegen import llvm
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.types import is_float, unbroadcast
from opsmith.lang.targets import Target
from opsmith.runtime import parts, placement
from opsmith.runtime.observing import source_nodes


@dataclass
class NodeSummary:
    """One node of the source file."""

    backends: dict[str, None] = field(default_factory=dict)
    refusals: dict[str, None] = field(default_factory=dict)
    kernels: list[int] = field(default_factory=list)  # none if it was folded away or became addressing


@dataclass(frozen=True)
class KernelSummary:
    name: str
    ir: str
    target: Target

    def assembly(self) -> str:
        if self.target.device:
            raise Error(f"{self.name} is compiled by the OpenCL driver; --ir prints its source")
        return llvm.assembly(self.ir, self.target)


@dataclass(frozen=True)
class Summary:
    parameters: int
    flops: Dim
    arena_bytes: int | None  # at a batch of 1, if that is free; None while it depends on other sizes
    live_bytes: int | None  # likewise; the largest sum of the file's intermediate tensors that are alive at once
    nodes: dict[Origin, NodeSummary]
    kernels: list[KernelSummary]

    @property
    def operators(self) -> dict[str, int]:
        return dict(Counter(origin.kind for origin in self.nodes).most_common())

    def find_kernels(self, wanted: str) -> list[KernelSummary]:
        """The kernels of the node with this name, or the kernel with this number."""
        named = [node for origin, node in self.nodes.items() if origin.name == wanted]
        if numbers := dict.fromkeys(number for node in named for number in node.kernels):
            return [self.kernels[number] for number in numbers]
        if named:
            raise Error(
                f"node {wanted!r} has no kernel: it was folded away, is only a view, or runs on another backend"
            )
        if wanted not in map(str, range(len(self.kernels))):
            raise Error(f"{wanted!r} is neither a node's name nor the number of one of the {len(self.kernels)} kernels")
        return [self.kernels[int(wanted)]]


def summarize(graph: Graph, backends: Sequence[Backend], threads: int) -> Summary:
    first_run = {graph.growth.length: 0} if graph.growth else {}
    sizes, graph = _batch_of_one(graph, first_run), graph.stateless()
    assignments = placement.assign(graph, backends)
    nodes: dict[Origin, NodeSummary] = {}
    for node, assignment in assignments.items():
        inner = [it for graph in node.op.graphs.values() for part in graph.nested() for it in part.nodes]
        for origin in (origin for it in (node, *inner) for origin in it.origins):
            nodes.setdefault(origin, NodeSummary()).backends[assignment.backend.name] = None
            nodes[origin].refusals |= dict.fromkeys(assignment.refusals)

    kernels: list[KernelSummary] = []
    arena_bytes = 0
    for part in parts.split(graph, assignments, backends[0]):
        if isinstance(part.backend, GeneratingBackend):
            lowered = part.backend.for_threads(threads).lower(part.graph)
            arena_bytes += 0 if sizes is None else lowered.plan.arena_bytes(sizes, threads)
            for launch in (it for it in lowered.plan.launches if it.kernel in lowered.modules):
                for origin in launch.origins:
                    nodes[origin].kernels.append(len(kernels))
                kernels.append(KernelSummary(launch.kernel, lowered.modules[launch.kernel], part.backend.target))

    constants = dict.fromkeys(value for part in graph.nested() for value in part.constants())
    weights = [value.data for value in constants if value.data is not None and is_real(value)]
    parameters = sum(unbroadcast(weight).size for weight in weights)
    arena, live = (None, None) if sizes is None else (arena_bytes, _live_bytes(graph, sizes))
    flops = sum(node.flops for node in graph.nodes)
    if dims.symbols(flops) <= first_run.keys():
        flops = dims.evaluate(flops, first_run)
    return Summary(parameters, flops, arena, live, nodes, kernels)


def _batch_of_one(graph: Graph, known: dict[str, int]) -> dict[str, int] | None:
    """Sizes to state memory for, if nothing is free but a batch: the first of several axes."""
    shapes = [value.shape for value in graph.inputs.values()]
    if graph.sizes or any(dims.symbols(size) - known.keys() for shape in shapes for size in (shape[1:] or shape)):
        return None
    sizes = {name: 1 for shape in shapes if shape for name in dims.symbols(shape[0])} | known
    return None if any(rule.condition.failure(sizes) for rule in graph.rules) else sizes


def _live_bytes(graph: Graph, sizes: Mapping[str, int]) -> int:
    """Inputs and outputs are the caller's, so they count neither here nor in the arena."""
    lifetimes: dict[Value, tuple[int, int]] = {}
    steps = {node: step for step, nodes in enumerate(source_nodes(graph)) for node in nodes}
    for node, step in steps.items():
        for value in node.inputs:
            if value.node in steps and steps[value.node] != step:
                lifetimes[value] = steps[value.node], step
    changes = [0] * (len(steps) + 1)
    for value in lifetimes.keys() - set(graph.outputs.values()):
        (first, last), nbytes = lifetimes[value], dims.evaluate(value.type.nbytes, sizes)
        changes[first] += nbytes
        changes[last + 1] -= nbytes
    return max(itertools.accumulate(changes))


def is_real(value: Value) -> bool:
    return is_float(value.dtype) or value.type.quantization is not None
