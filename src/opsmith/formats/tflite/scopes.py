"""Reads the nodes of one subgraph, given the values of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import opsmith.formats.tflite.translations  # noqa: F401 (importing registers them)
from opsmith.formats import limits
from opsmith.formats.meanings.shapes import DataDependentError
from opsmith.formats.missing import MissingNode
from opsmith.formats.ordering import WiringError, needed
from opsmith.formats.tflite import custom
from opsmith.formats.tflite.file import Body, ModelFile, Node
from opsmith.formats.tflite.nodes import Source, declared, prepare, translated
from opsmith.formats.tflite.tensors import Tensor
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant, originating
from opsmith.ir.types import FLOAT32, TensorType
from opsmith.ops.quantized import Rounding

Variables = MutableMapping[str, Value]


class _NotedError(UnsupportedError):
    """Something within a subgraph is unsupported, and is among the refusals already."""


@dataclass
class Reading:
    """What all the scopes of a file share."""

    file: ModelFile
    rounding: Rounding
    refusals: Refusals
    variable_names: dict[Tensor, str] = field(default_factory=dict)
    constants: dict[Tensor, Value] = field(default_factory=dict)
    node_count: int = 0

    def does(self, nodes: Iterable[Node], kind: str) -> bool:
        """Whether these nodes, or those of their subgraphs, include one of this kind."""
        nodes = list(nodes)
        inner = (node for body in self.file.reached(nodes) for node in body.nodes)
        return any(node.origin.kind == kind for node in (*nodes, *inner))

    def nodes(self, body: Body, outputs: Sequence[str], given: Collection[str], *, assigning: bool) -> list[Node]:
        """Those that the outputs need, and if asked those that assign variables. Their order is the file's."""
        ready = {*given, *(name for name in body.tensors if name not in body.producers and self.is_known(body, name))}
        effects = [node for node in body.nodes if assigning and node.origin.kind != "CALL_ONCE"]
        effects = [node for node in effects if self.does([node], "ASSIGN_VARIABLE")]
        wanted = [*outputs, *(name for node in effects for name in node.inputs if name)]
        chosen = {*effects, *needed(wanted, body.producers, ready)}
        return [node for node in body.nodes if node in chosen]

    def is_known(self, body: Body, name: str) -> bool:
        return body.tensors[name].is_constant or body.tensors[name].is_variable


@dataclass
class Scope:
    """Reading goes on past an unsupported node, with the types that the file declares, to find every other one."""

    reading: Reading
    body: Body
    variables: Variables
    values: dict[str, Value] = field(default_factory=dict)
    depth: int = 0

    def read(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        used = {*outputs, *(name for node in nodes for name in node.inputs if name)}
        for node in nodes:
            wanted = {n: name for n, name in enumerate(node.outputs) if name in used and name not in self.values}
            results = self._results(node, wanted)
            for position, name in wanted.items():
                value = self.values[name] = self.guess(name) if results is None else results[position]
                value.name = value.name or name

    def value(self, name: str) -> Value:
        tensor, constants = self.body.tensors[name], self.reading.constants
        if name in self.values:
            return self.values[name]
        if name in self.body.producers:
            raise WiringError(f"the tensor {name!r} is read before it is written")
        if tensor.is_variable:
            return self.variables[self.reading.variable_names[tensor]]
        if tensor not in constants:
            constants[tensor] = Value(tensor.type, name, data=constant(tensor.array()).data)
        return constants[tensor]

    def guess(self, name: str) -> Value:
        try:
            return Value(self.body.tensors[name].type, name)
        except UnsupportedError:
            return Value(TensorType(FLOAT32, ()), name)

    def _results(self, node: Node, wanted: Collection[int]) -> dict[int, Value] | None:
        refusals = self.reading.refusals
        is_guess = bool(refusals)
        try:
            return self._translated(node, wanted)
        except _NotedError:
            return None
        except Error as error:
            # Given guesses, only a complaint about the node itself can be believed.
            if isinstance(error, UnsupportedError) and not (is_guess and isinstance(error, DataDependentError)):
                refusals.add(node.origin, str(error))
            elif not is_guess:
                types = ", ".join(f"{name!r}: {self.values[name].type}" for name in node.inputs if name in self.values)
                message = f"{node.origin}: {error}" + (f" (its inputs include {types})" if types else "")
                raise (WiringError if isinstance(error, WiringError) else Error)(message) from error.__cause__
        return None

    def _translated(self, node: Node, wanted: Collection[int]) -> dict[int, Value] | None:
        translation = registry.translations.get(("tflite", node.origin.kind))
        if translation is None and node.origin.kind.startswith("Flex"):
            raise UnsupportedError("TensorFlow's own kernel, since it is a Flex operator")
        source = self._source(node)
        if translation is None:
            if node.content.subgraphs:
                raise UnsupportedError
            with originating(node.origin):
                prepare(source, None)
            self.reading.refusals.add_missing(node.origin, MissingNode("tflite", source, has_real_types=True))
            return None
        return translate(lambda _: translated(translation, source), source, node.origin, wanted, self.variables)

    def _source(self, node: Node) -> Source:
        operation, tensors = node.content, self.body.tensors
        attributes: dict[str, Any] = {**operation.options}
        attributes |= {name: Subgraph(self, self.reading.file.bodies[n]) for name, n in operation.subgraphs.items()}
        return Source(
            node.origin.kind,
            operation.version,
            attributes if operation.custom_options is None else custom.attributes(operation.custom_options),
            [self.value(name) if name else None for name in node.inputs],
            len(node.outputs),
            operands=[tensors.get(name) for name in node.inputs],
            results=[tensors.get(name) for name in node.outputs],
            intermediates=operation.intermediates,
            rounding=self.reading.rounding,
            variables=self.variables,
            variable_names=self.reading.variable_names,
        )


@dataclass(frozen=True)
class Subgraph:
    """A node's attribute. Each call reads it anew, on the given inputs, and updates the given variables."""

    outer: Scope
    body: Body

    @property
    def passed_through(self) -> set[int]:
        """The positions at which its output is its input."""
        return {
            n for n, names in enumerate(zip(self.body.inputs, self.body.outputs, strict=False)) if len({*names}) == 1
        }

    @property
    def changes_variables(self) -> bool:
        reading = self.outer.reading
        tensors = (it for body in (self.body, *reading.file.reached(self.body.nodes)) for it in body.tensors.values())
        return any(tensor.is_variable for tensor in tensors) or reading.does(self.body.nodes, "ASSIGN_VARIABLE")

    def __call__(self, inputs: Sequence[Value], variables: Variables) -> list[Value]:
        reading, body = self.outer.reading, self.body
        if len(inputs) != len(body.inputs):
            raise Error(f"its subgraph has {len(body.inputs)} inputs, but gets {len(inputs)}")
        limits.check_nesting(self.outer.depth + 1)
        reading.node_count += len(body.nodes) + 1
        limits.check_nodes(reading.node_count)  # a few subgraphs that run each other twice can ask for any number
        scope, refused = Scope(reading, body, variables, depth=self.outer.depth + 1), len(reading.refusals)
        for name, x in zip(body.inputs, inputs, strict=True):
            scope.values[name] = declared(x, body.tensors[name])
        scope.read(reading.nodes(body, body.outputs, body.inputs, assigning=True), body.outputs)
        if len(reading.refusals) > refused:
            raise _NotedError
        return [scope.value(name) for name in body.outputs]
