"""A compiled model."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Any, NoReturn, Self, SupportsIndex

from opsmith.backends.interface import Backend, Program, Refused
from opsmith.ir import registry
from opsmith.ir.containers import OBJECT, unboxed
from opsmith.ir.errors import Error, locate, located
from opsmith.ir.graph import Graph, Node
from opsmith.ir.types import Array, TensorType
from opsmith.runtime import parts, pipeline, placement
from opsmith.runtime.observing import Callback, observed_stages
from opsmith.runtime.sessions import CLOSED, Sessions
from opsmith.runtime.signature import Signature
from opsmith.runtime.spare import SessionsWithSpare
from opsmith.runtime.state import Stores
from opsmith.runtime.unmapping import unmapped


class Model:
    """What `opsmith.compile` returns. Any number of threads may call it at once, until it is closed."""

    _recipe: object = None  # what `compile` leaves for pickling (see `api/recipes.py`)

    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        threads: int,
        before: Callback | None = None,
        after: Callback | None = None,
    ) -> None:
        # Nothing here keeps the graph, so its weights go once the backends have their own form of them.
        # The exception is a model that may outgrow a device, and would then be compiled again.
        whole, signature, graph = graph, Signature.of(graph), graph.stateless()
        vetoes: placement.Vetoes = {}
        latest: placement.Vetoes = {}
        assignments: dict[Node, placement.Assignment] = {}
        while True:  # A device's compiler may turn down what its backend had taken.
            earlier, assignments = assignments, placement.assign(graph, backends, vetoes)
            placement.warn_of_vetoes(latest or placement.lacks_of_room(backends, assignments))
            placement.warn_of_fallbacks({node: it for node, it in assignments.items() if earlier.get(node) != it})
            stages: Sequence[pipeline.Stage]
            if before is None and after is None:
                stages = parts.split(graph, assignments, backends[0])
            else:
                stages = observed_stages(graph, assignments, before, after)
            try:
                program = pipeline.prepare(graph, stages, threads)
                break
            except Refused as refused:
                if not (latest := placement.vetoes_of(refused, assignments)):
                    raise
                vetoes = {**vetoes, **latest}
        if others := placement.spare_backends(graph, backends, assignments):
            whole = unmapped(whole)
            sessions: Sessions = SessionsWithSpare(
                program, signature, graph.name, lambda: Model(whole, others, threads, before, after)._sessions
            )
        else:
            sessions = Sessions(program, signature, graph.name)
        self._start(sessions, graph.name, threads)

    @classmethod
    def _of_program(cls, program: Program, signature: Signature, name: str, threads: int) -> Self:
        """From a program that was prepared earlier, when there is no graph."""
        model = cls.__new__(cls)
        model._start(Sessions(program, signature, name), name, threads)
        return model

    def _start(self, sessions: Sessions, name: str, threads: int) -> None:
        self._name, self._threads, self._signature, self._sessions = name, threads, sessions.signature, sessions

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
            if type(inputs) is dict and (outputs := self._sessions.repeat(inputs)):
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
        with located(self._name):
            if self._sessions.closed:
                raise Error(CLOSED)
            return Session(self)

    def close(self) -> None:
        """Free the weights, the arenas and the code. Runs that are under way finish, and the last of them does it."""
        self._recipe = None
        with located(self._name):
            self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Its graph and its options, to be compiled again where it arrives."""
        with located(self._name):
            if (recipe := self._recipe) is None:
                reason = "is closed" if self._sessions.closed else "was not made by opsmith.compile"
                raise Error(f"the model {reason}, so it cannot be pickled or copied; each process can make its own")
            return registry.reduced(recipe, protocol)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{name!r}: {type}" for name, type in self._signature.outputs.items())
        return f"<Model ({self._signature.listing()}) -> ({outputs})>"

    def _run(self, given: Any, named: bool, session: "Session | None" = None) -> list[Array]:
        signature = self._signature
        try:
            inputs = signature.arrays(signature.ordered(given) if named else given)
            outputs = (session or Session(self))._advance(inputs) if signature.state else self._sessions.run(inputs)
        except (Error, MemoryError) as error:
            raise locate(error, self._name) from None
        return [unboxed(y) if y.dtype == OBJECT else y for y in outputs] if signature.boxes else outputs


class Session:
    """A model and its present state, such as an LSTM's memory or a KV cache. One thread uses it at a time."""

    def __init__(self, model: Model) -> None:
        self._model, signature = model, model._signature
        growing = [it for it in signature.state if it.block]
        self._stores = Stores(growing, signature.growth.capacity) if signature.growth else None
        self.reset()

    @property
    def length(self) -> int:
        """The entries that runs have appended to the state."""
        return self._length

    @property
    def capacity(self) -> int:
        """The most that `length` can be."""
        return growth.capacity if (growth := self._model._signature.growth) else 0

    def reset(self) -> None:
        """Go back to the state that the model starts with."""
        self._fixed, self._length = [it.initial for it in self._model._signature.state if not it.block], 0

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` entries."""
        if isinstance(length, bool) or not isinstance(length, Integral) or not 0 <= length <= self._length:
            raise Error(f"the state holds {self._length} entries, so it cannot be cut to {length!r}")
        if self._fixed and length < self._length:
            raise Error("the model also has state that each run overwrites, so it can be reset but not truncated")
        self._length = int(length)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return dict(zip(self._model.outputs, self._model._run(inputs, True, self), strict=True))

    def __call__(self, *inputs: Any) -> Any:
        outputs = self._model._run(inputs, False, self)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __reduce__(self) -> NoReturn:
        raise Error("a session cannot be pickled or copied; start another with model.session()")

    def _advance(self, inputs: list[Array]) -> list[Array]:
        """A run writes only past the length, so one that fails has changed nothing."""
        sessions, length, count = self._model._sessions, self._length, len(self._model._signature.outputs)
        if self._stores is None:
            outputs = sessions.run(inputs + self._fixed)
        else:
            outputs, length = sessions.extend(inputs + self._fixed, self._stores, length)
        self._fixed, self._length = outputs[count:], length
        return outputs[:count]
