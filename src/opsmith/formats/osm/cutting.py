"""The part of a graph that the caller wants, made anew with the shapes that the caller gives."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opsmith.formats.cuts import Cuts, GivenShape
from opsmith.formats.inputs import InputShapes
from opsmith.formats.limits import plausible
from opsmith.formats.osm import checks
from opsmith.formats.osm.operators import attributes_of
from opsmith.formats.osm.substitution import Substitution, UnknownSizeError
from opsmith.ir import dims
from opsmith.ir.conditions import Condition, Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import If
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, State, Value, ancestors
from opsmith.ir.measures import measuring_outputs
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType


def cut(graph: Graph, cuts: Cuts) -> Graph:
    values = [
        *graph.constants(),
        *(it.before for it in graph.state.values()),
        *(y for n in graph.nodes for y in n.outputs),
    ]
    tensors = {value.name: value for value in values if value.name} | graph.outputs | graph.inputs
    cuts.check_names(graph.inputs, graph.outputs, tensors)
    outputs = {name: (tensors | graph.outputs)[name] for name in cuts.outputs} or graph.outputs
    given = {name: tensors[name] for name in cuts.inputs}
    is_whole = not cuts.outputs and given.keys() <= graph.inputs.keys()
    kept = {name for name, x in graph.inputs.items() if name in given or is_whole}
    while True:
        part = _Part(graph, cuts, given, outputs, kept, is_whole)
        try:
            return part.graph()
        except UnknownSizeError as error:
            # An input that is left for its shape alone is an input all the same.
            size = dims.symbol(part.dim.lacking)
            holders = [name for name, x in graph.inputs.items() if size in x.shape and name not in part.inputs]
            if not holders:
                raise Error(str(error)) from None
            kept.add(holders[0])


class _Part:
    def __init__(
        self,
        whole: Graph,
        cuts: Cuts,
        given: Mapping[str, Value],
        outputs: Mapping[str, Value],
        kept: set[str],
        is_whole: bool,
    ) -> None:
        self._whole, self._cuts, self._given, self._outputs = whole, cuts, given, outputs
        self._ends = {*given.values(), *whole.inputs.values(), *(it.before for it in whole.state.values())}
        self._state = dict(whole.state) if is_whole else {}
        self._extra = list(whole.sizes.values()) if is_whole else []
        # A size that a new input has needs no measuring, unless its node is there for its results.
        brought = {name for x in given.values() for size in x.shape for name in dims.symbols(size)}
        self._nodes = self._needed({name: y for name, y in whole.sizes.items() if name not in brought})
        used = {*outputs.values(), *(x for node in self._nodes for x in node.inputs)}
        used |= {it.after for it in self._state.values()}
        self.inputs = {
            name: x for name, x in whole.inputs.items() if name in kept or (x in used and x not in given.values())
        }
        self.inputs |= given
        inner = (part for node in self._nodes for it in node.op.graphs.values() for part in it.nested())
        self._measured = {name for part in inner for name in part.sizes}.union(*(it.op.measures for it in self._nodes))
        self.dim = Substitution([*self._measured, str(dims.TICKET)])

    def graph(self) -> Graph:
        copier = _Copier(self.dim)
        inputs = self._new_inputs(copier)
        copier.values |= {it.before: Value(it.before.type, it.before.name) for it in self._state.values()}
        copier.copy(self._nodes, self._rules(), is_certain=True)
        outputs = {name: copier.value(y) for name, y in self._outputs.items()}
        state = {
            name: State(copier.value(a), copier.value(b), initial) for name, (a, b, initial) in self._state.items()
        }
        graph = Graph(inputs, outputs, "", copier.sizes, state, copier.rules, self._whole.metadata)
        checks.check_sizes(graph)
        return graph

    def _needed(self, sizes: Mapping[str, Value]) -> tuple[Node, ...]:
        """With those that compute the next value of any state that is read."""
        while True:
            wanted = [*self._outputs.values(), *(it.after for it in self._state.values()), *self._extra]
            nodes = ancestors(wanted, self._ends, sizes)
            read = {*wanted, *(x for node in nodes for x in node.inputs)}.difference(self._given.values())
            state = {name: it for name, it in self._whole.state.items() if name in self._state or it.before in read}
            if len(state) == len(self._state):
                needed = set(nodes)
                return tuple(node for node in self._whole.nodes if node in needed)
            self._state = state

    def _new_inputs(self, copier: "_Copier") -> dict[str, Value]:
        if taken := self._measured.intersection(size for shape in self._cuts.inputs.values() for size in shape):
            raise Error(f"a dimension cannot be called {min(taken)!r}, which the model measures")
        shapes = InputShapes({name: self._declared(x.type) for name, x in self.inputs.items()}, self._cuts.inputs)
        inputs = {}
        for name, old in self.inputs.items():
            with located(f"input {name!r}"):
                is_tensor = not isinstance(old.type, ContainerType)
                type = shapes.type(name, old.dtype).with_quantization(old.type.quantization) if is_tensor else old.type
            inputs[name] = copier.values[old] = Value(type, name)
        pairs = [
            (name, old, new)
            for name, x in self.inputs.items()
            for old, new in zip(x.shape, inputs[name].shape, strict=True)
            if isinstance(old, Expr)
        ]
        for _, old, new in sorted(pairs, key=lambda pair: pair[1].name is None):
            self.dim.solve(old, new)
        for name, old, new in pairs:
            with contextlib.suppress(UnknownSizeError):
                complaint = f"its size {old} must agree with the rest of the model"
                copier.require(Rule(f"input {name!r}", Condition(new, self.dim(old), True, complaint)), True)
        return inputs

    def _declared(self, type: TensorType) -> GivenShape:
        sizes = (size if isinstance(size, int) else size.name for size in type.shape)
        return [None if size in self._whole.sizes else size for size in sizes]

    def _rules(self) -> list[Rule]:
        """Not those of the nodes that are cut away."""
        gone = {node.label for node in self._whole.nodes} - {node.label for node in self._nodes}
        return [rule for rule in self._whole.rules if rule.label not in gone]


@dataclass
class _Copier:
    """Makes the nodes of one graph again, with other sizes."""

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
        inner = _Copier(self.dim, {x: Value(self._attribute(x.type), x.name) for x in graph.inputs.values()})
        inner.copy(graph.nodes, graph.rules, is_certain=False)
        inputs, outputs = ({n: inner.value(v) for n, v in ends.items()} for ends in (graph.inputs, graph.outputs))
        return Graph(inputs, outputs, sizes=inner.sizes, rules=inner.rules)
