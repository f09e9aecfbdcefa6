"""Frees a graph from the file that it was read from, without making its weights resident."""

import mmap
import tempfile
from collections.abc import Mapping, Sequence

import numpy as np

from opsmith.backends.cache import Cache
from opsmith.ir import mapped
from opsmith.ir.control import Control
from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.types import Array, unbroadcast
from opsmith.lang.storage import ALIGNMENT


def unmapped(graph: Graph) -> Graph:
    """The same graph, whose mapped weights lie in a nameless file instead, which nobody can change or cut short."""
    constants = (value for part in graph.nested() for value in part.constants())
    weights = {it: unbroadcast(it.data) for it in constants if it.data is not None and mapped.mapping_of(it.data)}
    if not weights:
        return graph
    copies = {
        value: Value(value.type, value.name, data=np.broadcast_to(copy, value.type.sized({})))
        for value, copy in zip(weights, _spooled(list(weights.values())), strict=True)
    }
    return _with_constants(graph, copies)


def _spooled(arrays: Sequence[Array]) -> list[Array]:
    """Copies. If there is no room for the file, that only costs memory."""
    try:
        with tempfile.TemporaryFile(dir=Cache().folder) as file:  # the usual folder is often in memory
            starts = []
            for array in arrays:
                starts.append(file.tell())
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                file.write(bytes(ALIGNMENT - array.nbytes % ALIGNMENT))
                mapped.release(array)
            file.flush()
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    except OSError:
        return [array.copy() for array in arrays]
    return [np.ndarray(it.shape, it.dtype, content, start) for it, start in zip(arrays, starts, strict=True)]


def _with_constants(graph: Graph, constants: Mapping[Value, Value]) -> Graph:
    """Every node and input is new, since an old one may lead to the old constants."""
    given = (*graph.inputs.values(), *(it.before for it in graph.state.values()))
    copies = {value: Value(value.type, value.name) for value in given}

    def new(value: Value) -> Value:
        return copies.get(value, constants.get(value, value))

    for node in graph.nodes:
        op = node.op.with_graphs(lambda it: _with_constants(it, constants)) if isinstance(node.op, Control) else node.op
        with originating(*node.origins):
            results = Node(op, map(new, node.inputs)).outputs
        for value, result in zip(node.outputs, results, strict=True):
            copies[value], result.name = result, value.name
    inputs, outputs, sizes = (
        {name: new(value) for name, value in values.items()} for values in (graph.inputs, graph.outputs, graph.sizes)
    )
    state = {
        name: it._replace(before=new(it.before), after=new(it.after), initial=it.initial.copy())
        for name, it in graph.state.items()
    }
    return Graph(inputs, outputs, graph.name, sizes, state, graph.rules, graph.metadata)
