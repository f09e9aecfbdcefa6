"""A parsed model file, with its parts indexed by name."""

import mmap
import warnings
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opsmith.formats.onnx import names
from opsmith.formats.onnx.tensors import TensorReader
from opsmith.formats.ordering import FileNode
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Origin, Value, constant

OLDEST_OPSET = 7
NEWEST_OPSET = 29


class ModelFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        model = _parse(path)
        graph = model.graph
        self.tensors = TensorReader(path)
        self.opsets = _opsets(model, path)
        self.outputs = [names.text(info.name) for info in graph.output]
        self.declared = {names.text(info.name): info.type for info in (*graph.value_info, *graph.output, *graph.input)}

        self.initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        self.inputs: dict[str, None] = {}
        self.producers: dict[str, FileNode[onnx.NodeProto]] = {}
        for tensor in graph.initializer:
            self.initializers[self._new(tensor.name)] = tensor
        for sparse in graph.sparse_initializer:
            self.initializers[self._new(sparse.values.name)] = sparse
        for info in graph.input:
            if names.text(info.name) not in self.initializers:
                self.inputs[self._new(info.name)] = None
        for node in map(_wired, graph.node):
            for name in node.origin.tensors:
                self.producers[self._new(name)] = node

    def constant(self, name: str) -> Value:
        tensor = self.initializers[name]
        if isinstance(tensor, onnx.SparseTensorProto):
            raise UnsupportedError("a sparse initializer")
        try:
            return constant(self.tensors.array(tensor), name)
        except UnsupportedError:
            raise
        except Error as error:
            raise Error(f"tensor {name!r}: {error}") from None

    def _new(self, field: str) -> str:
        name = names.text(field)
        if name in self.initializers or name in self.inputs or name in self.producers:
            raise Error(f"the tensor {name!r} is defined more than once")
        return name


def _parse(path: Path) -> onnx.ModelProto:
    model = onnx.ModelProto()
    # The parser copies what it keeps, so mapping the file saves a copy of the weights.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        try:
            with memoryview(mapped) as content:
                model.ParseFromString(content)
        except (DecodeError, UnicodeDecodeError):
            raise Error(f"it begins like an ONNX model, but its {len(mapped)} bytes are truncated or damaged") from None
    if not model.HasField("graph") or not model.opset_import:
        lacking = "opset" if model.HasField("graph") else "graph"
        raise Error(f"it begins like an ONNX model, but has no {lacking}: it is truncated, or another kind of file")
    return model


def _opsets(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    opsets = {names.domain(entry.domain): entry.version for entry in model.opset_import}
    if not all(0 < version < 2**31 for version in opsets.values()):
        raise Error(f"an opset version is a positive integer, but the model imports {opsets}")
    version = opsets.get("", NEWEST_OPSET)
    if version < OLDEST_OPSET:
        raise UnsupportedError(
            f"opset {version} is older than {OLDEST_OPSET}; upgrade the model with onnx.version_converter"
        )
    if version > NEWEST_OPSET:
        warnings.warn(f"{path}: opset {version} is read as {NEWEST_OPSET}, the newest known", stacklevel=5)
    return opsets


def _wired(node: onnx.NodeProto) -> FileNode[onnx.NodeProto]:
    inputs, outputs = tuple(map(names.text, node.input)), tuple(map(names.text, node.output))
    tensors = tuple(filter(None, outputs))
    kind = ".".join(filter(None, (names.domain(node.domain), names.text(node.op_type))))
    return FileNode(Origin(names.text(node.name) or next(iter(tensors), ""), kind, tensors), inputs, outputs, node)
