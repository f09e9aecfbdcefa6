"""The test that a backend gives what the reference does, and which code is to blame if it does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opsmith.backends import tuned
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.generating import GeneratingBackend
from opsmith.backends.interface import Backend
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph, Node
from opsmith.ir.operator import Operator
from opsmith.ops.elementwise import Elementwise
from opsmith.runtime.model import Model
from opsmith.tools.checker import wiring
from opsmith.tools.checker.cases import Case
from opsmith.tools.checker.comparing import compare, expected
from opsmith.tools.checker.trials import Declined, calling

_THREADS = 2


@dataclass(eq=False)
class Agreement:
    """A test: a backend gives what the reference does."""

    backend: Backend
    wire: wiring.Wiring = wiring.alone
    circumstance: str = ""
    culprit: Any = None  # by default, the form of the operator that the backend runs
    _last: tuple[object, Model, Any] | None = None  # a model with free sizes serves many cases

    def __call__(self, case: Case) -> None:
        wanted = expected(case)
        key = compilation(case)
        if self._last is None or self._last[0] != key:
            self._last = (key, *self._compiled(case))
        _, model, culprit = self._last
        with calling(culprit):
            results = model.run({f"x{n}": x.copy() for n, x in enumerate(case.arrays) if n not in case.constants})
        compare(case, list(results.values()), wanted, f"{label(self.backend)}{self.circumstance}", culprit)

    def graph(self, case: Case) -> tuple[Graph, Any]:
        """With the culprit."""
        with calling(case.op.infer, may_refuse=True):
            node = case.node()
            if any(condition.failure(case.sizes) for condition in node.conditions):
                raise Declined
        with calling(type(node.op)):
            culprit = self.culprit or form_of(node, self.backend)
        with calling(culprit), self._declining():
            outputs = {f"y{number}": y for number, y in enumerate(self.wire(node))}
            graph = Graph({x.name: x for x in node.inputs if x.data is None}, outputs)
            if reason := next(filter(None, map(self.backend.refusal, graph.nodes)), None):
                raise Declined(reason if self.wire is wiring.alone else "")
        return graph, culprit

    def _compiled(self, case: Case) -> tuple[Model, Any]:
        graph, culprit = self.graph(case)
        with calling(culprit), self._declining():
            return Model(graph, [self.backend], _THREADS), culprit

    @contextmanager
    def _declining(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            failures = self.backend.library.failures if isinstance(self.backend, OpenCLBackend) else {}
            if any(failure in str(error) for failure in failures.values()):
                raise  # Code that does not build is a fault.
            raise Declined(str(error)) from None


def compilation(case: Case) -> object:
    """Cases that agree in this share a model."""
    return case.template, case.fixed_sizes, case.constants, case.constants and (case.values, case.seed)


def label(backend: Backend) -> str:
    return f"cpu ({backend.target.name})" if isinstance(backend, CpuBackend) else backend.name


def form_of(node: Node, backend: Backend) -> Any:
    """The function that a backend computes a node by."""
    op = node.op
    if not isinstance(backend, GeneratingBackend):
        return type(op)
    found = tuned.implementation(backend.name, backend.target, op, node.inputs)
    return op.view or op.parts or (found and authors_part(type(op), found.kernel)) or op.compose or type(op)


def authors_part(operator: type[Operator], kernel: Any) -> Any:
    """The author's part of a kernel."""
    return getattr(operator, "formula", operator) if kernel is Elementwise.kernel else kernel
