"""Applies a rule to every node, inputs first."""

from collections import Counter
from collections.abc import Callable

from opsmith.ir.graph import Graph, Node, Results, Value, as_results, originating

# Given a node and how often each value is read, what replaces its outputs; or None to keep it.
Rule = Callable[[Node, Counter[Value]], Results | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A rule sees each node with its inputs already rewritten. What it builds stands for the same source nodes."""
    replacements: dict[Value, Value] = {}
    readers = Counter(graph.readers)
    for node in graph.nodes:
        inputs = tuple(replacements.get(value, value) for value in node.inputs)
        current = node if inputs == node.inputs else node.with_inputs(inputs)
        with originating(*node.origins):
            results = rule(current, readers)
        for old, new in zip(node.outputs, current.outputs if results is None else as_results(results), strict=True):
            if new is not old:
                replacements[old] = new
                readers[new] += graph.readers[old]
    outputs = {name: replacements.get(value, value) for name, value in graph.outputs.items()}
    return Graph(graph.inputs, outputs, graph.name)
