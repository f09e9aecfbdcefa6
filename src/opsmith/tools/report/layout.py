"""A layered drawing of a graph: ranks from top to bottom, few crossings, and straight chains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

NODE_WIDTH, NODE_HEIGHT = 172, 40
_RANK_HEIGHT, _GAP = 62, 14
_SWEEPS = 4
_MOST_BENDS = 30_000  # beyond that, long edges go straight, behind whatever is in their way

Point = tuple[int, int]


@dataclass(eq=False)
class _Vertex:
    """A node, or the place where the edges from one node pass a rank."""

    rank: int
    width: int
    x: float = 0
    above: list["_Vertex"] = field(default_factory=list)
    below: list["_Vertex"] = field(default_factory=list)


def lay_out(count: int, edges: Sequence[tuple[int, int]]) -> tuple[list[Point], list[list[Point]]]:
    """The centre of each node, and the bends of each edge. An edge goes from a lower number to a higher one."""
    nodes = [_Vertex(rank, NODE_WIDTH) for rank in _ranks(count, edges)]
    trunks: list[list[_Vertex]] = [[] for _ in nodes]  # all the edges from a node share their bends
    routes: list[list[_Vertex]] = []
    spare = _MOST_BENDS
    for source, target in edges:
        trunk, span = trunks[source], nodes[target].rank - nodes[source].rank - 1
        if (missing := max(span - len(trunk), 0)) > spare:
            routes.append([])
            continue
        spare -= missing
        for _ in range(missing):
            last = trunk[-1] if trunk else nodes[source]
            trunk.append(_Vertex(last.rank + 1, 0))
            _join(last, trunk[-1])
        _join(trunk[span - 1] if span else nodes[source], nodes[target])
        routes.append(trunk[:span])

    by_rank = defaultdict(list)
    for vertex in (it for node, trunk in zip(nodes, trunks, strict=True) for it in (node, *trunk)):
        by_rank[vertex.rank].append(vertex)
    layers = [by_rank[rank] for rank in sorted(by_rank)]
    for sweep in range(2 * _SWEEPS + 1):
        for layer in reversed(layers) if sweep % 2 else layers:
            _arrange(layer, upwards=bool(sweep % 2))

    def point(vertex: _Vertex) -> Point:
        return round(vertex.x), vertex.rank * _RANK_HEIGHT

    return list(map(point, nodes)), [list(map(point, route)) for route in routes]


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """As early as a node's inputs allow; then, where that shortens edges, as late as its users allow."""
    ranks, inputs = [0] * count, [0] * count
    users: list[list[int]] = [[] for _ in range(count)]
    for source, target in sorted(edges):
        ranks[target] = max(ranks[target], ranks[source] + 1)
        inputs[target] += 1
        users[source].append(target)
    is_aside = [not it for it in inputs]  # a chain that hangs from nothing, such as an input and its conversion
    for node in range(count):
        if is_aside[node] and len(users[node]) == 1 and inputs[users[node][0]] == 1:
            is_aside[users[node][0]] = True
    for node in reversed(range(count)):
        if is_aside[node] and users[node]:
            ranks[node] = min(ranks[user] for user in users[node]) - 1
    return ranks


def _join(upper: _Vertex, lower: _Vertex) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _arrange(layer: list[_Vertex], upwards: bool) -> None:
    """Order a rank by its neighbours in the one before, and place it as near to them as its widths allow."""
    wanted = {}
    for vertex in layer:
        neighbours = vertex.below if upwards else vertex.above
        alike = [it for it in neighbours if it.width == vertex.width]  # so a chain is not bent by what bypasses it
        wanted[vertex] = fmean(it.x for it in alike or neighbours or [vertex])
    layer.sort(key=wanted.__getitem__)

    # Least squares under an ordering: neighbours that would collide move as one block. Nodes give way least.
    offsets, edge = [], 0.0
    blocks: list[tuple[float, float, int]] = []  # position, weight, length
    for vertex in layer:
        offsets.append(edge + vertex.width / 2)
        edge += vertex.width + _GAP
        position, weight, length = wanted[vertex] - offsets[-1], 1000.0 if vertex.width else 1.0, 1
        while blocks and blocks[-1][0] > position:
            other, its_weight, its_length = blocks.pop()
            position = (position * weight + other * its_weight) / (weight + its_weight)
            weight, length = weight + its_weight, length + its_length
        blocks.append((position, weight, length))
    positions = (position for position, _, length in blocks for _ in range(length))
    for vertex, position, offset in zip(layer, positions, offsets, strict=True):
        vertex.x = position + offset
