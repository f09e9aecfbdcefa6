"""Makes the nodes of a graph again, with other sizes."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opsmith.formats.limits import plausible
from opsmith.formats.osm import checks
from opsmith.formats.osm.operators import attributes_of
from opsmith.formats.osm.substitution import Substitution, UnknownSizeError
from opsmith.ir.conditions import Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import If
from opsmith.ir.dims import Expr
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.measures import measuring_outputs
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType


@dataclass
class Copier:
    """For one graph. A subgraph gets its own."""

    dim: Substitution
    values: dict[Value, Value] = field(default_factory=dict)
    sizes: dict[str, Value] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def copy(self, nodes: Iterable[Node], rules: Iterable[Rule], is_certain: bool) -> None:
        """`is_certain` says that the nodes run whenever the model does."""
        waiting = list(rules)
        for node in nodes:
            with located(node.label):
                results = self._results(node, list(map(self.value, node.inputs)), is_certain)
            for old, new in zip(node.outputs, results, strict=True):
                if new.node and not new.name:
                    new.name = old.name
                self.values.setdefault(old, new)  # it may be an input now
        for label, it in waiting:
            with contextlib.suppress(UnknownSizeError):  # it is about a part that is cut away
                self.require(Rule(label, replace(it, left=self.dim(it.left), right=self.dim(it.right))), is_certain)

    def require(self, rule: Rule, is_certain: bool) -> None:
        it = rule.condition
        if not isinstance(difference := it.left - it.right, Expr):
            if difference == 0 or (difference > 0 and not it.exact):
                return
            if is_certain and not it.symbols:
                rule.check({})
        self.rules.append(rule)

    def _results(self, node: Node, inputs: Sequence[Value], is_certain: bool) -> Sequence[Value]:
        op = node.op
        if isinstance(op, If) and isinstance(condition := self.dim(op.condition), int):
            # The other branch may well be unable to take these sizes.
            taken = op.then if condition else op.otherwise
            self.values |= zip(taken.inputs.values(), inputs, strict=True)
            self.copy(taken.nodes, taken.rules, is_certain)
            results = list(map(self.value, taken.outputs.values()))
            self.dim.bound |= op.settled([y.shape for y in results])
            return results
        copy, rules = checks.checked_node(self._attribute(op), inputs, node.origins)
        for y in copy.outputs:
            plausible(y.type)
        self.rules += rules
        self.sizes |= measuring_outputs(copy)
        return copy.outputs

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Operator):
            return value.replace(**{name: self._attribute(it) for name, it in attributes_of(value).items()})
        if isinstance(value, tuple):
            return tuple(map(self._attribute, value))
        if isinstance(value, Graph):
            return self._subgraph(value)
        if isinstance(value, ContainerType):
            return value.changed(sizes=self._attribute(value.sizes))
        if isinstance(value, TensorType):
            return value.with_shape(map(self.dim, value.shape))
        return self.dim(value) if isinstance(value, Expr) else value

    def _subgraph(self, graph: Graph) -> Graph:
        inner = Copier(self.dim, {x: Value(self._attribute(x.type), x.name) for x in graph.inputs.values()})
        inner.copy(graph.nodes, graph.rules, is_certain=False)
        inputs, outputs = ({n: inner.value(v) for n, v in ends.items()} for ends in (graph.inputs, graph.outputs))
        return Graph(inputs, outputs, sizes=inner.sizes, rules=inner.rules)
