"""Finds a compiled model in the code cache by what it was read from, so that a warm start builds no graph."""

from collections.abc import Callable
from typing import Any

from opsmith.api import recipes
from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.interface import Backend
from opsmith.ir import registry
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph
from opsmith.lang.values import DTYPES
from opsmith.runtime.model import Model
from opsmith.runtime.signature import Signature


class Shortcut:
    """`identify` gives a digest of all that the graph is made from, or None if that is not known."""

    def __init__(self, name: str, identify: Callable[[], str | None], backend: Backend, threads: int) -> None:
        assert isinstance(backend, CpuBackend)
        self.name, self.identify, self.backend, self.threads = name, identify, backend.for_threads(threads), threads
        self.key = self._key()

    def recall(self, options: dict[str, Any] | None) -> Model | None:
        """`options` are for its recipe."""
        with located(self.name):
            if self.key is None or (entry := Cache().read(self.key)) is None:
                return None
            plan_key, identity, text = entry.decode().split("\n", 2)
            signature = Signature.from_json(text)
            if not (program := self.backend.restore(plan_key, *signature.program_ends(), self.threads)):
                return None
            model = Model._of_program(program, signature, self.name, self.threads)
            if options:
                model._recipe = recipes.Recipe(recipes.of_file(self.name, identity), options)
            return model

    def remember(self, graph: Graph, is_file: bool) -> None:
        """Only if all of the graph is native code, and its source did not change while it was read."""
        if self.key is None or not graph.is_self_contained:
            return
        values = (*graph.inputs.values(), *graph.outputs.values(), *(it.after for it in graph.state.values()))
        # NumPy does not know every other type by name until a reader has imported it.
        is_native = all(v.dtype.name in DTYPES for v in values) and not any(map(self.backend.refusal, graph.nodes))
        if is_native and self._key() == self.key:
            plan_key = self.backend.plan_key(graph.stateless())
            identity = recipes.identity_of(graph) if is_file else ""
            Cache().write(self.key, f"{plan_key}\n{identity}\n{Signature.of(graph).to_json()}".encode())

    def _key(self) -> str | None:
        """None if code from outside opsmith may take part."""
        identity = self.backend.identity()
        if identity is None or not all(map(registry.is_built_in, registry.translations.values())):
            return None
        return (source := self.identify()) and digest("source", source, identity)
