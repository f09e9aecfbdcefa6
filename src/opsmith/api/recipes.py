"""What a model keeps so that another process can compile it too. It is never much memory."""

import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opsmith.api.loading import load
from opsmith.backends.cache import digest
from opsmith.backends.interface import Backend
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.fingerprint import array_digest, fingerprint
from opsmith.ir.graph import Graph
from opsmith.ops.quantized.node import is_all_built_in
from opsmith.runtime.unmapping import LIGHT, Snapshot, is_light

_ADVICE = "to pickle a model whose file may change, pickle its graph instead"


@dataclass(frozen=True)
class Recipe:
    graph: Callable[[], Graph]
    options: dict[str, Any]  # for `compile`


def portable(backends: Sequence[str | Backend]) -> list[str | Backend]:
    """An instance of one of opsmith's own is set up for this machine, so only its name means anything on another."""
    return [it.name if isinstance(it, Backend) and registry.is_built_in(type(it)) else it for it in backends]


def of_graph(graph: Graph) -> Callable[[], Graph]:
    """What gives the graph as it is now, without keeping it alive."""
    # A user's operator may be defined anew, and then the same file gives another model.
    if graph._read_again is None or is_light(graph) or not is_all_built_in(graph):
        return Snapshot(graph)
    alive, read, name, identity = weakref.ref(graph), graph._read_again, graph.name, identity_of(graph)

    def recovered() -> Graph:
        if (found := alive()) is not None and identity_of(found) == identity:
            return found
        return _read_again(read, name, identity)

    return recovered


def of_file(name: str, identity: str) -> Callable[[], Graph]:
    """Likewise, for a file that was never parsed. A small one is kept, as a small graph is."""
    path = Path(name).absolute()
    read = partial(load, path)
    with suppress(OSError):
        if path.stat().st_size <= LIGHT:
            read = partial(_load_content, path.name, path.read_bytes())
    return partial(_read_again, read, name, identity)


def _load_content(name: str, content: bytes) -> Graph:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        return load(Path(folder, name))


def _read_again(read: Callable[[], Graph], name: str, identity: str) -> Graph:
    try:
        graph = read()
    except Error as error:
        raise Error(f"the model keeps no copy of its file: {error}; {_ADVICE}") from error
    if identity_of(graph) != identity:
        raise Error(f"the file has changed since the model was compiled; {_ADVICE}")
    graph.name = name
    return graph


def identity_of(graph: Graph) -> str:
    """A fingerprint leaves out what shapes no code."""
    state = [(name, array_digest(it.initial), it.capacity, it.block) for name, it in graph.state.items()]
    whole = fingerprint(graph.stateless()), list(graph.inputs), list(graph.outputs), state
    return digest(ascii(whole))
