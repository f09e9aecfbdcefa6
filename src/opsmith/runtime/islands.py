"""Finds the stretches of a graph that are too small to be worth sending to a device."""

from collections import Counter
from collections.abc import Iterator, Mapping

from opsmith.backends.interface import Backend
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node


def tiny_islands(graph: Graph, backend: Backend, homes: Mapping[Node, Backend]) -> Iterator[list[Node]]:
    """An island is connected nodes of `backend` that border on another's. Free dimensions count at typical sizes."""
    if not backend._least_work(0):
        return
    neighbours: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for source in graph.sources(node) & neighbours.keys():
            neighbours[node].append(source)
            neighbours[source].append(node)
    seen: set[Node] = set()
    for start in graph.nodes:
        if homes[start] is not backend or start in seen:
            continue
        island = [start]
        seen.add(start)
        for node in island:
            for other in neighbours[node]:
                if homes[other] is backend and other not in seen:
                    seen.add(other)
                    island.append(other)
        has_shore = any(homes[other] is not backend for node in island for other in neighbours[node])
        if has_shore and sum(map(_work, island)) < backend._least_work(_crossing_bytes(graph, island)):
            yield island


def _work(node: Node) -> int:
    if node.op.view:
        return 0
    written = sum(dims.typical(value.type.size) for value in node.outputs)
    return max(dims.typical(node.flops), written)


def _crossing_bytes(graph: Graph, island: list[Node]) -> int:
    made = {value for node in island for value in node.outputs}
    read = Counter(value for node in island for value in node.inputs)
    inputs = [value for value in read if value not in made and not value.is_constant]
    outputs = [value for value in made if graph.readers[value] > read[value]]
    return sum(dims.typical(value.type.nbytes) for value in (*inputs, *outputs))
