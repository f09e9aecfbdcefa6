"""Gives each node to the first backend that takes it, and cuts the graph where the backend changes."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opsmith.backends.interface import Backend
from opsmith.ir.errors import FallbackWarning, UnsupportedError
from opsmith.ir.graph import Graph, Node, Origin, Value, listed

_MOST_LISTED = 10


@dataclass(frozen=True)
class Assignment:
    backend: Backend
    refusals: tuple[str, ...]  # from the backends before it


@dataclass(frozen=True)
class Part:
    """Neighbouring nodes on one backend. Its inputs are numbers into the list of a run's arrays."""

    backend: Backend
    graph: Graph
    inputs: tuple[int, ...]


def assign(graph: Graph, backends: Sequence[Backend]) -> dict[Node, Assignment]:
    assignments, homeless = {}, {}
    for node in graph.nodes:
        refusals: tuple[str, ...] = ()
        for backend in backends:
            if (reason := backend.refusal(node)) is None:
                assignments[node] = Assignment(backend, refusals)
                break
            refusals += (f"{backend.name}: {reason}",)
        else:
            homeless[node] = refusals
    if homeless:
        raise UnsupportedError("\n  ".join(["no backend can run these nodes:", *_by_reason(homeless)]))
    return assignments


def warn_of_fallbacks(assignments: dict[Node, Assignment]) -> None:
    if slow := {node: it.refusals for node, it in assignments.items() if it.backend.is_slow and it.refusals}:
        message = f"these nodes run on the slow reference backend: {'; '.join(_by_reason(slow))}"
        warnings.warn(message, FallbackWarning, stacklevel=4)


def split(graph: Graph, assignments: dict[Node, Assignment], default: Backend) -> list[Part]:
    """A run's arrays are the graph's inputs, then the outputs of each part. The last part gives the graph's."""
    runs = [(b, list(nodes)) for b, nodes in itertools.groupby(graph.nodes, lambda node: assignments[node].backend)]
    if len(runs) <= 1:
        return [Part(runs[0][0] if runs else default, graph, tuple(range(len(graph.inputs))))]

    last_reader = {value: number for number, (_, nodes) in enumerate(runs) for node in nodes for value in node.inputs}
    last_reader |= dict.fromkeys(graph.outputs.values(), len(runs) - 1)
    slots = {value: slot for slot, value in enumerate(graph.inputs.values())}
    parts = []
    for number, (backend, nodes) in enumerate(runs):
        results = [value for node in nodes for value in node.outputs if last_reader.get(value, 0) > number]
        if number == len(runs) - 1:
            results = list(graph.outputs.values())
        read = [*(value for node in nodes for value in node.inputs), *results]
        given = [value for value in dict.fromkeys(read) if value in slots]
        parts.append(Part(backend, _cut(nodes, given, results), tuple(slots[value] for value in given)))
        slots |= zip(results, itertools.count(len(slots)))
    return parts


def _cut(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """A copy with inputs of its own, so that no pass looks past them."""
    copies = {value: Value(value.type, value.name) for value in inputs}
    fresh = {str(number): value for number, value in enumerate(copies.values())}
    for node in nodes:
        copies |= zip(node.outputs, node.with_inputs(copies.get(v, v) for v in node.inputs).outputs, strict=True)
    return Graph(fresh, {str(number): copies.get(value, value) for number, value in enumerate(outputs)})


def _by_reason(refused: dict[Node, tuple[str, ...]]) -> list[str]:
    origins: defaultdict[tuple[str, ...], dict[Origin, None]] = defaultdict(dict)
    for node, refusals in refused.items():
        origins[refusals] |= dict.fromkeys(node.origins)
    lines = []
    for refusals, nodes in origins.items():
        more = f" and {len(nodes) - _MOST_LISTED} more" if len(nodes) > _MOST_LISTED else ""
        lines.append(f"{listed(list(nodes)[:_MOST_LISTED])}{more} ({', '.join(refusals)})")
    return lines
