"""A parsed model file, with its parts indexed by name."""

import mmap
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opsmith.formats.onnx import names
from opsmith.formats.onnx.bodies import Body
from opsmith.formats.onnx.tensors import TensorReader
from opsmith.ir.errors import Error, UnsupportedError, warn
from opsmith.ir.graph import Value, constant

NEWEST_OPSET = 29


class ModelFile:
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self.path = path
        self.tensors = TensorReader(path)
        self.opsets = opsets_of(model)
        if self.opsets.get("", 0) > NEWEST_OPSET:
            warn(f"{path}: opset {self.opsets['']} is read as {NEWEST_OPSET}, the newest known")
        elif model.ir_version > onnx.IR_VERSION:
            message = f"{path}: its IR version {model.ir_version} is read as {onnx.IR_VERSION}, the newest known"
            warn(message)
        self.is_newer = self.opsets.get("", 0) > NEWEST_OPSET or model.ir_version > onnx.IR_VERSION
        self.body = Body.of_graph(model.graph)
        described = {"description": model.doc_string} if model.doc_string else {}
        pairs = [*described.items(), *((it.key, it.value) for it in model.metadata_props)]
        # Protobuf gives bytes for a string that is not UTF-8.
        self.metadata = {key: text for key, text in pairs if isinstance(key, str) and isinstance(text, str)}
        self._functions = {(it.domain, it.name, it.overload): it for it in model.functions}

    def function(self, call: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((call.domain, call.op_type, call.overload))

    def constant(self, tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> Value:
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return constant(self.tensors.sparse(tensor), name)
            return constant(self.tensors.array(tensor), name)
        except UnsupportedError:
            raise
        except Error as error:
            raise Error(f"tensor {name!r}: {error}") from None


def parse(path: Path) -> onnx.ModelProto:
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


def opsets_of(model: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {names.domain(entry.domain): entry.version for entry in model.opset_import}
    if not all(0 < version < 2**31 for version in opsets.values()):
        raise Error(f"an opset version is a positive integer, but the model imports {opsets}")
    return opsets
