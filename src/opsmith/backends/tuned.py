"""Kernels written for one backend. They register onto an operator from any file, and override its own."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from opsmith.backends.interface import ARM_NN_NAMES
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.lang.targets import Target
from opsmith.lang.tracer import tracing

_TRACING_BACKENDS = ("cpu", "opencl")

Function = TypeVar("Function", bound=Callable[..., None])


@dataclass(frozen=True, eq=False)
class Implementation:
    kernel: Callable[..., object]  # (op, y, *inputs), like an operator's own `kernel`
    applies: Callable[..., bool] = lambda *_: True  # (op, *input values)
    rows: Callable[..., tuple[int, ...]] = lambda *_: ()  # likewise: the inputs needed contiguous along their last axis
    takes_epilogue: bool = False  # as on `Operator`; they are claims about this kernel, so it does not inherit them
    in_place: bool = False
    takes_halves: bool = False  # where it applies to float16 or bfloat16, it gets them unconverted


registered: defaultdict[tuple[str, type[Operator]], list[Implementation]] = defaultdict(list)
on_change: list[Callable[[], None]] = []  # clears what has been built from the kernels registered so far


def tuned(
    backend: str,
    operator: type[Operator] | Callable[..., object],
    *,
    applies: Callable[..., bool] = Implementation.applies,
    rows: Callable[..., tuple[int, ...]] = Implementation.rows,
    takes_epilogue: bool = False,
    in_place: bool = False,
    takes_halves: bool = False,
) -> Callable[[Function], Function]:
    """Register a kernel onto an operator, given by its class or its function in `opsmith.ops`.

    Among the kernels that apply to a node, the one registered last is used, and a user's before opsmith's own.
    """
    backend, cls = ARM_NN_NAMES.get(backend, backend), getattr(operator, "operator", operator)
    if backend not in _TRACING_BACKENDS:
        raise Error(f"a tuned kernel is for {' or '.join(map(repr, _TRACING_BACKENDS))}, not for {backend!r}")
    if not (isinstance(cls, type) and issubclass(cls, Operator)):
        raise Error(f"a tuned kernel is for an operator's class or its function, such as ops.relu, not {operator!r}")
    if cls.view or cls.parts:
        raise Error(f"{cls.__name__} only changes addresses, so it has no kernel to replace")

    def register(kernel: Function) -> Function:
        choices = registered[backend, cls]
        for forget in on_change:
            forget()
        choices.insert(0, Implementation(kernel, applies, rows, takes_epilogue, in_place, takes_halves))
        choices.sort(key=lambda found: registry.is_built_in(found.kernel))  # a backend registers its own on first use
        return kernel

    return register


def implementation(backend: str, target: Target, op: Operator, inputs: tuple[Value, ...]) -> Implementation | None:
    with tracing(target):  # so that a condition can ask `lang.target()`
        for candidate in registered.get((backend, type(op)), ()):
            if candidate.applies(op, *inputs):
                return candidate
    portable = type(op).kernel
    return Implementation(portable, takes_epilogue=op.takes_epilogue, in_place=op.in_place) if portable else None
