"""A model file, with every index in it checked and replaced by what it stands for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opsmith.formats.mapping import content_of
from opsmith.formats.ordering import FileNode, WiringError
from opsmith.formats.tables import Record, Tables
from opsmith.formats.tflite import schema
from opsmith.formats.tflite.tensors import Tensor
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Origin
from opsmith.ir.names import Names
from opsmith.ir.types import Array

T = TypeVar("T")

_VERSION = 3
_ABSENT = -1
_MOST_METADATA_BYTES = 1 << 20


@dataclass(frozen=True)
class Operation:
    version: int
    options: Mapping[str, Any]
    custom_options: Array | None  # None for a built-in operator
    intermediates: Sequence[Tensor]

    @property
    def subgraphs(self) -> dict[str, int]:
        return {name: number for name, number in self.options.items() if name.endswith("_subgraph")}


Node: TypeAlias = FileNode[Operation]


@dataclass(frozen=True, eq=False)
class Body:
    """A subgraph. Its tensors have names that differ, even where the file's are empty or the same."""

    tensors: Mapping[str, Tensor]
    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[Node]
    producers: Mapping[str, Node]


@dataclass(frozen=True)
class Signature:
    """A way into a model. Its inputs and outputs map names of its own to tensors."""

    body: Body
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


class ModelFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables = Tables(content_of(path), schema.TABLES, schema.ENUMS)
        self._model = model = self._tables.follow(0, schema.TABLES["Model"], "model")
        if model.version != _VERSION:
            raise UnsupportedError(f"its schema version is {model.version}, and only {_VERSION} is supported")
        if not model.subgraphs:
            raise Error("it begins like a TFLite model, but has no subgraph")
        self._buffers = [
            self._bytes(buffer.data, buffer.offset, buffer.size, f"model.buffers[{number}]")
            for number, buffer in enumerate(model.buffers)
        ]
        self.bodies = []
        for number, subgraph in enumerate(model.subgraphs):
            with located(f"subgraph {number}" if number else ""):
                self.bodies.append(self._body(subgraph, number))
        self.signatures = {signature.key: self._signature(signature) for signature in model.signatures}
        self.metadata = {"description": model.description} if model.description else {}
        for entry in model.metadata:
            if entry.buffer < len(self._buffers) and (text := _text(self._buffers[entry.buffer])) is not None:
                self.metadata[entry.name] = text

    def reached(self, nodes: Iterable[Node]) -> list[Body]:
        """The subgraphs that these nodes can run, at any depth."""
        found: dict[Body, None] = {}
        stack = list(nodes)
        while stack:
            for number in stack.pop().content.subgraphs.values():
                if (body := self.bodies[number]) not in found:
                    found[body] = None
                    stack += body.nodes
        return list(found)

    def _bytes(self, inner: Array, offset: int, size: int, place: str) -> Array:
        """Large files keep their data past the FlatBuffer. An offset of 1 is a writer's placeholder."""
        return self._tables.span(offset, size, place) if offset > 1 else inner

    def _body(self, subgraph: Record, number: int) -> Body:
        names = _distinct_names(subgraph)
        tensors = {name: self._tensor(record, name) for name, record in zip(names, subgraph.tensors, strict=True)}
        inputs = [_at(names, index, "an input is tensor") for index in subgraph.inputs]
        outputs = [_at(names, index, "an output is tensor") for index in subgraph.outputs]
        nodes, producers = [], dict[str, Node]()
        for position, operator in enumerate(subgraph.operators):
            with located(f"operator {position}"):
                nodes.append(node := self._node(operator, names, tensors, f"{number}:{position}"))
            for name in filter(None, node.outputs):
                if name in producers or name in inputs:
                    raise WiringError(f"{node.origin} writes the tensor {name!r}, which is already defined")
                producers[name] = node
        return Body(tensors, inputs, outputs, nodes, producers)

    def _tensor(self, record: Record, name: str) -> Tensor:
        with located(f"tensor {name!r}"):
            data = _at(self._buffers, record.buffer, "its data is buffer") if record.buffer else np.empty(0, np.uint8)
            for level in record.sparsity.levels if record.sparsity else ():
                level.segments = self._index_vector(level.segments_tag, level.segments)
                level.indices = self._index_vector(level.indices_tag, level.indices)
            return Tensor(name, record, data)

    def _index_vector(self, tag: int, position: int | None) -> Array:
        if tag not in schema.INDEX_VECTORS:
            return np.empty(0, np.int32)
        return self._tables.follow(position, schema.INDEX_VECTORS[tag], "sparsity").values

    def _node(self, operator: Record, names: Sequence[str], tensors: Mapping[str, Tensor], place: str) -> Node:
        def named(indices: Array, role: str) -> tuple[str, ...]:
            return tuple("" if index == _ABSENT else _at(names, index, f"{role} is tensor") for index in indices)

        code = _at(self._model.operator_codes, operator.code, "its kind is operator code")
        number = max(code.number, code.old_number)
        kind = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"built-in operator {number}"
        options, custom = self._options(operator, kind), None
        if kind == "CUSTOM":
            kind = code.custom_name or kind
            custom = self._bytes(operator.custom_options, operator.custom_offset, operator.custom_size, "its options")
        intermediates = [tensors[name] for name in named(operator.intermediates, "an intermediate") if name]
        operation = Operation(code.version, options, custom, intermediates)
        for role, index in operation.subgraphs.items():
            _at(self._model.subgraphs, index, f"its {role} is subgraph")
        outputs = named(operator.outputs, "an output")
        origin = Origin(outputs[0] if outputs else place, kind, outputs)
        return FileNode(origin, named(operator.inputs, "an input"), outputs, operation)

    def _options(self, operator: Record, kind: str) -> dict[str, Any]:
        tag, description = schema.OPTIONS.get(kind) or schema.LATER_OPTIONS.get(kind) or (0, "")
        is_later = kind in schema.LATER_OPTIONS
        given = operator.later_options_tag if is_later else operator.options_tag
        position = operator.later_options if is_later else operator.options
        options = vars(self._tables.follow(position if description and given == tag else None, description, "options"))
        return {name: tuple(it.tolist()) if isinstance(it, np.ndarray) else it for name, it in options.items()}

    def _signature(self, signature: Record) -> Signature:
        with located(f"signature {signature.key!r}"):
            body = _at(self.bodies, signature.subgraph, "it runs subgraph")
            names = list(body.tensors)
            inputs, outputs = (
                {alias.name: _at(names, alias.tensor, f"{alias.name!r} is tensor") for alias in aliases}
                for aliases in (signature.inputs, signature.outputs)
            )
            return Signature(body, inputs, outputs)


def _at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Error(f"{what} {index}, an index outside the {len(items)} that the file has")
    return items[index]


def _text(content: Array) -> str | None:
    """None for binary metadata, which speaks of the tensors of that one file."""
    try:
        text = content.tobytes().rstrip(b"\0").decode() if len(content) <= _MOST_METADATA_BYTES else "\0"
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _distinct_names(subgraph: Record) -> list[str]:
    """Inputs and outputs have the first claim on a name."""
    given = [tensor.name or f"tensor_{number}" for number, tensor in enumerate(subgraph.tensors)]
    ends = [number for number in (*subgraph.inputs, *subgraph.outputs) if 0 <= number < len(given)]
    owners = {given[number]: number for number in reversed([*ends, *range(len(given))])}
    names = Names(owners)
    return [name if owners[name] == number else names.unique(name) for number, name in enumerate(given)]
