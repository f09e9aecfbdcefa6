"""Reads the nodes of one graph or function, given the values of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx

import opsmith.formats.onnx.translations  # noqa: F401 (importing registers them)
from opsmith.formats import limits
from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.shapes import DataDependentError
from opsmith.formats.missing import MissingNode
from opsmith.formats.onnx import functions
from opsmith.formats.onnx.bodies import Body
from opsmith.formats.onnx.file import ModelFile, opsets_of
from opsmith.formats.onnx.nodes import broadcast_axes, source_node
from opsmith.formats.ordering import FileNode, WiringError, needed
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import measures, registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Origin, Results, Value
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, TensorType

Node = FileNode[onnx.NodeProto]


class _NotedError(UnsupportedError):
    """Something within a subgraph or a function is unsupported, and is among the refusals already."""


@dataclass
class Reading:
    """What all the scopes of a file share."""

    file: ModelFile
    refusals: Refusals
    node_count: int = 0


@dataclass
class Scope:
    """Reading goes on past an unsupported node, with guesses for its outputs, to find every other such node."""

    reading: Reading
    body: Body
    opsets: Mapping[str, int]
    values: dict[str, Value | None] = field(default_factory=dict)  # None for a function's input that is left out
    outer: Scope | None = None  # whose values a subgraph sees
    depth: int = 0
    prefix: str = ""  # of the names in a function
    caller: Origin | None = None  # in a function of the specification, the node that all of it stands for
    guessed: set[str] = field(default_factory=set)

    def __contains__(self, name: object) -> bool:
        """Whether a tensor needs no node of this scope."""
        if name in self.body:
            return name in self.values or name not in self.body.producers
        return self.outer is not None and self.outer._defines(name)

    def read(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        used = {*outputs, *(name for node in nodes for name in node.inputs if name)}
        for node in nodes:
            wanted = {n: name for n, name in enumerate(node.outputs) if name in used and name not in self.values}
            results = self._results(node, wanted)
            is_guess = self._reads_guesses(node)
            for position, name in wanted.items():
                if results is None:
                    self.guess(name, self.values.get(node.inputs[0]) if node.inputs else None)
                    continue
                value = self.values[name] = results[position]
                value.name = value.name or ("" if self.caller else self.prefix + name)
                if is_guess:
                    self.guessed.add(name)

    def value(self, name: str) -> Value | None:
        if not name or name in self.values:
            return self.values.get(name)
        if name not in self.body.initializers:
            return self.outer.value(name) if self.outer else None
        self.values[name] = self.reading.file.constant(self.body.initializers[name], name)
        return self.values[name]

    def guess(self, name: str, like: Value | None) -> None:
        self.values[name] = Value(TensorType(FLOAT32, ()) if like is None else like.type, name)
        self.guessed.add(name)

    def call(self, inputs: Sequence[Value | None], outputs: Sequence[str]) -> list[Value]:
        """Read a subgraph or a function, up to these of its outputs."""
        limits.check_nesting(self.depth)
        self.values |= dict.fromkeys(self.body.inputs) | dict(zip(self.body.parameters, inputs, strict=False))
        nodes, refused = needed(outputs, self.body.producers, self), len(self.reading.refusals)
        self.reading.node_count += len(nodes)
        limits.check_nodes(self.reading.node_count)  # a few functions, each calling the next twice, can be any number
        self.read(nodes, outputs)
        if len(self.reading.refusals) > refused:
            raise _NotedError
        results = [value for value in map(self.value, outputs) if value is not None]
        if len(results) < len(outputs):
            raise Error("an output is an input that is left out")
        return results

    def _defines(self, name: object) -> bool:
        return name in self.body or (self.outer is not None and self.outer._defines(name))

    def _reads_guesses(self, node: Node) -> bool:
        return not self.guessed.isdisjoint(node.inputs) or (self.outer is not None and self.outer._reads_guesses(node))

    def _results(self, node: Node, wanted: Collection[int]) -> dict[int, Value] | None:
        origin = self.caller or self._origin(node)
        try:
            return self._translated(node, origin, wanted)
        except _NotedError:
            return None
        except Error as error:
            is_unsupported, is_guess = isinstance(error, UnsupportedError), self._reads_guesses(node)
            if self.caller:
                raise type(error)(f"{node.origin.kind} with {error}" if is_unsupported else str(error)) from None
            # Given guesses, only a complaint about the node itself can be believed.
            if is_unsupported and not (is_guess and isinstance(error, DataDependentError)):
                self.reading.refusals.add(origin, str(error))
            elif not is_guess:
                known = {name: self.values.get(name) for name in node.inputs}
                types = ", ".join(f"{name!r}: {value.type}" for name, value in known.items() if value is not None)
                message = f"{origin}: {error}" + (f" (its inputs are {types})" if types else "")
                raise (WiringError if isinstance(error, WiringError) else Error)(message) from error.__cause__
        return None

    def _origin(self, node: Node) -> Origin:
        if not self.prefix:
            return node.origin
        tensors = tuple(self.prefix + name for name in node.origin.tensors)
        return Origin(self.prefix + node.origin.name, node.origin.kind, tensors)

    def _translated(self, node: Node, origin: Origin, wanted: Collection[int]) -> dict[int, Value] | None:
        """By its translation; failing that, by the model's function of that name, or by the specification's."""
        translation = registry.translations.get(("onnx", node.origin.kind))
        inputs = [self.value(name) for name in node.inputs[: len(node.content.input)]]
        if translation is None and (own := self.reading.file.function(node.content)):
            return self._inlined(own, node, inputs, wanted, prefix=f"{origin.name}/")
        source = source_node(self.reading.file, self.opsets, node, inputs, self._subgraph)
        refusal, sizes = None, len(measures.current().sizes)
        if translation:
            try:
                return translate(_broadcasting(translation), source, origin, wanted)
            except _NotedError:
                raise
            except UnsupportedError as error:
                measures.current().forget(sizes)
                refusal = error
        if function := functions.standard_function(node.content, source.version, inputs):
            return self._inlined(function, node, inputs, wanted, caller=origin)
        if refusal or self.caller or any(isinstance(it, Subgraph) for it in source.attributes.values()):
            raise refusal or UnsupportedError()
        self.reading.refusals.add_missing(origin, MissingNode("onnx", source, not self._reads_guesses(node)))
        return None

    def _inlined(
        self,
        function: onnx.FunctionProto,
        node: Node,
        inputs: Sequence[Value | None],
        wanted: Collection[int],
        prefix: str = "",
        caller: Origin | None = None,
    ) -> dict[int, Value]:
        body = Body.of_function(functions.bound(function, node.content))
        if len(inputs) > len(body.parameters) or len(node.outputs) > len(body.outputs):
            raise Error(f"its function has {len(body.parameters)} inputs and {len(body.outputs)} outputs at most")
        opsets = {**self.opsets, **opsets_of(function)}
        scope = Scope(self.reading, body, opsets, depth=self.depth + 1, prefix=prefix, caller=caller or self.caller)
        if self._reads_guesses(node):
            scope.guessed.update(body.parameters)
        return dict(zip(wanted, scope.call(inputs, [body.outputs[position] for position in wanted]), strict=True))

    def _subgraph(self, graph: onnx.GraphProto) -> Subgraph:
        return Subgraph(self, Body.of_graph(graph))


@dataclass(frozen=True)
class Subgraph:
    """A node's attribute. Each call reads it anew, on the given inputs."""

    outer: Scope
    body: Body

    def __call__(self, *inputs: Value) -> list[Value]:
        if not len(self.body.inputs) <= len(inputs) <= len(self.body.parameters):
            raise Error(f"its subgraph has {len(self.body.parameters)} inputs, but gets {len(inputs)}")
        scope = replace(
            self.outer, body=self.body, values={}, outer=self.outer, depth=self.outer.depth + 1, guessed=set()
        )
        return scope.call(inputs, self.body.outputs)


def _broadcasting(translation: registry.Translation) -> registry.Translation:
    def translated(node: SourceNode) -> Results:
        if (own_axes := broadcast_axes(node.kind)) is not None:
            node.inputs = broadcasting.aligned(node.all_inputs(), own_axes)
        return translation(node)

    return translated
