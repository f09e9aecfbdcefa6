"""The part of a graph that the caller wants, made anew with the shapes that the caller gives."""

import contextlib
from collections.abc import Collection, Mapping

from opsmith.formats.cuts import Cuts, GivenShape
from opsmith.formats.inputs import InputShapes
from opsmith.formats.osm import checks
from opsmith.formats.osm.copying import Copier
from opsmith.formats.osm.substitution import Substitution, UnknownSizeError
from opsmith.ir import dims
from opsmith.ir.conditions import Condition, Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, Value, ancestors
from opsmith.ir.types import TensorType


def cut(graph: Graph, cuts: Cuts) -> Graph:
    state = (it.before for it in graph.state.values())
    values = [*graph.constants(), *state, *(y for node in graph.nodes for y in node.outputs)]
    tensors = {value.name: value for value in values if value.name} | graph.outputs | graph.inputs
    cuts.check_names(graph.inputs, graph.outputs, tensors)
    kept: set[str] = set()
    while True:
        part = _Part(graph, cuts, tensors, kept)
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
    def __init__(self, whole: Graph, cuts: Cuts, tensors: Mapping[str, Value], kept: set[str]) -> None:
        self._whole, self._cuts = whole, cuts
        self._given = given = {name: tensors[name] for name in cuts.inputs}
        self._outputs = {name: whole.outputs.get(name, tensors[name]) for name in cuts.outputs} or whole.outputs
        is_whole = not cuts.outputs and given.keys() <= whole.inputs.keys()
        self._state = dict(whole.state) if is_whole else {}
        self._nodes, used = self._needed(whole.sizes.values() if is_whole else ())
        if not is_whole and (guards := _guards(whole, tensors, used)):
            self._nodes, used = self._needed(guards)
        kept = {*kept, *given, *(name for name, x in whole.inputs.items() if is_whole or x in used)}
        self.inputs = {name: x for name, x in whole.inputs.items() if name in kept} | given
        inner = (part for node in self._nodes for it in node.op.graphs.values() for part in it.nested())
        self._measured = {name for part in inner for name in part.sizes}.union(*(it.op.measures for it in self._nodes))
        length = [whole.growth.length] if whole.growth else []
        self.dim = Substitution([*self._measured, *length, str(dims.TICKET)])

    def graph(self) -> Graph:
        copier = Copier(self.dim)
        inputs = self._new_inputs(copier)
        copier.values |= {it.before: Value(it.before.type, it.before.name) for it in self._state.values()}
        copier.copy(self._nodes, self._rules(), is_certain=True)
        outputs = {name: copier.value(y) for name, y in self._outputs.items()}
        state = {
            name: it._replace(before=copier.value(it.before), after=copier.value(it.after))
            for name, it in self._state.items()
        }
        graph = Graph(inputs, outputs, "", copier.sizes, state, copier.rules, self._whole.metadata)
        checks.check_sizes(graph)
        return graph

    def _needed(self, extra: Collection[Value]) -> tuple[list[Node], set[Value]]:
        """The nodes, with those that update any state that is read; and the values that they need, unless given."""
        whole, given = self._whole, set(self._given.values())
        ends = {*given, *whole.inputs.values(), *(it.before for it in whole.state.values())}
        # A size that a new input has needs no measuring.
        brought = {name for x in given for size in x.shape for name in dims.symbols(size)}
        sizes = {name: y for name, y in whole.sizes.items() if name not in brought}
        while True:
            wanted = [*self._outputs.values(), *(it.after for it in self._state.values()), *extra]
            nodes = set(ancestors(wanted, ends, sizes))
            used = {*wanted, *(x for node in nodes for x in node.inputs)} - given
            state = {name: it for name, it in whole.state.items() if name in self._state or it.before in used}
            if whole.growth and any(whole.growth.length in node.symbols for node in nodes):
                lead = next(name for name, it in whole.state.items() if it.capacity and it.block == 1)
                state.setdefault(lead, whole.state[lead])  # its first dimension is the length
            if len(state) == len(self._state):
                return [node for node in whole.nodes if node in nodes], used
            self._state = state

    def _new_inputs(self, copier: Copier) -> dict[str, Value]:
        if taken := self._measured.intersection(size for shape in self._cuts.inputs.values() for size in shape):
            raise Error(f"a dimension cannot be called {min(taken)!r}, which the model measures")
        shapes = InputShapes({name: self._declared(x.type) for name, x in self.inputs.items()}, self._cuts.inputs)
        inputs = {}
        for name, x in self.inputs.items():
            with located(f"input {name!r}"):
                is_tensor = not isinstance(x.type, ContainerType)
                type = shapes.type(name, x.dtype).with_quantization(x.type.quantization) if is_tensor else x.type
            inputs[name] = copier.values[x] = Value(type, name)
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


def _guards(graph: Graph, tensors: Mapping[str, Value], used: set[Value]) -> list[Value]:
    """Sizes that only a rule asks for, such as the condition of a branch that was kept without its twin. The results
    are wrong without them, so each stays unless those of its source node are known to be cut away."""
    mentioned = {name for node in graph.nodes for name in node.symbols.difference(node.op.measures)}
    names = {name for rule in graph.rules for name in rule.condition.symbols} - mentioned

    def matters(node: Node) -> bool:
        results = [tensors.get(name) for origin in node.origins for name in origin.tensors]
        return not results or any(y is None or y in used for y in results)

    return [y for name, y in graph.sizes.items() if name in names and y.node and matters(y.node)]
