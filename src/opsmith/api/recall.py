"""Finds a file's compiled model in the code cache by the file's bytes, so that a warm start does not even parse it."""

from pathlib import Path

import xxhash

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.cpu.cache import Cache, digest
from opsmith.backends.interface import Backend
from opsmith.ir import registry
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph
from opsmith.lang.values import DTYPES
from opsmith.runtime.model import Model
from opsmith.runtime.signature import Signature

_CHUNK_BYTES = 1 << 20


class Shortcut:
    def __init__(self, path: str, backend: Backend) -> None:
        assert isinstance(backend, CpuBackend)
        self.path, self.backend = path, backend
        self.key = self._key()

    def recall(self, threads: int) -> Model | None:
        with located(self.path):
            if self.key is None or (entry := Cache().read(self.key)) is None:
                return None
            plan_key, _, text = entry.decode().partition("\n")
            signature = Signature.from_json(text)
            program = self.backend.restore(plan_key, len(signature.inputs), list(signature.outputs.values()), threads)
            return Model._of_program(program, signature, self.path, threads) if program else None

    def remember(self, graph: Graph) -> None:
        """Only if all of the graph is native code, and the file did not change while it was read."""
        if self.key is None or graph.state or not graph.is_self_contained:
            return
        values = (*graph.inputs.values(), *graph.outputs.values())
        # NumPy does not know every other type by name until a reader has imported it.
        is_native = all(v.dtype.name in DTYPES for v in values) and not any(map(self.backend.refusal, graph.nodes))
        if is_native and self._key() == self.key:
            Cache().write(self.key, f"{self.backend.plan_key(graph)}\n{Signature.of(graph).to_json()}".encode())

    def _key(self) -> str | None:
        """None if the file cannot be read, which `load` will explain; or if code from outside opsmith may take part."""
        identity = self.backend.identity()
        if identity is None or not all(map(registry.is_built_in, registry.translations.values())):
            return None
        contents, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK_BYTES))
        try:
            if not Path(self.path).is_file():
                return None
            with Path(self.path).open("rb", buffering=0) as file:
                while count := file.readinto(chunk):
                    contents.update(chunk[:count])
        except (OSError, ValueError):
            return None
        return digest("file", contents.hexdigest(), identity)
