"""Writing a GGUF file of version 3, a tensor at a time. The gguf package can only write straight to a named file."""

import struct
from collections.abc import Mapping
from contextlib import closing
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from opsmith.data.progress import progress
from opsmith.ir.errors import located
from opsmith.ir.mapped import release
from opsmith.llm.checkpoints.gguf_header import ALIGNMENT, ARRAY, MAGIC, NUMBERS, STRING, TENSOR_TYPES
from opsmith.llm.checkpoints.mapping import quoted
from opsmith.ops.blocks.encodings import Encoded

_NUMBER_CODES = {dtype: code for code, dtype in NUMBERS.items()}
_TENSOR_CODES = {name: code for code, name in TENSOR_TYPES.items()}


def write_gguf(file: BinaryIO, metadata: Mapping[str, Any], tensors: Mapping[str, Encoded]) -> None:
    """NumPy's numbers keep their types. Python's get those that llama.cpp insists on for nearly every key."""
    parts = [MAGIC, struct.pack("<IQQ", 3, len(tensors), len(metadata))]
    for key, value in metadata.items():
        parts += [_string(key), _value(value)]
    for (name, tensor), offset in zip(tensors.items(), offsets(tensors).values(), strict=True):
        axes, code = len(tensor.shape), _TENSOR_CODES[tensor.encoding.name]
        parts += [_string(name), struct.pack(f"<I{axes}QIQ", axes, *reversed(tensor.shape), code, offset)]
    header = b"".join(parts)
    file.write(header + _padding(len(header)))
    write_tensors(file, tensors, "Writing tensors")


def write_tensors(file: BinaryIO, tensors: Mapping[str, Encoded], label: str) -> None:
    """Their bytes alone, at their `offsets`. One is in memory at a time."""
    with closing(progress(tensors.items(), label)) as items:  # so that an error is printed after the bar has gone
        for name, tensor in items:
            with located(f"tensor {quoted(name)}"):
                raw = tensor.read()
            file.write(np.ascontiguousarray(raw).data)
            release(raw)
            file.write(_padding(tensor.nbytes))


def offsets(tensors: Mapping[str, Encoded]) -> dict[str, int]:
    sizes = (tensor.nbytes + len(_padding(tensor.nbytes)) for tensor in tensors.values())
    return dict(zip(tensors, accumulate(sizes, initial=0), strict=False))


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(_string, value))
    numbers = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else _narrowed(np.asarray(value))
    code = _NUMBER_CODES[numbers.dtype]
    kind = struct.pack("<IIQ", ARRAY, code, numbers.size) if numbers.ndim else struct.pack("<I", code)
    return kind + numbers.tobytes()


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "f":
        return numbers.astype(np.float32)
    if numbers.dtype.kind == "i":
        for dtype in (np.int32,) if numbers.ndim else (np.uint32, np.int32):
            if np.array_equal(numbers.astype(dtype), numbers):
                return numbers.astype(dtype)
    return numbers


def _string(text: str) -> bytes:
    encoded = text.encode(errors="replace")
    return struct.pack("<Q", len(encoded)) + encoded


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)
