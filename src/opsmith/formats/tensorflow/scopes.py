"""Reads the nodes of the graph, or of one function, branch or loop, given the values of its inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import opsmith.formats.tensorflow.translations  # noqa: F401 (importing registers them)
from opsmith.formats import limits
from opsmith.formats.missing import MissingNode
from opsmith.formats.ordering import WiringError
from opsmith.formats.tensorflow import lists
from opsmith.formats.tensorflow.dilation import with_dilations
from opsmith.formats.tensorflow.file import Body, Function, GraphFile, Node
from opsmith.formats.tensorflow.flow import structured
from opsmith.formats.tensorflow.nodes import TAKE_LISTS, Source
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, TensorType

# Attributes that repeat the inputs' types and number, or that only advise TensorFlow's own runtime.
_UNIMPORTANT = re.compile(
    r"_.*|N|T([a-z_]*|I|[a-z]*_?[A-Z]\w*)|SrcT|Index|shape_type|use_cudnn_on_gpu|grad_[abxy]|bad_indices_policy"
)


class _NotedError(UnsupportedError):
    """Something within a subgraph is unsupported, and is among the refusals already."""


def tidied(body: Body) -> Body:
    return structured(with_dilations(body))


@dataclass
class Reading:
    """What all the scopes of a file share."""

    file: GraphFile
    refusals: Refusals
    functions: dict[str, Body] = field(default_factory=dict)
    surveyed: set[Body] = field(default_factory=set)
    inner_nodes: int = 0

    def function(self, name: str) -> Body:
        if name not in self.functions:
            self.functions[name] = tidied(self.file.function(name))
        return self.functions[name]

    def translation(self, node: Node) -> registry.Translation | None:
        """An operator may also be one of the file's functions."""
        found, kind = registry.translations.get(("tensorflow", node.content.kind)), node.content.kind
        if found is None and self.file.has_function(kind):
            node.content.decoded["f"] = Function(kind)
            return registry.translations["tensorflow", "PartitionedCall"]
        return found

    def survey(self, bodies: list[Body]) -> None:
        """Refuse the unknown operators in subgraphs that cannot be read, for want of their inputs' types."""
        while bodies:
            if (body := bodies.pop()) in self.surveyed:
                continue
            self.surveyed.add(body)
            for node in body.nodes:
                if self.translation(node) is None:
                    self.refusals.add(node.origin)
                bodies += self.bodies(node)

    def bodies(self, node: Node) -> Iterator[Body]:
        for name in "f", "cond", "body", "then_branch", "else_branch", "branches":
            attribute = node.content.attribute(name)
            for item in attribute if isinstance(attribute, tuple) else [attribute]:
                if isinstance(item, Function | Body):
                    yield self.function(item.name) if isinstance(item, Function) else item


@dataclass
class Scope:
    """Reading goes on past an unsupported node, to find every other one. What depends on it has None for a value."""

    reading: Reading
    values: dict[str, Value | None]
    depth: int = 0
    refused: list[Node] = field(default_factory=list)

    def read(self, body: Body) -> list[Value | None]:
        used = {*body.outputs, *(name for node in body.nodes for name in node.inputs)}
        for node in body.nodes:
            wanted = {n: name for n, name in enumerate(node.outputs) if name in used and name not in self.values}
            results = self._results(node, wanted)
            for position, name in wanted.items():
                if (value := results.get(position)) is not None:
                    value.name = value.name or name
                self.values[name] = value
        return [self.values[name] for name in body.outputs]

    def _results(self, node: Node, wanted: Collection[int]) -> dict[int, Value]:
        try:
            return self._translated(node, wanted)
        except _NotedError:
            pass
        except UnsupportedError as error:
            self.reading.refusals.add(node.origin, str(error))
            self.refused.append(node)
        except Error as error:
            inputs = {name: x for name in node.inputs[:8] if (x := self.values[name]) is not None}
            types = "" if any(self.reading.bodies(node)) else ", ".join(f"{n!r}: {x.type}" for n, x in inputs.items())
            message = f"{node.origin}: {error}" + (f" (its inputs are {types})" if types else "")
            raise (WiringError if isinstance(error, WiringError) else Error)(message) from error.__cause__
        return {}

    def _translated(self, node: Node, wanted: Collection[int]) -> dict[int, Value]:
        translation, inputs = self.reading.translation(node), [self.values[name] for name in node.inputs]
        is_known = all(x is not None for x in inputs)
        if translation is None:
            guesses = [Value(TensorType(FLOAT32, ())) if x is None else x for x in inputs]
            missing = MissingNode("tensorflow", self._source(node, guesses, wanted), has_real_types=is_known)
            self.reading.refusals.add_missing(node.origin, missing)
            self.refused.append(node)
            return {}
        if not is_known:
            bodies, first = list(self.reading.bodies(node)), inputs[0]
            if node.content.kind == "If" and first is not None and first.data is not None and first.rank == 0:
                bodies = bodies[:1] if first.data else bodies[1:]
            self.reading.survey(bodies)
            return {}
        if translation not in TAKE_LISTS and any(x is not None and lists.is_list(x) for x in inputs):
            raise UnsupportedError("a list of tensors")
        return translate(translation, self._source(node, inputs, wanted), node.origin, wanted)

    def _source(self, node: Node, inputs: Sequence[Value | None], wanted: Collection[int]) -> Source:
        operation = node.content
        names = (name for name in operation.attribute_names if not _UNIMPORTANT.fullmatch(name) or name == "Truncate")
        attributes = {name: self._bound(it) for name in names if (it := operation.attribute(name)) is not None}
        version = self.reading.file.version
        return Source(operation.kind, version, attributes, inputs, len(node.outputs), wanted=wanted)

    def _bound(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(self._bound, attribute))
        body = self.reading.function(attribute.name) if isinstance(attribute, Function) else attribute
        return Subgraph(self, body) if isinstance(body, Body) else attribute


@dataclass(frozen=True)
class Subgraph:
    """A node's attribute. Each call reads it anew, on the given inputs."""

    outer: Scope
    body: Body

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        reading, body = self.outer.reading, self.body
        if len(inputs) != len(body.inputs):
            raise WiringError(f"its function has {len(body.inputs)} inputs, but gets {len(inputs)}")
        limits.check_nesting(self.outer.depth + 1)
        reading.inner_nodes += len(body.nodes) + 1
        limits.check_nodes(reading.inner_nodes)  # a few functions that call each other twice can ask for any number
        results = Scope(reading, dict(zip(body.inputs, inputs, strict=True)), self.outer.depth + 1).read(body)
        if any(y is None for y in results):
            raise _NotedError
        return [y for y in results if y is not None]

    def __repr__(self) -> str:
        return "a function"
