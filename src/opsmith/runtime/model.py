"""A compiled model."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from opsmith.backends.interface import Backend, Program
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array, TensorType
from opsmith.runtime import placement
from opsmith.runtime.signature import Signature

Stage = tuple[Program, tuple[int, ...]]  # a program, and which of a run's arrays it reads


class Model:
    """What `opsmith.compile` returns. It never changes, and any number of threads may call it at once."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], threads: int) -> None:
        # Nothing here keeps the graph, so its weights go once the backends have their own form of them.
        self._name = graph.name
        self._threads = threads
        self._signature = Signature(graph)
        self._outputs = {name: value.type for name, value in graph.outputs.items()}
        assignments = placement.assign(graph, backends)
        placement.warn_of_fallbacks(assignments)
        parts = placement.split(graph, assignments, backends[0])
        self._stages = [(part.backend.prepare(part.graph, threads), part.inputs) for part in parts]
        self._idle: list[_Session] = []

    @property
    def inputs(self) -> Mapping[str, TensorType]:
        return MappingProxyType(self._signature.inputs)

    @property
    def outputs(self) -> Mapping[str, TensorType]:
        return MappingProxyType(self._outputs)

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Outputs by name, in the file's order. They are new arrays, which no later run touches."""
        return dict(zip(self._outputs, self._run(inputs, named=True), strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """Run on inputs in the file's order. One output comes back bare, several as a tuple."""
        outputs = self._run(inputs, named=False)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{name!r}: {type}" for name, type in self._outputs.items())
        return f"<Model ({self._signature.listing()}) -> ({outputs})>"

    def _run(self, given: Any, named: bool) -> list[Array]:
        signature = self._signature
        try:
            session = self._idle.pop()
        except IndexError:
            session = _Session(signature, self._stages)
        try:
            return session.run(signature.arrays(signature.ordered(given) if named else given))
        except (Error, MemoryError) as error:
            raise locate(error, self._name) from None
        finally:
            self._idle.append(session)


class _Session:
    """The working memory of one run at a time, sized for the shapes that it saw last."""

    def __init__(self, signature: Signature, stages: Sequence[Stage]) -> None:
        self.signature = signature
        self.runners = [(program.runner(), inputs) for program, inputs in stages]
        self.shapes: list[tuple[int, ...]] | None = None

    def run(self, arrays: list[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        if shapes != self.shapes:
            sizes, self.shapes = self.signature.sizes(shapes), None
            for runner, _ in self.runners:
                runner.resize(sizes)
            self.shapes = shapes
        for runner, inputs in self.runners:
            outputs = runner.run([arrays[number] for number in inputs])
            arrays += outputs
        return outputs
