"""Callbacks around each node of the source file. Each runs alone, so its tensors exist as the file has them."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opsmith.backends.guard import read_only
from opsmith.backends.interface import Program, Runner
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.ir.measures import measuring_outputs
from opsmith.ir.types import Array
from opsmith.runtime import parts
from opsmith.runtime.pipeline import Stage
from opsmith.runtime.placement import Assignment

Callback: TypeAlias = Callable[[Origin, dict[str, Array]], object]


def observed_stages(
    graph: Graph, assignments: Mapping[Node, Assignment], before: Callback | None, after: Callback | None
) -> list[Stage]:
    names = _names(graph)
    stages: list[Stage] = []
    for nodes in source_nodes(graph):
        origin = nodes[0].origins[0]
        cuts = [parts.cut(graph, group) for group in parts.groups(graph, nodes, assignments)]
        made = [value for part in cuts for value in part.outputs]
        inputs = {names[value]: value for part in cuts for value in part.inputs if value not in made}
        # Only what leaves the node is the file's: a border between backends may lie inside it, in another layout.
        inside = [value for node in nodes for value in (*node.inputs, *measuring_outputs(node).values())]
        outputs = {names[value]: value for value in made if graph.readers[value] > inside.count(value)}
        stages += [*_watch(before, origin, inputs), *cuts, *_watch(after, origin, outputs)]
    return [*stages, *parts.passed_through(graph)]


def _names(graph: Graph) -> dict[Value, str]:
    names = {value: name for name, value in (*graph.outputs.items(), *graph.inputs.items())}
    for number, value in enumerate(value for node in graph.nodes for value in node.outputs):
        names[value] = value.name or names.get(value) or f"%{number}"
    return names


def source_nodes(graph: Graph) -> Iterable[list[Node]]:
    """The nodes that each source node became, in an order that can run."""
    # By identity: nodes without a name have equal origins.
    members: defaultdict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[id(node.origins[0])].append(node)
    groups = list(members.values())
    number = {node: position for position, nodes in enumerate(groups) for node in nodes}
    sources = {
        position: {number[maker] for node in nodes for maker in graph.sources(node) if maker in number} - {position}
        for position, nodes in enumerate(groups)
    }
    sorter = graphlib.TopologicalSorter(sources)
    try:
        sorter.prepare()
    except graphlib.CycleError:  # no file gives this, but a graph that reuses an origin can
        yield from ([node] for node in graph.nodes)
        return
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        sorter.done(position := heapq.heappop(ready))
        yield groups[position]


def _watch(callback: Callback | None, origin: Origin, tensors: Mapping[str, Value]) -> list[Stage]:
    return [] if callback is None else [_Watch(_Call(callback, origin, tuple(tensors)), tuple(tensors.values()))]


@dataclass(frozen=True)
class _Call(Program, Runner):
    """It has no working memory, so it is its own runner."""

    callback: Callback
    origin: Origin
    names: tuple[str, ...]

    def runner(self) -> Runner:
        return self

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.callback(self.origin, dict(zip(self.names, map(read_only, inputs), strict=True)))
        return []


@dataclass(frozen=True)
class _Watch:
    """A stage that reads tensors and makes none."""

    call: _Call
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()

    def prepare(self, threads: int) -> Program:
        return self.call
