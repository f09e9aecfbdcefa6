"""Follows the source's tensors through the passes, so that overrides, reports and `compare` speak in its names."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from opsmith.ir.graph import Graph, Value
from opsmith.ops.views import Transpose


class Followed(Graph):
    """A graph that knows what each named tensor has become, up to the order of its axes. It has no state."""

    tensors: dict[str, Value]
    pinned: frozenset[str] = frozenset()  # the names of tensors that no pass may merge away or rescale

    @classmethod
    def of(cls, source: Graph, pinned: frozenset[str] = frozenset()) -> "Followed":
        """A copy, whose values can be named without touching the source."""
        source = source.stateless()
        given = [*source.inputs.values(), *source.constants()]
        copies = {value: Value(value.type, value.name, data=value.data) for value in given}
        for node in source.nodes:
            copies |= zip(node.outputs, node.with_inputs(copies[x] for x in node.inputs).outputs, strict=True)
        named = [(value.name, value) for value in copies if value.name]
        return cls.like(source, dict([*named, *source.inputs.items(), *source.outputs.items()]), pinned).rebuilt(copies)

    @classmethod
    def like(cls, graph: Graph, tensors: dict[str, Value], pinned: frozenset[str] = frozenset()) -> "Followed":
        result = cls(graph.inputs, graph.outputs, graph.name, graph.sizes)
        result.rules, result.tensors, result.pinned = graph.rules, tensors, pinned
        return result

    @cached_property
    def readers(self) -> Counter[Value]:
        """A pinned tensor has one more, so that no pass takes it for a node's own."""
        return super().readers + Counter(self.pinned_values)

    def rebuilt(self, replacements: Mapping[Value, Value]) -> "Followed":
        for old, new in replacements.items():
            if new.data is not None and not new.name and old.node and len(old.node.inputs) == 1:
                first = old.node.inputs[0]  # a weight that was transposed or cast keeps its name
                new.name = replacements.get(first, first).name
        tensors = {name: _untransposed(replacements.get(value, value)) for name, value in self.tensors.items()}
        return self.like(super().rebuilt(replacements), tensors, self.pinned)

    @property
    def pinned_values(self) -> set[Value]:
        return {self.tensors[name] for name in self.pinned & self.tensors.keys()}

    def names(self) -> dict[Value, str]:
        """A name for each tensor, made up from its node if it has none."""
        names: dict[Value, str] = {}
        for number, node in enumerate(self.nodes):
            stem = node.name or f"{node.op.kind}_{number}"
            names |= {value: value.name or f"{stem}:weight" for value in node.inputs if value.data is not None}
            names |= dict.fromkeys(node.outputs, f"{stem}:output")
        names |= {value: name for name, value in reversed(self.tensors.items())}
        return names | {value: name for name, value in (*self.outputs.items(), *self.inputs.items())}

    def finished(self, source: Graph) -> Graph:
        """A plain graph with the source's names and state."""
        made = {value for node in self.nodes for value in node.outputs}
        ends = self.inputs | self.outputs
        for name, value in self.tensors.items():
            if value in made and not value.name and name not in ends:
                value.name = name
        return with_state(self, source)


def with_state(graph: Graph, source: Graph, extra: Mapping[str, Value] | None = None) -> Graph:
    """The reverse of `source.stateless()`, for a graph that was made from that. It may get `extra` outputs."""
    inputs, outputs = list(graph.inputs.items()), list(graph.outputs.items())
    given, wanted = len(source.inputs), len(source.outputs)
    pairs = zip(source.state.items(), inputs[given:], outputs[wanted:], strict=False)
    state = {name: it._replace(before=before, after=after) for (name, it), (_, before), (_, after) in pairs}
    own = dict(inputs[:given] + inputs[given + len(state) :])
    results = dict(outputs[:wanted]) | dict(extra or {})
    return Graph(own, results, graph.name, graph.sizes, state, graph.rules, metadata=source.metadata)


def _untransposed(value: Value) -> Value:
    while value.node and isinstance(value.node.op, Transpose):
        value = value.node.inputs[0]
    return value
