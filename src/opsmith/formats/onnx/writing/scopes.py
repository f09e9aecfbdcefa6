"""Puts a graph's spellings in order, with the sizes that they read and the bodies of branches and loops."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from opsmith.formats.onnx.writing.nodes import Body, vector
from opsmith.formats.onnx.writing.sizes import SizeNodes
from opsmith.formats.spelling import TargetNode
from opsmith.ir import dims
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import Control, If, Loop
from opsmith.ir.dims import Expr
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.ir.measures import Measure, measuring_outputs
from opsmith.ir.types import BOOL, INT64, TensorType
from opsmith.ops.sizes import Sizes

_ENDLESS = 2**63 - 1


def main_body(graph: Graph, targets: Mapping[Node, Sequence[TargetNode]]) -> Body:
    scope = _Scope(targets, None)
    inputs = {name: Value(x.type) for name, x in graph.inputs.items()}
    for x in inputs.values():
        scope.sizes.read(x, x.shape)
    outputs = dict(zip(graph.outputs, scope.run(graph, list(inputs.values())), strict=True))
    own = iter(scope.owned([y for name, y in outputs.items() if name not in inputs]))
    results = [inputs[name] if name in inputs else next(own) for name in outputs]
    return _with_matrices_outside(_pruned(Body(list(inputs.values()), scope.nodes, results)))


def nested(body: Body) -> Iterator[TargetNode]:
    """The nodes of a body and of those within it."""
    for node in body.nodes:
        for inner in bodies(node):
            yield from nested(inner)
        yield node


def bodies(node: TargetNode) -> list[Body]:
    return [value for value in node.attributes.values() if isinstance(value, Body)]


class _Scope:
    """Its values are its own, since one graph may be the body of several nodes."""

    def __init__(self, targets: Mapping[Node, Sequence[TargetNode]], outer: "_Scope | None") -> None:
        self._targets = targets
        self._values: dict[Value, Value] = {}
        self.nodes: list[TargetNode] = []
        self.sizes: SizeNodes = SizeNodes(self.nodes, outer.sizes if outer else None)

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        self._values |= zip(graph.inputs.values(), inputs, strict=True)
        for node in graph.nodes:
            if isinstance(node.op, Measure):
                self.sizes.define(node.op.size, self._value(node.inputs[0]))
                continue
            if isinstance(node.op, Control):
                self._add_control(node)
            for target in self._targets[node]:
                inputs_now = [None if x is None else self._value(x) for x in target.inputs]
                self.nodes.append(dataclasses.replace(target, inputs=inputs_now, outputs=self._made(target.outputs)))
            for name, y in measuring_outputs(node).items():
                if y in self._values:
                    self.sizes.read(self._values[y], [size for size in y.shape if str(size) == name])
        return self._guarded([self._value(y) for y in graph.outputs.values()], graph)

    def _guarded(self, outputs: list[Value], graph: Graph) -> list[Value]:
        """A rule about shapes that is broken stops some node. One about data, such as "not in training", would not.

        ONNX has no assertion, so the outputs wait for a Gather whose index is in range only if the rule holds.
        """
        for label, rule in graph.rules:
            if rule.is_shown or rule.symbols.isdisjoint(graph.sizes):
                continue
            one, origins = Value(TensorType(INT64, (1,))), (Origin(f"{label}: {rule.complaint}", "Gather"),)
            index = self.sizes.vector([rule.right - rule.left])
            self.nodes.append(TargetNode("Gather", [vector([1]), index], [one], {}, origins))
            for place, y in enumerate(outputs):
                if not isinstance(y.type, ContainerType):
                    shape, same = (Value(TensorType(INT64, (y.rank,))) for _ in range(2))
                    outputs[place] = Value(y.type)
                    self.nodes += [
                        TargetNode("Shape", [y], [shape]),
                        TargetNode("Mul", [shape, one], [same]),
                        TargetNode("Reshape", [y, same], [outputs[place]]),
                    ]
        return outputs

    def as_stated(self, outputs: Sequence[Value], types: Sequence[TensorType]) -> list[Value]:
        """Where one branch or iteration gives an optional, all must."""
        found = list(outputs)
        for place, (y, type) in enumerate(zip(outputs, types, strict=False)):
            if isinstance(type, ContainerType) and type.is_optional and not getattr(y.type, "is_optional", False):
                found[place] = Value(type)
                self.nodes.append(TargetNode("Optional", [y], [found[place]]))
        return found

    def owned(self, outputs: Sequence[Value]) -> list[Value]:
        """Each output of a graph must be a different result of its own nodes."""
        free, found = {y for node in self.nodes for y in node.outputs}, []
        for y in outputs:
            found.append(y if y in free else Value(y.type))
            if y not in free:
                self.nodes.append(TargetNode("Identity", [y], found[-1:]))
            free.discard(y)
        return found

    def _value(self, x: Value) -> Value:
        if x.node and isinstance(x.node.op, Sizes) and x not in self._values:
            return self.sizes.vector(x.node.op.values)
        return x if x.data is not None else self._values[x]

    def _made(self, outputs: Sequence[Value]) -> list[Value]:
        self._values |= {y: Value(y.type, y.name) for y in outputs}
        return [self._values[y] for y in outputs]

    def _add_control(self, node: Node) -> None:
        op, inputs = node.op, [self._value(x) for x in node.inputs]
        if isinstance(op, If):
            operands: list[Value | None] = [self.sizes.truth(op.condition)]
            graphs = {
                "then_branch": self._branch(op, op.then, inputs),
                "else_branch": self._branch(op, op.otherwise, inputs),
            }
            self.nodes.append(TargetNode("If", operands, self._made(node.outputs), graphs, node.origins))
        else:
            assert isinstance(op, Loop)
            limit = None if op.limit == _ENDLESS else self.sizes.scalar(op.limit)
            operands = [limit, self.sizes.truth(op.first), *inputs[: op.carried]]
            graphs = {"body": self._iteration(op, inputs)}
            *results, _ = node.outputs
            self.nodes.append(TargetNode("Loop", operands, self._made(results), graphs, node.origins))
            if op.first != 1 or not dims.is_nonnegative(op.limit - 1):
                self._shape_stacks(op, results[op.carried :])

    def _shape_stacks(self, op: Loop, stacks: Sequence[Value]) -> None:
        """After no iteration at all, a runtime takes the free sizes of a stack to be 0."""
        for y in stacks:
            if any(isinstance(size, Expr) and size not in op.unknown for size in y.shape[1:]):
                self.sizes.read(stack := self._values[y], op.unknown)
                shape = self.sizes.vector(y.shape)
                self.nodes.append(TargetNode("Reshape", [stack, shape], self._made([y]), {"allowzero": 1}))

    def _branch(self, op: If, graph: Graph, inputs: Sequence[Value]) -> Body:
        inner = _Scope(self._targets, self)
        return Body([], inner.nodes, inner.owned(inner.as_stated(inner.run(graph, inputs), op.types)))

    def _iteration(self, op: Loop, inputs: Sequence[Value]) -> Body:
        inner = _Scope(self._targets, self)
        count, truth = Value(TensorType(INT64, ()), "iteration"), Value(TensorType(BOOL, ()), "condition")
        carried = [Value(type, "carried") for type in op.types[: op.carried]]
        inner.sizes.define(op.count, count)
        for x in carried:
            inner.sizes.read(x, op.unknown)
        outputs = inner.as_stated(inner.run(op.body, [*carried, *inputs[op.carried :]]), op.types)
        again = truth if op.again == 1 else inner.sizes.truth(op.again)
        return Body([count, truth, *carried], inner.nodes, inner.owned([again, *outputs]))


def _with_matrices_outside(body: Body) -> Body:
    """ONNX Runtime cannot load a branch or a loop that dequantizes a product's weights from an outer graph."""
    nodes: list[TargetNode] = []

    def without_matrices(inner: Body) -> Body:
        kept, outside = [], set[Value | None]()
        for node in _with_matrices_outside(inner).nodes:
            widens = node.kind in ("DequantizeLinear", "Cast") and node.outputs[0] not in inner.outputs
            if widens and node.outputs[0].rank == 2 and all(x in outside or x.is_constant for x in node.inputs):  # type: ignore[union-attr]
                nodes.append(node)
                outside.update(node.outputs)
            else:
                kept.append(node)
        return Body(inner.inputs, kept, inner.outputs)

    for node in body.nodes:
        graphs = {name: without_matrices(it) for name, it in node.attributes.items() if isinstance(it, Body)}
        nodes.append(dataclasses.replace(node, attributes={**node.attributes, **graphs}))
    return Body(body.inputs, nodes, body.outputs)


def _pruned(body: Body, needed: set[Value] | None = None) -> Body:
    """Without the nodes that nothing reads, such as those of sizes that only a rule mentioned."""
    needed = set() if needed is None else needed
    needed.update(body.outputs)
    kept = []
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs):
            inner = {name: _pruned(it, needed) for name, it in node.attributes.items() if isinstance(it, Body)}
            kept.append(dataclasses.replace(node, attributes={**node.attributes, **inner}))
            needed.update(x for x in node.inputs if x is not None)
    return Body(body.inputs, kept[::-1], body.outputs)
