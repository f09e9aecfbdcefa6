"""Applies a rule to every node, inputs first."""

from collections import Counter
from collections.abc import Callable, Iterable

from opsmith.ir.control import Control
from opsmith.ir.graph import Graph, Node, Results, Value, as_results, originating

# Given a node and how often each value is read, what replaces its outputs; or None to keep it.
Rule = Callable[[Node, Counter[Value]], Results | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A rule sees each node with its inputs already rewritten. What it builds stands for the same source nodes."""
    return graph.rebuilt(replacements(graph.nodes, graph.readers, rule))


def replacements(nodes: Iterable[Node], read: Counter[Value], rule: Rule) -> dict[Value, Value]:
    """What becomes of the outputs of these nodes, where it is something new."""
    found: dict[Value, Value] = {}
    readers = Counter(read)
    for node in nodes:
        inputs = tuple(found.get(value, value) for value in node.inputs)
        current = node if inputs == node.inputs else node.with_inputs(inputs)
        with originating(*node.origins):
            results = rule(current, readers)
        for old, new in zip(node.outputs, current.outputs if results is None else as_results(results), strict=True):
            if new is not old:
                found[old] = new
                readers[new] += read[old]
    return found


def within_subgraphs(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph, with `change` applied to the subgraphs of its own nodes."""

    def rule(node: Node, _: object) -> Results | None:
        return Node(node.op.with_graphs(change), node.inputs).outputs if isinstance(node.op, Control) else None

    return rewrite(graph, rule) if any(node.op.graphs for node in graph.nodes) else graph
