"""Digests of all that a model computes with, for finding its compiled form again."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import xxhash

from opsmith.ir import mapped
from opsmith.ir.graph import Graph, Value
from opsmith.ir.layout import memory_order
from opsmith.ir.types import Array, unbroadcast

_CHUNK_BYTES = 1 << 20
_RESIDENT_BYTES = 8 << 20  # of a mapped array, while it is hashed

_known: ContextVar[dict[Value, str] | None] = ContextVar("digests", default=None)


@contextmanager
def hashing_once() -> Iterator[None]:
    """Within it, fingerprints share each constant's digest. They cannot for good: a user may change an array."""
    token = _known.set({})
    try:
        yield
    finally:
        _known.reset(token)


def fingerprint(graph: Graph) -> str:
    digest = hashlib.sha256()
    numbers: dict[Value, int] = {}
    known = {} if (shared := _known.get()) is None else shared

    def number(value: Value) -> int:
        if value not in numbers:
            numbers[value] = len(numbers)
            if value not in known and value.data is not None:
                known[value] = array_digest(value.data)
            contents = known.get(value)
            digest.update(repr((value.type.dtype.name, value.shape, value.type.quantization, contents)).encode())
        return numbers[value]

    digest.update(repr([number(value) for value in graph.inputs.values()]).encode())
    for node in graph.nodes:
        values = [number(value) for value in (*node.inputs, *node.outputs)]
        digest.update(repr((node.op, node.origins, values, [*map(fingerprint, node.op.graphs.values())])).encode())
    digest.update(repr(([number(value) for value in graph.outputs.values()], graph.rules)).encode())
    return digest.hexdigest()


def array_digest(array: Array) -> str:
    # Hashed in memory order, so that a transposed or broadcast weight is not copied.
    array = unbroadcast(array) if array.size else np.empty(0)
    shape, array = array.shape, array.squeeze()
    order = memory_order(array.strides)
    data = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)
    contents = xxhash.xxh3_128()
    for start in range(0, data.size, _RESIDENT_BYTES):
        contents.update((part := data[start : start + _RESIDENT_BYTES]).data)
        mapped.release(part)
    mapped.release(array)
    return f"{shape} {order} {contents.hexdigest()}"


def file_digest(path: Path) -> str | None:
    """None if the file cannot be read, which its reader will explain."""
    contents, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK_BYTES))
    try:
        if not path.is_file():
            return None
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(chunk):
                contents.update(chunk[:count])
    except (OSError, ValueError):
        return None
    return contents.hexdigest()
