"""`opsmith.compile`."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsmith.api import recipes
from opsmith.api.loading import load
from opsmith.backends.catalogue import Unavailable, named
from opsmith.backends.cores import usable_cores
from opsmith.backends.guard import GuardedBackend
from opsmith.backends.interface import ARM_NN_NAMES, Backend
from opsmith.ir import registry
from opsmith.ir.errors import Error, FallbackWarning, located, warn
from opsmith.ir.fingerprint import file_digest, hashing_once
from opsmith.ir.graph import Graph
from opsmith.runtime.model import Model
from opsmith.runtime.observing import Callback

if TYPE_CHECKING:
    from opsmith.api.recall import Shortcut

DEFAULT_BACKENDS = ("cpu", "ref")
_MOST_THREADS = 256
_WORTH_COLLECTING = 8 << 20  # bytes of weights


def compile(
    graph: Graph | str | os.PathLike[str],
    *,
    backends: Sequence[str | Backend] = DEFAULT_BACKENDS,
    threads: int | None = None,
    before: Callback | None = None,
    after: Callback | None = None,
) -> Model:
    """Compile a graph, or the model in a file.

    Each node goes to the first of `backends` that can run it, so `["cpu"]` means native code or an error.
    `threads` defaults to the cores that this process may use.

    `before(node, inputs)` and `after(node, outputs)` are called around each node, with read-only arrays by name.
    With either of them, every node runs alone and unfused.
    """
    for name, callback in ("before", before), ("after", after):
        if callback is not None and not callable(callback):
            raise Error(f"{name} must be a function of a node and its tensors, not {type(callback).__name__}")
    chosen, count = choose_backends(backends), choose_threads(threads)
    options = {"backends": recipes.portable(backends), "threads": threads and count, "before": before, "after": after}
    if isinstance(graph, str | os.PathLike):
        path = os.fsdecode(graph)
        if before is None and after is None:
            return compile_source(path, lambda: file_digest(Path(path)), lambda: load(path), chosen, count, options)
        graph = load(path)
    if not isinstance(graph, Graph):
        raise Error(f"expected a graph or the path of a model file, but got {type(graph).__name__}")
    held = [graph]
    del graph  # so that it can be freed, if the caller has no other use for it
    return compile_graph(held.pop, chosen, count, options)


def compile_source(
    name: str,
    identify: Callable[[], str | None],
    read: Callable[[], Graph],
    backends: list[Backend],
    threads: int,
    options: dict[str, Any] | None = None,
) -> Model:
    """Compiles the graph that `read` makes, unless the cache has it under the digest that `identify` gives.

    With `compile`'s `options`, `name` is a model file, and the model can be pickled.
    """
    shortcut = None
    if backends[0].name == "cpu" and not isinstance(backends[0], GuardedBackend | Unavailable):
        from opsmith.api.recall import Shortcut  # it imports LLVM

        with located(name):
            shortcut = Shortcut(name, identify, backends[0], threads)
        if (model := shortcut.recall(options)) is not None:
            return model
    return compile_graph(read, backends, threads, options, shortcut)


def compile_graph(
    read: Callable[[], Graph],
    backends: list[Backend],
    threads: int,
    options: dict[str, Any] | None = None,
    shortcut: "Shortcut | None" = None,
) -> Model:
    """Only with `compile`'s `options` can the model be pickled."""
    graph, callbacks = read(), (options["before"], options["after"]) if options else ()
    with located(graph.name), hashing_once():
        model = Model(graph, backends, threads, *callbacks)
        if options:
            model._recipe = recipes.Recipe(recipes.of_graph(graph), options)
        if shortcut:
            shortcut.remember(graph, is_file=options is not None)
    nbytes = _weight_bytes(graph)
    del graph
    _release_dead_weights(nbytes)
    return model


def choose_backends(backends: Sequence[str | Backend]) -> list[Backend]:
    if isinstance(backends, str) or not isinstance(backends, Sequence) or not backends:
        raise Error(f'backends must be a list such as ["cpu", "ref"], not {backends!r}')
    registry.discover()
    # Asking a backend twice would only repeat its refusals.
    wanted = [ARM_NN_NAMES.get(item, item) if isinstance(item, str) else item for item in backends]
    chosen = [_backend(item) for position, item in enumerate(wanted) if item not in wanted[:position]]
    reasons = [f"{backend.name}: {backend.reason}" for backend in chosen if isinstance(backend, Unavailable)]
    if len(reasons) == len(chosen):
        raise Error("\n  ".join(["no backend in the list is available:", *reasons]))
    if isinstance(first := chosen[0], Unavailable) and first.deserves_warning:
        message = f"the backend {first.name!r} is unavailable, so the next one is used: {first.reason}"
        warn(message, FallbackWarning)
    return chosen


def choose_threads(threads: int | None) -> int:
    if threads is None:
        return min(usable_cores(), _MOST_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= _MOST_THREADS:
        raise Error(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")
    return int(threads)


def _backend(item: object) -> Backend:
    if isinstance(item, str):
        return named(item)
    if not isinstance(item, Backend):
        raise Error(f"a backend is a name or an instance of opsmith.backends.Backend, not {item!r}")
    return item if registry.is_built_in(type(item)) else GuardedBackend(item)


def _weight_bytes(graph: Graph) -> int:
    return sum(it.data.nbytes for part in graph.nested() for it in part.constants() if it.data is not None)


def _release_dead_weights(nbytes: int) -> None:
    if nbytes <= _WORTH_COLLECTING:
        return
    # Nodes and values refer to each other, so only a collection frees a graph; and glibc keeps what it frees.
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
