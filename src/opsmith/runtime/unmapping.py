"""Frees a graph from the file or the arrays that it was made from, without making its weights resident."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opsmith.backends.cache import Cache
from opsmith.ir import mapped
from opsmith.ir.graph import Graph, Value
from opsmith.ir.layout import memory_order
from opsmith.ir.types import Array, unbroadcast
from opsmith.lang.storage import ALIGNMENT

LIGHT = 1 << 20  # bytes of weights that are not worth a file


def is_light(graph: Graph) -> bool:
    return sum(unbroadcast(array).nbytes for array in _weights(graph).values()) <= LIGHT


def unmapped(graph: Graph) -> Graph:
    """The same graph, whose mapped weights lie in a nameless file instead, which nobody can change or cut short."""
    weights = {value: array for value, array in _weights(graph).items() if mapped.mapping_of(array) is not None}
    return _with_constants(graph, _spooled(weights)) if weights else graph


class Snapshot:
    """Gives a graph as it was, sharing no array with it. Its weights lie in such a file, unless they are few."""

    def __init__(self, graph: Graph) -> None:
        self._graph = _with_constants(graph, (_copied if is_light(graph) else _spooled)(_weights(graph)))
        # A graph has cycles, so its file would otherwise stay open until the next collection of garbage.
        weakref.finalize(self, _forget, list(_weights(self._graph))).atexit = False

    def __call__(self) -> Graph:
        return self._graph


def _forget(constants: Sequence[Value]) -> None:
    for value in constants:
        value._data = None


def _weights(graph: Graph) -> dict[Value, Array]:
    return {value: value.data for part in graph.nested() for value in part.constants() if value.data is not None}


def _copied(weights: Mapping[Value, Array]) -> dict[Value, Array]:
    return {value: np.broadcast_to(unbroadcast(array).copy("K"), array.shape) for value, array in weights.items()}


def _spooled(weights: Mapping[Value, Array]) -> dict[Value, Array]:
    """If there is no room for the file, that only costs memory."""
    with suppress(OSError):
        return dict(zip(weights, _in_a_file(list(weights.values())), strict=True))
    return _copied(weights)


def _in_a_file(arrays: Sequence[Array]) -> list[Array]:
    """Each keeps its order in memory, so that writing it copies nothing."""
    places = []
    with _nameless_file() as file:
        for array in arrays:
            stored = unbroadcast(array).transpose(order := memory_order(array.strides))
            places.append((file.tell(), stored.shape, np.argsort(order)))
            file.write(np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data)
            file.write(bytes(ALIGNMENT - stored.nbytes % ALIGNMENT))
            mapped.release(array)
        file.flush()
        content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return [
        np.broadcast_to(np.ndarray(shape, array.dtype, content, start).transpose(axes), array.shape)
        for array, (start, shape, axes) in zip(arrays, places, strict=True)
    ]


def _nameless_file() -> BinaryIO:
    """Beside the cache, since the usual folder is often in memory. As there, a name is tried only once."""
    path = Path(Cache().folder or tempfile.gettempdir(), f"{os.urandom(8).hex()}.part")
    vanishing = getattr(os, "O_TEMPORARY", 0)
    file = open(path, "xb+", opener=lambda name, flags: os.open(name, flags | vanishing, 0o600))  # noqa: SIM115
    if not vanishing:
        path.unlink()
    return file


def _with_constants(graph: Graph, weights: Mapping[Value, Array]) -> Graph:
    """Every node and input is new, since an old one may lead to the old constants."""
    given = (*graph.inputs.values(), *(it.before for it in graph.state.values()))
    copies = {value: Value(value.type, value.name) for value in given}
    copies |= {it: Value(it.type, it.name, data=weights.get(it, it.data)) for it in graph.constants()}
    for node in graph.nodes:
        copy = node.repeated((copies[x] for x in node.inputs), node.origins)
        if node.op.graphs:
            copy.op = node.op.replace(**{name: _with_constants(it, weights) for name, it in node.op.graphs.items()})
        for value, output in zip(node.outputs, copy.outputs, strict=True):
            copies.setdefault(value, output).name = value.name
    result = Graph.rebuilt(graph, copies)  # a plain one, whatever a subclass would keep
    result.state = {name: it._replace(initial=it.initial.copy()) for name, it in result.state.items()}
    return result
