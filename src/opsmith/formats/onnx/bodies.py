"""A graph or a function of the file, with its parts indexed by name."""

from collections.abc import Iterable, Iterator
from typing import Self

import onnx

from opsmith.formats.onnx import names
from opsmith.formats.ordering import FileNode
from opsmith.ir.errors import Error
from opsmith.ir.graph import Origin


class Body:
    def __init__(self, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self.parameters = list(map(names.text, inputs))  # with those that have an initializer
        self.outputs = list(map(names.text, outputs))
        self.declared: dict[str, onnx.TypeProto] = {}
        self.initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        self.inputs: dict[str, None] = {}
        self.producers: dict[str, FileNode[onnx.NodeProto]] = {}

    @classmethod
    def of_graph(cls, graph: onnx.GraphProto) -> Self:
        body = cls((info.name for info in graph.input), (info.name for info in graph.output))
        body.declared = {names.text(info.name): info.type for info in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            body.initializers[body._new(tensor.name)] = tensor
        for sparse in graph.sparse_initializer:
            body.initializers[body._new(sparse.values.name)] = sparse
        return body._with(graph.node)

    @classmethod
    def of_function(cls, function: onnx.FunctionProto) -> Self:
        return cls(function.input, function.output)._with(function.node)

    def __contains__(self, name: object) -> bool:
        return name in self.initializers or name in self.inputs or name in self.producers

    def outer_names(self) -> Iterator[str]:
        """What a subgraph reads from the graphs around it."""
        read = [*(name for node in dict.fromkeys(self.producers.values()) for name in node.inputs), *self.outputs]
        return (name for name in dict.fromkeys(read) if name and name not in self)

    def _with(self, nodes: Iterable[onnx.NodeProto]) -> Self:
        for name in self.parameters:
            if name not in self.initializers:
                self.inputs[self._new(name)] = None
        for node in map(_wired, nodes):
            for name in node.origin.tensors:
                self.producers[self._new(name)] = node
        return self

    def _new(self, field: str) -> str:
        if (name := names.text(field)) in self:
            raise Error(f"the tensor {name!r} is defined more than once")
        return name


def _wired(node: onnx.NodeProto) -> FileNode[onnx.NodeProto]:
    """After its own inputs come those of its subgraphs."""
    inputs, outputs = tuple(map(names.text, node.input)), tuple(map(names.text, node.output))
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            inputs += tuple(Body.of_graph(attribute.g).outer_names())
    tensors = tuple(filter(None, outputs))
    kind = ".".join(filter(None, (names.domain(node.domain), names.text(node.op_type))))
    return FileNode(Origin(names.text(node.name) or next(iter(tensors), ""), kind, tensors), inputs, outputs, node)
