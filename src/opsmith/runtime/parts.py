"""Cuts a graph into parts, each for one backend."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsmith.backends.catalogue import Unavailable
from opsmith.backends.guard import GuardedBackend
from opsmith.backends.interface import Backend, Program
from opsmith.backends.ref import RefBackend
from opsmith.ir.graph import Graph, Node, Value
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
    found = groups(graph.nodes, assignments)
    only = found[0][0] if found else default
    # A third party is promised that each output of its part is made by a node there, and is listed once.
    if len(found) <= 1 and not isinstance(only, GuardedBackend | Unavailable):
        return [Part(only, graph, tuple(graph.inputs.values()), tuple(graph.outputs.values()))]
    return [*(cut(graph, group) for group in found), *passed_through(graph)]


def groups(nodes: Sequence[Node], assignments: Mapping[Node, Assignment]) -> list[Group]:
    """Few groups of nodes on one backend, in an order that can run. With two backends, they are the fewest possible."""
    backends = list(dict.fromkeys(assignments[node].backend for node in nodes))
    if len(backends) <= 1:
        return [(backend, list(nodes)) for backend in backends]
    return min((_greedy(nodes, assignments, first) for first in backends), key=len)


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


def _greedy(nodes: Sequence[Node], assignments: Mapping[Node, Assignment], backend: Backend) -> list[Group]:
    """Stay with a backend for as long as any of its nodes can run. Nodes go by their positions."""
    positions = {node: position for position, node in enumerate(nodes)}
    waiting = [{positions[value.node] for value in node.inputs if value.node in positions} for node in nodes]
    readers: defaultdict[int, list[int]] = defaultdict(list)
    ready: defaultdict[Backend, list[int]] = defaultdict(list)
    for position, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(position)
        if not sources:
            ready[assignments[nodes[position]].backend].append(position)

    found: list[Group] = []
    while any(ready.values()):
        if not ready[backend]:
            backend = min((other for other in ready if ready[other]), key=lambda other: ready[other][0])
        found.append((backend, []))
        while ready[backend]:
            position = heapq.heappop(ready[backend])
            found[-1][1].append(nodes[position])
            for reader in readers[position]:
                waiting[reader].remove(position)
                if not waiting[reader]:
                    heapq.heappush(ready[assignments[nodes[reader]].backend], reader)
    return found


def _copy(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    copies = {value: Value(value.type, value.name) for value in inputs}
    fresh = {str(number): value for number, value in enumerate(copies.values())}
    for node in nodes:
        results = node.with_inputs(copies.get(value, value) for value in node.inputs).outputs
        for value, result in zip(node.outputs, results, strict=True):
            copies[value], result.name = result, value.name
    return Graph(fresh, {str(number): copies.get(value, value) for number, value in enumerate(outputs)})
