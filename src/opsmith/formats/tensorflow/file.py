"""A parsed graph, with its nodes indexed by the tensors that they make.

A tensor is called `node` if it is a node's first output, and otherwise `node:1` and so on.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith.formats import limits
from opsmith.formats.messages import Message
from opsmith.formats.ordering import FileNode, WiringError, needed
from opsmith.formats.tensorflow import tensors
from opsmith.formats.tensorflow.schema import SCHEMA
from opsmith.ir.errors import Error, warn
from opsmith.ir.graph import Origin

_NEWEST_CONSUMER = 12  # what TensorFlow asks of the reader of a graph with functions

# In a function, a tensor is `node:result:number`. These operators have several results, of one tensor each.
_RESULTS = {
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": "y batch_mean batch_variance",
    "TopK TopKV2": "values indices",
    "Unique": "y idx",
    "ListDiff": "out idx",
    "Switch RefSwitch": "output_false output_true",
    "Merge RefMerge": "output value_index",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "TensorArrayV3": "handle flow",
    "TensorArrayConcatV3": "value lengths",
    "TensorListConcat TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
}
RESULTS = {kind: names.split() for kinds, names in _RESULTS.items() for kind in kinds.split()}

_UNKNOWN_RESULT = 1 << 12  # an output that no node is expected to have

_PORT = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)


@dataclass(frozen=True)
class Function:
    """An attribute that names one of the file's functions."""

    name: str


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": tensors.type_name,
    "shape": tensors.shape,
    "tensor": tensors.array,
    "func": lambda call: Function(call.name),
}


@dataclass(eq=False)
class Operation:
    kind: str
    encoded: Mapping[str, Message] = field(default_factory=dict)
    after: Sequence[str] = ()  # its control inputs
    decoded: dict[str, Any] = field(default_factory=dict)  # attributes, once asked for; or those that we have added

    @property
    def attribute_names(self) -> list[str]:
        return list({**self.encoded, **self.decoded})

    def attribute(self, name: str, default: Any = None) -> Any:
        if name in self.encoded and name not in self.decoded:
            self.decoded[name] = _decoded(self.encoded[name])
        return self.decoded.get(name, default)


Node = FileNode[Operation]
Producers = Mapping[str, Node]


@dataclass(frozen=True, eq=False)
class Body:
    """The nodes between some tensors and others: a function, a branch, or a part of a loop."""

    producers: Producers
    inputs: Sequence[str]
    outputs: Sequence[str]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return needed(self.outputs, self.producers, set(self.inputs))

    @functools.cached_property
    def passed_through(self) -> set[int]:
        """The positions at which its output is its input."""
        roots: dict[str, str] = {}
        for node in self.nodes:
            if node.content.kind == "Identity" and node.inputs:
                roots[node.outputs[0]] = roots.get(node.inputs[0], node.inputs[0])
        pairs = enumerate(zip(self.inputs, self.outputs, strict=False))
        return {position for position, (before, after) in pairs if roots.get(after, after) == before}


class GraphFile:
    def __init__(self, path: Path) -> None:
        self.path, self._graph = path, SCHEMA.load("GraphDef", path)
        self.version: int = self._graph.versions.producer or self._graph.version
        self.is_newer: bool = (asked := self._graph.versions.min_consumer) > _NEWEST_CONSUMER
        if self.is_newer:
            message = f"{path}: it asks for a reader of version {asked}, and {_NEWEST_CONSUMER} is the newest known"
            warn(message)
        self._functions = {function.signature.name: function for function in self._graph.library.function}
        limits.check_nodes(len(self._graph.node))

    def producers(self, named: Iterable[str]) -> dict[str, Node]:
        """Those of the main graph. Only their uses tell how many outputs nodes have, so the caller's count too."""
        return _indexed(self._graph.node, canonical, map(canonical, named))

    def has_function(self, name: str) -> bool:
        return name in self._functions

    def function(self, name: str) -> Body:
        if name not in self._functions:
            raise WiringError(f"the file has no function {name!r}")
        function = self._functions[name]
        kinds, seen = {node.name: node.op for node in function.node_def}, dict[str, str]()

        def tensor(reference: str) -> str:
            node, _, result = (whole := split(reference))[0].rpartition(":")
            if node not in kinds:
                return reference
            if result in (results := RESULTS.get(kinds[node], ())):
                return _joined(node, results.index(result))
            # Of other operators, only one with a single result can be followed. Asking for more is refused.
            is_first = not results and seen.setdefault(node, result) == result
            return _joined(node, whole[1] if is_first else _UNKNOWN_RESULT)

        returned = {entry.key: entry.value for entry in function.ret}
        if missing := [argument.name for argument in function.signature.output_arg if argument.name not in returned]:
            raise WiringError(f"the function {name!r} does not return its result {missing[0]!r}")
        outputs = [tensor(returned[argument.name]) for argument in function.signature.output_arg]
        inputs = [argument.name for argument in function.signature.input_arg]
        return Body(_indexed(function.node_def, tensor, outputs), inputs, outputs)


def split(tensor: str) -> tuple[str, int]:
    """A node's name, and the number of one of its outputs."""
    return (match[1], int(match[2])) if (match := _PORT.fullmatch(tensor)) else (tensor, 0)


def canonical(tensor: str) -> str:
    return _joined(*split(tensor))


def constant_of(tensor: str, producers: Producers, given: Collection[str] = ()) -> Any:
    """The array of a constant, or of a copy of one; or else None."""
    for _ in range(8):
        if tensor in given or (node := producers.get(tensor)) is None:
            break
        if node.content.kind == "Const":
            try:
                return node.content.attribute("value")
            except Error:  # it is reported when the node is read
                break
        if node.content.kind not in ("Identity", "Enter", "Switch") or not node.inputs:
            break
        tensor = node.inputs[0]
    return None


def _joined(node: str, port: int) -> str:
    return f"{node}:{port}" if port else node


def _indexed(nodes: Sequence[Message], tensor: Callable[[str], str], named: Iterable[str]) -> dict[str, Node]:
    inputs = [tuple(tensor(name) for name in node.input if not name.startswith("^")) for node in nodes]
    ports: defaultdict[str, set[int]] = defaultdict(lambda: {0})
    for name, port in map(split, {*named, *(name for names in inputs for name in names)}):
        ports[name].add(port)
    limits.check_nodes(sum(max(ports[node.name]) for node in nodes))
    producers: dict[str, Node] = {}
    for node, names in zip(nodes, inputs, strict=True):
        name, used = node.name, ports[node.name]
        if name in producers:
            raise WiringError(f"two nodes are called {name!r}")
        if not name or split(name)[0] != name or not all(names):
            raise WiringError(f"{node.op} {name!r} has an empty input, or a name that a node cannot have")
        outputs = tuple(_joined(name, port) if port in used else "" for port in range(max(used) + 1))
        after = [control[1:] for control in node.input if control.startswith("^")]
        operation = Operation(node.op, {entry.key: entry.value for entry in node.attr}, after)
        made = FileNode(Origin(name, node.op, tuple(filter(None, outputs))), names, outputs, operation)
        producers |= dict.fromkeys(made.origin.tensors, made)
    return producers


def _decoded(value: Message) -> Any:
    for name, decode in _DECODERS.items():
        if value.HasField(name):
            return decode(getattr(value, name))
        if items := getattr(value.list, name):
            return tuple(map(decode, items))
    return f"${value.placeholder}" if value.placeholder else ()
