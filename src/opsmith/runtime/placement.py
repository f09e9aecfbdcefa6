"""Gives each node to the first backend that takes it, and keeps the reasons of those that do not."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsmith.backends.interface import Backend, Refused
from opsmith.ir.errors import FallbackWarning, UnsupportedError, warn
from opsmith.ir.graph import Graph, Node, Origin, listed
from opsmith.runtime.islands import tiny_islands

_MOST_LISTED = 10
_TINY = "it is too little work to be worth a transfer"


@dataclass(frozen=True)
class Assignment:
    backend: Backend
    refusals: tuple[str, ...]  # from the backends before it


Vetoes = Mapping[tuple[Backend, Node], str]  # refusals that `refusal` itself does not give


def assign(graph: Graph, backends: Sequence[Backend], vetoes: Vetoes | None = None) -> dict[Node, Assignment]:
    vetoes = dict(vetoes or {})
    assignments, homeless = {}, {}
    for node in graph.nodes:
        backend, refusals = _first_to_take(node, backends, vetoes)
        if backend:
            assignments[node] = Assignment(backend, refusals)
        else:
            homeless[node] = refusals
    if homeless:
        raise UnsupportedError("\n  ".join(["no backend can run these nodes:", *_by_reason(homeless)]))
    for backend in backends:
        for island in tiny_islands(graph, backend, {node: it.backend for node, it in assignments.items()}):
            refusing = vetoes | {(backend, node): _TINY for node in island}
            takers = {node: _first_to_take(node, backends, refusing) for node in island}
            moved = {node: Assignment(it, refusals) for node, (it, refusals) in takers.items() if it and not it.is_slow}
            if len(moved) == len(island):
                assignments, vetoes = assignments | moved, refusing
    return assignments


def vetoes_of(refused: Refused, assignments: Mapping[Node, Assignment]) -> Vetoes:
    """The nodes that a backend has given back. If it names none of its own, it gives back all."""
    held = [(it.backend, node) for node, it in assignments.items() if it.backend is refused.backend]
    # By identity: nodes without a name have equal origins.
    reasons = {id(origin): reason for origins, reason in refused.reasons for origin in origins}
    found = {}
    for backend, node in held:
        inner = (it for graph in node.op.graphs.values() for part in graph.nested() for it in part.nodes)
        for origin in (origin for it in (node, *inner) for origin in it.origins if id(origin) in reasons):
            found[backend, node] = reasons[id(origin)]
    return found or dict.fromkeys(held, str(refused))


def lacks_of_room(backends: Sequence[Backend], assignments: Mapping[Node, Assignment]) -> Vetoes:
    """The nodes that passed a device by, because they are too large for it."""
    return {
        (backend, node): reason
        for node, assignment in assignments.items()
        for backend in backends[: len(assignment.refusals)]
        if (reason := backend._lack_of_room(node))
    }


def spare_backends(graph: Graph, backends: Sequence[Backend], assignments: Mapping[Node, Assignment]) -> list[Backend]:
    """Those for a run that outgrows the first device in use. There are none if no run can."""
    used = {it.backend for it in assignments.values()}
    device = next((backend for backend in backends if backend._has_little_room and backend in used), None)
    if device is None or device is backends[-1]:
        return []
    values = (value for part in graph.nested() for node in part.nodes for value in (*node.inputs, *node.outputs))
    can_grow = any(not isinstance(size, int) for value in values for size in value.shape)
    return [backend for backend in backends if backend is not device] if can_grow else []


def warn_of_vetoes(vetoes: Vetoes) -> None:
    if refused := {node: (f"{backend.name}: {reason}",) for (backend, node), reason in vetoes.items()}:
        message = f"these nodes go to the next backend: {'; '.join(_by_reason(refused))}"
        warn(message, FallbackWarning)


def warn_of_fallbacks(assignments: dict[Node, Assignment]) -> None:
    if slow := {node: it.refusals for node, it in assignments.items() if it.backend.is_slow and it.refusals}:
        message = f"these nodes run on the slow reference backend: {'; '.join(_by_reason(slow))}"
        warn(message, FallbackWarning)


def _first_to_take(node: Node, backends: Sequence[Backend], vetoes: Vetoes) -> tuple[Backend | None, tuple[str, ...]]:
    refusals: tuple[str, ...] = ()
    for backend in backends:
        if (reason := vetoes.get((backend, node)) or backend.refusal(node)) is None:
            return backend, refusals
        refusals += (f"{backend.name}: {reason}",)
    return None, refusals


def _by_reason(refused: Mapping[Node, tuple[str, ...]]) -> list[str]:
    origins: defaultdict[tuple[str, ...], dict[Origin, None]] = defaultdict(dict)
    for node, refusals in refused.items():
        origins[refusals] |= dict.fromkeys(node.origins)
    lines = []
    for refusals, nodes in origins.items():
        more = f" and {len(nodes) - _MOST_LISTED} more" if len(nodes) > _MOST_LISTED else ""
        lines.append(f"{listed(list(nodes)[:_MOST_LISTED])}{more} ({', '.join(refusals)})")
    return lines
