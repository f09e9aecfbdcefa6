"""Stands between the runtime and a third party's backend. Native code trusts its inputs, so results are checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import MappingProxyType
from typing import TypeVar

import numpy as np

from opsmith.backends.interface import Backend, Program, Runner
from opsmith.backends.outlining import Sketch
from opsmith.ir.blame import at, line_of
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, listed
from opsmith.ir.types import Array, TensorType
from opsmith.trace.outline import Outline
from opsmith.trace.recording.lanes import Probe

T = TypeVar("T")

_MOST_LISTED = 3


class GuardedBackend(Backend):
    def __init__(self, backend: Backend) -> None:
        if not isinstance(getattr(backend, "name", None), str):
            raise Error(f"the backend {type(backend).__name__} needs a `name`")
        vars(self).update(name=backend.name, is_slow=backend.is_slow)
        self.backend, self.place = backend, f"backend {backend.name!r}"

    def hardware(self) -> str:
        with guarding(self.place):
            return _expected(self.backend.hardware(), str, "hardware")

    def refusal(self, node: Node) -> str | None:
        if node.op.measures or node.op.graphs or any(it.dtype == object for it in (*node.inputs, *node.outputs)):
            return "only opsmith's own backends run subgraphs, measure sizes and hold sequences"
        with guarding(f"{node.label}: {self.place}"):
            reason = self.backend.refusal(node)
            if reason is not None and not (isinstance(reason, str) and reason):
                raise Error(f"`refusal` must return a reason or None, not {reason!r}")
            return reason

    def prepare(self, graph: Graph, threads: int) -> Program:
        origins = list(dict.fromkeys(origin for node in graph.nodes for origin in node.origins))
        more = f" and {len(origins) - _MOST_LISTED} more" if len(origins) > _MOST_LISTED else ""
        place = f"{listed(origins[:_MOST_LISTED])}{more}: {self.place}"
        types = [value.type for value in graph.outputs.values()]
        with guarding(place):
            program = _expected(self.backend.prepare(graph, threads), Program, "prepare")  # type: ignore[type-abstract]
        return _GuardedProgram(program, types, place, Sketch(graph, self.name, {}))


class _GuardedProgram(Program):
    def __init__(self, program: Program, types: list[TensorType], place: str, sketch: Sketch) -> None:
        self.program, self.types, self.place, self.sketch = program, types, place, sketch

    def outline(self) -> Outline:
        return self.sketch.as_one_step()

    def runner(self) -> Runner:
        with guarding(self.place):
            runner = _expected(self.program.runner(), Runner, "runner")  # type: ignore[type-abstract]
        return _GuardedRunner(runner, self.types, self.place)

    def close(self) -> None:
        with guarding(self.place):
            vars(self).pop("program").close()  # A trace may keep the outline, but not the weights.


class _GuardedRunner(Runner):
    def __init__(self, runner: Runner, types: list[TensorType], place: str) -> None:
        self.runner, self.types, self.place = runner, types, place
        self.sized: list[TensorType] = []
        self.probe: Probe | None = None
        self.index = 0

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.sized = [type.with_shape(type.sized(sizes)) for type in self.types]
        with guarding(self.place):
            self.runner.resize(MappingProxyType(sizes))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with guarding(self.place), self.probe.operator(self.index) if self.probe else nullcontext():
            results = self.runner.run([read_only(array) for array in inputs])
            if not isinstance(results, list | tuple):
                raise Error(f"`run` must return a list of arrays, not {type(results).__name__}")
            if len(results) != len(self.sized):
                raise Error(f"`run` must return {len(self.sized)} arrays, but returned {len(results)}")
            return [_copied(result, self.sized[position], position) for position, result in enumerate(results)]

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        self.probe, self.index = probe, first
        return False

    def detach(self) -> None:
        self.probe = None

    def close(self) -> None:
        with guarding(self.place):
            self.runner.close()


@contextmanager
def guarding(place: str) -> Iterator[None]:
    """Whatever a third party's code raises becomes an `Error`, with the author's line if it was not meant."""
    with located(place):
        try:
            yield
        except (Error, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise Error(at(line_of(error), f"{type(error).__name__}: {error}")) from error


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _expected(result: object, kind: type[T], method: str) -> T:
    if not isinstance(result, kind):
        raise Error(f"`{method}` must return a {kind.__name__}, not {type(result).__name__}")
    return result


def _copied(result: object, expected: TensorType, position: int) -> Array:
    """Always a copy: the backend may reuse or free the memory that its result lies in."""
    if not isinstance(result, np.ndarray | np.generic):
        raise Error(f"output {position} must be a NumPy array, not {type(result).__name__}")
    array = np.asarray(result)
    if TensorType.of(array) != expected:
        raise Error(f"output {position} must be {expected}, but is {TensorType.of(array)}")
    return np.array(array, expected.dtype, order="C")
