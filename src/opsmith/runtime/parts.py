"""Cuts a graph into parts, each for one backend."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsmith.backends.catalogue import Unavailable
from opsmith.backends.guard import GuardedBackend
from opsmith.backends.interface import Backend, Program
from opsmith.backends.ref import RefBackend
from opsmith.ir.graph import Graph, Node, Value, detached, numbered
from opsmith.ir.measures import measuring_outputs
from opsmith.runtime.placement import Assignment

Group = tuple[Backend, list[Node]]


@dataclass(frozen=True)
class Part:
    """`inputs` and `outputs` are the whole graph's values that those of `graph` stand for."""

    backend: Backend
    graph: Graph
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def prepare(self, threads: int) -> Program:
        return self.backend.prepare(self.graph, threads)


def split(graph: Graph, assignments: Mapping[Node, Assignment], default: Backend) -> list[Part]:
    """The parts in an order that can run. `default` gets a graph that has no nodes."""
    backends = {assignment.backend for assignment in assignments.values()}
    only = next(iter(backends), default)
    # A third party is promised that each output of its part is made by a node there, and is listed once.
    has_boxes = any(value.dtype == object for value in (*graph.inputs.values(), *graph.outputs.values()))
    if len(backends) <= 1 and not has_boxes and not isinstance(only, GuardedBackend | Unavailable):
        return [Part(only, graph, tuple(graph.inputs.values()), tuple(graph.outputs.values()))]
    return [*(cut(graph, group) for group in groups(graph, graph.nodes, assignments)), *passed_through(graph)]


def groups(graph: Graph, nodes: Sequence[Node], assignments: Mapping[Node, Assignment]) -> list[Group]:
    """Few groups of nodes on one backend, in an order that can run. With two backends, they are the fewest possible.

    No group needs a size that it measures itself, so to its backend a run-time size is one more free dimension.
    """
    backends = list(dict.fromkeys(assignments[node].backend for node in nodes))
    if len(backends) <= 1 and not graph.sizes:
        return [(backend, list(nodes)) for backend in backends]
    return min((_greedy(graph, nodes, assignments, first) for first in backends), key=len)


def cut(graph: Graph, group: Group) -> Part:
    """A copy with inputs of its own, so that no pass looks past them. It outputs what others read."""
    backend, nodes = group
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = Counter(value for node in nodes for value in node.inputs)
    inputs = tuple(value for value in read if value not in made and value.data is None)
    outputs = tuple(value for value in made if graph.readers[value] > read[value])
    return Part(backend, _copy(nodes, inputs, outputs), inputs, outputs)


def passed_through(graph: Graph) -> list[Part]:
    """A last part that copies the outputs that are really inputs or constants, if there are any."""
    given = set(graph.inputs.values())
    outputs = tuple(value for value in dict.fromkeys(graph.outputs.values()) if value in given or value.node is None)
    inputs = tuple(value for value in outputs if value in given)
    return [Part(RefBackend(), _copy([], inputs, outputs), inputs, outputs)] if outputs else []


def _greedy(
    graph: Graph, nodes: Sequence[Node], assignments: Mapping[Node, Assignment], backend: Backend
) -> list[Group]:
    """Stay with a backend for as long as any of its nodes can run. Nodes go by their positions."""
    positions = {node: position for position, node in enumerate(nodes)}
    waiting = [{positions[maker] for maker in graph.sources(node) if maker in positions} for node in nodes]
    readers: defaultdict[int, list[int]] = defaultdict(list)
    ready: defaultdict[Backend, list[int]] = defaultdict(list)
    for position, earlier in enumerate(waiting):
        for source in earlier:
            readers[source].append(position)
        if not earlier:
            ready[assignments[nodes[position]].backend].append(position)

    def release(position: int) -> None:
        for reader in readers[position]:
            waiting[reader].remove(position)
            if not waiting[reader]:
                heapq.heappush(ready[assignments[nodes[reader]].backend], reader)

    found: list[Group] = []
    while any(ready.values()):
        if not ready[backend]:
            backend = min((other for other in ready if ready[other]), key=lambda other: ready[other][0])
        found.append((backend, group := []))
        while ready[backend]:
            group.append(nodes[position := heapq.heappop(ready[backend])])
            if not group[-1].op.measures:
                release(position)
        for node in group:
            if node.op.measures:
                release(positions[node])
    return found


def _copy(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    copies = detached(nodes, inputs)
    sizes = {name: copies[value] for node in nodes for name, value in measuring_outputs(node).items()}
    return Graph(numbered(copies[x] for x in inputs), numbered(copies.get(y, y) for y in outputs), sizes=sizes)
