"""Kernels written for one backend. They register onto an operator from any file, and override its own."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from opsmith.ir import registry
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.lang.targets import Target
from opsmith.lang.tracer import tracing

Function = TypeVar("Function", bound=Callable[..., None])


@dataclass(frozen=True)
class Implementation:
    kernel: Callable[..., None]  # (op, y, *inputs), like an operator's own `kernel`
    applies: Callable[..., bool] = lambda *_: True  # (op, *input values)
    rows: Callable[..., tuple[int, ...]] = lambda *_: ()  # likewise: the inputs needed contiguous along their last axis


registered: defaultdict[tuple[str, type[Operator]], list[Implementation]] = defaultdict(list)
on_change: list[Callable[[], None]] = []  # clears what has been built from the kernels registered so far


def tuned(
    backend: str,
    operator: type[Operator],
    *,
    applies: Callable[..., bool] = Implementation.applies,
    rows: Callable[..., tuple[int, ...]] = Implementation.rows,
) -> Callable[[Function], Function]:
    """Among the kernels that apply to a node, the one registered last is used, and a user's before opsmith's own."""

    def register(kernel: Function) -> Function:
        choices = registered[backend, operator]
        for forget in on_change:
            forget()
        choices.insert(0, Implementation(kernel, applies, rows))
        choices.sort(key=lambda found: registry.is_built_in(found.kernel))  # a backend registers its own on first use
        return kernel

    return register


def implementation(backend: str, target: Target, op: Operator, inputs: tuple[Value, ...]) -> Implementation | None:
    with tracing(target):  # so that a condition can ask `lang.target()`
        for candidate in registered.get((backend, type(op)), ()):
            if candidate.applies(op, *inputs):
                return candidate
    portable = type(op).kernel
    return Implementation(portable) if portable else None
