"""A copy of a graph that later changes to its arrays cannot reach, and whose large weights take no memory."""

import mmap
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from opsmith.ir import mapped
from opsmith.ir.errors import Error
from opsmith.ir.fingerprint import array_digest
from opsmith.ir.graph import Graph, Value
from opsmith.ir.layout import memory_order
from opsmith.ir.types import Array, unbroadcast

LIGHT = 1 << 20  # bytes of weights that are not worth a file
_ALIGNMENT = 64


def is_light(graph: Graph) -> bool:
    return _nbytes(_weights(graph)) <= LIGHT


class Snapshot:
    """Weights that lie in a mapped file stay there. Others go to a temporary file, unless they are few."""

    def __init__(self, graph: Graph) -> None:
        weights = _weights(graph)
        is_heavy = _nbytes(weights) > LIGHT
        in_files = {value: it for value, it in weights.items() if is_heavy and mapped.mapping_of(it) is not None}
        self._in_files = [(array, array_digest(array)) for array in in_files.values()]
        self._graph = _copied(graph, in_files | _copies({v: it for v, it in weights.items() if v not in in_files}))

    def graph(self) -> Graph:
        for array, digest in self._in_files:
            mapping = mapped.mapping_of(array)
            # To touch a page that the file no longer has would end the process.
            if mapping is None or mapping.size() < len(mapping) or array_digest(array) != digest:
                raise Error("the file that holds its weights has changed since the model was compiled")
        return self._graph


def _weights(graph: Graph) -> dict[Value, Array]:
    return {value: value.data for part in graph.nested() for value in part.constants() if value.data is not None}


def _nbytes(weights: Mapping[Value, Array]) -> int:
    return sum(unbroadcast(array).nbytes for array in weights.values())


def _copies(weights: Mapping[Value, Array]) -> dict[Value, Array]:
    if _nbytes(weights) > LIGHT:
        with suppress(OSError):  # a full disk costs memory, and not the model
            return _spilled(weights)
    return {value: np.broadcast_to(unbroadcast(array).copy("K"), array.shape) for value, array in weights.items()}


def _spilled(weights: Mapping[Value, Array]) -> dict[Value, Array]:
    """Each keeps its order in memory, so that writing it copies nothing."""
    import tempfile  # here, to keep `import opsmith` quick

    places = []
    with tempfile.TemporaryFile() as file:
        for array in weights.values():
            order = memory_order(array.strides)
            stored = unbroadcast(array).transpose(order)
            file.write(bytes(-file.tell() % _ALIGNMENT))
            places.append((file.tell(), stored.shape, np.argsort(order)))
            file.write(np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data)
        file.flush()
        content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return {
        value: np.broadcast_to(np.ndarray(shape, array.dtype, content, start).transpose(axes), array.shape)
        for (value, array), (start, shape, axes) in zip(weights.items(), places, strict=True)
    }


def _copied(graph: Graph, weights: Mapping[Value, Array]) -> Graph:
    given = (*graph.inputs.values(), *(it.before for it in graph.state.values()), *graph.constants())
    copies = {value: Value(value.type, value.name, data=weights.get(value)) for value in given}
    for node in graph.nodes:
        copy = node.repeated((copies[x] for x in node.inputs), node.origins)
        if node.op.graphs:
            copy.op = node.op.replace(**{name: _copied(inner, weights) for name, inner in node.op.graphs.items()})
        for value, result in zip(node.outputs, copy.outputs, strict=True):
            copies.setdefault(value, result).name = value.name
    for it in graph.state.values():
        if it.after not in copies:  # a constant that nothing else reads
            copies[it.after] = Value(it.after.type, it.after.name, data=np.array(it.after.data))
    return Graph.rebuilt(graph, copies)  # a plain one, whatever a subclass would keep
