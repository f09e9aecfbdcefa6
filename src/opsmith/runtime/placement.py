"""Gives each node to the first backend that takes it, and keeps the reasons of those that do not."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opsmith.backends.interface import Backend
from opsmith.ir.errors import FallbackWarning, UnsupportedError
from opsmith.ir.graph import Graph, Node, Origin, listed

_MOST_LISTED = 10


@dataclass(frozen=True)
class Assignment:
    backend: Backend
    refusals: tuple[str, ...]  # from the backends before it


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


def _by_reason(refused: dict[Node, tuple[str, ...]]) -> list[str]:
    origins: defaultdict[tuple[str, ...], dict[Origin, None]] = defaultdict(dict)
    for node, refusals in refused.items():
        origins[refusals] |= dict.fromkeys(node.origins)
    lines = []
    for refusals, nodes in origins.items():
        more = f" and {len(nodes) - _MOST_LISTED} more" if len(nodes) > _MOST_LISTED else ""
        lines.append(f"{listed(list(nodes)[:_MOST_LISTED])}{more} ({', '.join(refusals)})")
    return lines
