"""A compiled model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np

from opsmith.backends.interface import Backend, Program
from opsmith.ir.containers import OBJECT, unboxed
from opsmith.ir.errors import Error, locate, located
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array, TensorType
from opsmith.runtime import parts, pipeline, placement
from opsmith.runtime.observing import Callback, observed_stages
from opsmith.runtime.sessions import Sessions
from opsmith.runtime.signature import Signature


class Model:
    """What `opsmith.compile` returns. Any number of threads may call it at once, until it is closed."""

    _initial: tuple[Array, ...] = ()  # the state that every run starts from, outside a session

    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        threads: int,
        before: Callback | None = None,
        after: Callback | None = None,
    ) -> None:
        # Nothing here keeps the graph, so its weights go once the backends have their own form of them.
        whole, graph = graph, graph.stateless()
        signature = Signature.of(graph)
        assignments = placement.assign(graph, backends)
        placement.warn_of_fallbacks(assignments)
        stages: Sequence[pipeline.Stage]
        if before is None and after is None:
            stages = parts.split(graph, assignments, backends[0])
        else:
            stages = observed_stages(graph, assignments, before, after)
        self._start(pipeline.prepare(graph, stages, threads), signature, graph.name, threads)
        if whole.state:
            self._initial = tuple(np.array(state.initial, order="C") for state in whole.state.values())
            inputs, outputs = ({name: it.type for name, it in ends.items()} for ends in (whole.inputs, whole.outputs))
            self._signature = replace(signature, inputs=inputs, outputs=outputs)

    @classmethod
    def _of_program(cls, program: Program, signature: Signature, name: str, threads: int) -> Self:
        """From a program that was prepared earlier, when there is no graph."""
        model = cls.__new__(cls)
        model._start(program, signature, name, threads)
        return model

    def _start(self, program: Program, signature: Signature, name: str, threads: int) -> None:
        self._name, self._threads, self._signature = name, threads, signature
        self._sessions = Sessions(program, signature)

    @property
    def inputs(self) -> Mapping[str, TensorType]:
        return MappingProxyType(self._signature.inputs)

    @property
    def outputs(self) -> Mapping[str, TensorType]:
        return MappingProxyType(self._signature.outputs)

    @property
    def threads(self) -> int:
        return self._threads

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Outputs by name, in the file's order. They are new arrays, which no later run touches."""
        try:
            if type(inputs) is dict and not self._initial and (outputs := self._sessions.repeat(inputs)):
                return outputs
        except (Error, MemoryError) as error:
            raise locate(error, self._name) from None
        return dict(zip(self._signature.outputs, self._run(inputs, named=True), strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """Run on inputs in the file's order. One output comes back bare, several as a tuple."""
        outputs = self._run(inputs, named=False)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def session(self) -> "Session":
        """Something to run like the model, which carries its state from one run to the next. The model never does."""
        return Session(self)

    def close(self) -> None:
        """Free the weights, the arenas and the code. Runs that are under way finish, and the last of them does it."""
        with located(self._name):
            self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Error("a model holds machine code, so it cannot be pickled or copied; share it, or compile it again")

    def __repr__(self) -> str:
        outputs = ", ".join(f"{name!r}: {type}" for name, type in self._signature.outputs.items())
        return f"<Model ({self._signature.listing()}) -> ({outputs})>"

    def _run(self, given: Any, named: bool, state: list[Array] | None = None) -> list[Array]:
        """`state` is updated, unless the run fails."""
        signature = self._signature
        try:
            inputs = signature.arrays(signature.ordered(given) if named else given)
            inputs += state or self._initial
            outputs = self._sessions.run(inputs)
        except (Error, MemoryError) as error:
            raise locate(error, self._name) from None
        if self._initial:
            count = len(signature.outputs)
            if state:
                state[:] = outputs[count:]
            del outputs[count:]
        return [unboxed(y) if y.dtype == OBJECT else y for y in outputs] if signature.boxes else outputs


class Session:
    """A model and its present state, such as an LSTM's memory. One thread uses it at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.reset()

    def reset(self) -> None:
        """Go back to the state that the model starts with."""
        self._state = list(self._model._initial)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return dict(zip(self._model.outputs, self._model._run(inputs, True, self._state), strict=True))

    def __call__(self, *inputs: Any) -> Any:
        outputs = self._model._run(inputs, False, self._state)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
