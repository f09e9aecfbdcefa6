"""Lays graphs of builtin operators out as the tables of a file."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opsmith.formats.spelling import TargetNode, tensor_names
from opsmith.formats.table_writing import Aligned, Member, packed
from opsmith.formats.tflite import schema
from opsmith.formats.tflite.writing import kernels
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import Array

SIGNATURE = "serving_default"
_SCHEMA_VERSION = 3
_OLD_CODES = 127  # the operators from here on are too many for the field that old runtimes read
_MOST_ELEMENTS = 2**31 - 1
_OF_ONE_FILE = ("min_runtime_version",)  # metadata that was true of the source file alone


def _named(description: str, position: int, field: str) -> str:
    words = description.split()
    return " ".join([*words[:position], field, *words[position + 1 :]])


def _extended(kind: str, position: int, field: str) -> tuple[int, str]:
    tag, description = schema.OPTIONS[kind]
    return tag, _named(description, position, field)


# The reader passes over these fields, since the tensors tell it as much. Runtimes ask for them.
_TABLES = schema.TABLES | {"Tensor": _named(schema.TABLES["Tensor"], 8, "has_rank:bool")}
_OPTIONS = schema.OPTIONS | {
    "CONV_2D": _extended("CONV_2D", 6, "bias_type:Type"),
    "DEPTHWISE_CONV_2D": _extended("DEPTHWISE_CONV_2D", 3, "depth_multiplier:i32"),
    "FULLY_CONNECTED": _extended("FULLY_CONNECTED", 4, "bias_type:Type"),
    "TRANSPOSE_CONV": _extended("TRANSPOSE_CONV", 4, "bias_type:Type"),
    "ARG_MAX": (40, "dtype:Type"),
    "ARG_MIN": (57, "dtype:Type"),
    "SHAPE": (55, "dtype:Type"),
}
del _OPTIONS["RESHAPE"]  # its shape is an input


class ModelFile:
    """`default` gives the size that a free dimension has until the model's user resizes it."""

    def __init__(self, default: Callable[[Dim], int]) -> None:
        self._default = default
        self._subgraphs: list[dict[str, Any]] = [{}]  # the main one comes first, but is added last
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: list[dict[str, Any]] = [{}]  # number 0 stands for no data
        self._buffer_numbers: dict[bytes, int] = {}

    def add_subgraph(
        self, targets: Sequence[TargetNode], inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> int:
        names = tensor_names(targets, inputs, outputs)
        numbers: dict[Value | None, int] = {x: n for n, x in enumerate(dict.fromkeys([*inputs.values(), *names]))}
        handles = {target.outputs[0] for target in targets if target.kind == "VAR_HANDLE"}
        tensors = [self._tensor(x, names[x], x in handles) for x in numbers if x is not None]
        ends = {key: [numbers[x] for x in it.values()] for key, it in (("inputs", inputs), ("outputs", outputs))}
        operators = [self._operator(target, numbers) for target in targets]
        name = f"subgraph{len(self._subgraphs)}"
        self._subgraphs.append({"tensors": tensors, **ends, "operators": operators, "name": name})
        return len(self._subgraphs) - 1

    def content(self, inputs: Sequence[str], outputs: Sequence[str], metadata: Mapping[str, str]) -> memoryview:
        """The subgraph that was added last is the main one. The names are for its signature."""
        main = self._subgraphs[-1] | {"name": "main"}
        signature = {
            key: [{"name": name, "tensor": number} for name, number in zip(names, main[key], strict=True)]
            for key, names in (("inputs", inputs), ("outputs", outputs))
        }
        numbered = [(schema.OPERATORS.index(kind), version) for kind, version in self._codes]
        kept = {name: text for name, text in metadata.items() if name not in ("description", *_OF_ONE_FILE)}
        texts = {name: np.frombuffer(text.encode(errors="replace"), np.uint8) for name, text in kept.items()}
        model = {
            "version": _SCHEMA_VERSION,
            "operator_codes": [{"old_number": min(n, _OLD_CODES), "number": n, "version": v} for n, v in numbered],
            "subgraphs": [main, *self._subgraphs[1:-1]],
            "description": metadata.get("description", "opsmith"),
            "metadata": [{"name": name, "buffer": self._buffer(text)} for name, text in texts.items()],
            "buffers": self._buffers,
            "signatures": [{**signature, "key": SIGNATURE}],
        }
        return packed(Member(_TABLES["Model"], model), _TABLES, schema.ENUMS, b"TFL3")

    def _operator(self, target: TargetNode, numbers: Mapping[Value | None, int]) -> dict[str, Any]:
        code = target.kind, kernels.version(target.kind, target.inputs, target.outputs, target.attributes)
        tag, description = _OPTIONS.get(target.kind, (0, ""))
        return {
            "code": self._codes.setdefault(code, len(self._codes)),
            "inputs": [numbers[x] for x in target.inputs],
            "outputs": [numbers[y] for y in target.outputs],
            "options_tag": tag,
            "options": Member(description, target.attributes) if tag else None,
        }

    def _tensor(self, x: Value, name: str, is_handle: bool) -> dict[str, Any]:
        if x.dtype.name not in schema.ENUMS["Type"] or (x.dtype.name == "int4" and x.data is None):
            raise Error(f"TFLite has no tensors of {x.dtype.name}, such as {name!r}")
        shape = [max(self._default(size), 0) for size in x.shape]
        if max([math.prod(shape), *shape]) > _MOST_ELEMENTS:
            raise Error(f"the tensor {name!r}, {x.type}, is too large for TFLite")
        tensor = {"shape": shape, "type": "resource" if is_handle else x.dtype.name, "name": name, "has_rank": True}
        if any(map(dims.symbols, x.shape)):
            tensor["shape_signature"] = [size if isinstance(size, int) else -1 for size in x.shape]
        if given := x.type.quantization:
            tensor["quantization"] = {"scales": given.scales, "zero_points": given.zero_points, "axis": given.axis}
        if x.data is not None and x.data.size:
            tensor["buffer"] = self._buffer(x.data)
        return tensor

    def _buffer(self, array: Array) -> int:
        if array.dtype.name == "int4":  # the first of two is in the lower bits
            halves = np.pad(array.astype(np.int8).ravel(), (0, array.size % 2)).view(np.uint8) & 15
            array = halves[::2] | halves[1::2] << 4
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        number = self._buffer_numbers.setdefault(hashlib.sha256(data.data).digest(), len(self._buffers))
        if number == len(self._buffers):
            self._buffers.append({"data": Aligned(data)})
        return number
