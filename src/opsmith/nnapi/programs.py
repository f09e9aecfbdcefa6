"""Compiles a model for each combination of shapes, omitted inputs and parameters that requests bring."""

import hashlib
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.api.compiling import compile_source
from opsmith.backends.interface import Backend
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array, DType
from opsmith.nnapi import exiting, translation
from opsmith.nnapi.model import Model
from opsmith.nnapi.relaxing import relax
from opsmith.nnapi.status import Status, failing_as
from opsmith.runtime.model import Model as Compiled

_MOST_KEPT = 16


@dataclass(frozen=True)
class Options:
    backends: list[Backend]
    threads: int
    float16: bool
    digest: str | None = None  # of the model, if its programs are to be found in the code cache without translating


class Program:
    def __init__(self, compiled: Compiled) -> None:
        self.sessions = compiled._sessions
        self.positions = [int(name.removeprefix("input")) for name in compiled.inputs]  # of the inputs that it reads
        self.outputs: list[tuple[Any, DType]] = [(type.shape, type.dtype) for type in compiled.outputs.values()]
        self.knows_shapes = all(isinstance(size, int) for shape, _ in self.outputs for size in shape)


class Programs:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options = model, options
        self.parameters = sorted(translation.parameters(model))
        self.kept: dict[Hashable, Program] = {}  # the least recently used first
        self.last: tuple[Hashable, Program] | None = None
        # Two, so that a request that needs no compiling never waits for one that does.
        self.keeping, self.compiling = threading.Lock(), threading.Lock()

    def compile_ahead(self) -> bool:
        """Whether the model tells enough to be compiled before any request."""
        main = self.model.main
        key = tuple(main.operands[index].dimensions for index in main.inputs)
        try:
            self.kept[key] = self._compile(key, None)
        except translation.NeedsRequestError:
            return False
        return True

    def find(self, arrays: Sequence[Array | None]) -> Program:
        parts: list[Hashable] = [None if array is None else array.shape for array in arrays]
        for position in self.parameters:
            parts.append(None if (array := arrays[position]) is None else array.tobytes())
        key, last = tuple(parts), self.last
        if last is not None and last[0] == key:
            return last[1]
        if (program := self._kept(key)) is None:
            with self.compiling, failing_as(Status.INVALID_ARGUMENT):
                program = self._kept(key) or self._kept(key, self._compile(key, arrays))
        assert program
        return program

    def _kept(self, key: Hashable, new: Program | None = None) -> Program | None:
        """The program for this key, which becomes the most recently used."""
        with self.keeping:
            if program := self.kept.pop(key, new):
                self.kept[key], self.last = program, (key, program)
            if len(self.kept) > _MOST_KEPT:
                del self.kept[next(iter(self.kept))]
        return program

    def _compile(self, key: Hashable, arrays: Sequence[Array | None] | None) -> Program:
        model, options = self.model, self.options

        def identify() -> str | None:
            whole = "nnapi", options.digest, options.float16, key, arrays is None
            return options.digest and hashlib.sha256(repr(whole).encode()).hexdigest()

        def read() -> Graph:
            graph = translation.translate(model, arrays)
            graph = relax(graph) if options.float16 and model.relaxed else graph
            graph.is_self_contained = True
            return graph

        with exiting.held_off():
            return Program(compile_source("", identify, read, options.backends, options.threads))
