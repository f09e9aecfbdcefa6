"""Control flow that happens when the kernel runs. Python's own `for` and `if` happen while it is traced, and unroll."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import KernelError
from opsmith.ir.types import BOOL, INT64
from opsmith.lang import values
from opsmith.lang.indices import Index, Position, index, require_sizes, unravel
from opsmith.lang.misuse import Watch
from opsmith.lang.program import Scope, Stage
from opsmith.lang.tracer import current
from opsmith.lang.values import Number, Traced


def grid(*shape: Dim) -> Iterator[tuple[Index, ...]]:
    """Run the body for every position in `shape`, in any order or at once. A kernel's grids run one after another."""
    require_sizes(shape, "a grid's")
    if (pinned := current().pinned) is not None:
        yield from ((*pinned, *rest) for rest in nested(*shape[len(pinned) :]))
        return
    for _ in stage(dims.product(shape)):
        yield unravel(Index({current().effect("task", INT64, 1): 1}), shape)


@contextmanager
def inline(*pinned: Index) -> Iterator[None]:
    """Lets one task run another kernel: its grids become loops, and its scratch private.

    Each grid is held at `pinned` on its first axes.
    """
    tracer = current()
    tracer.pinned = pinned
    try:
        yield
    finally:
        tracer.pinned = None


def stage(tasks: Dim, group: int | None = None) -> Iterator[Scope]:
    """Trace the body of a grid, unless it has no tasks."""
    tracer = current()
    if len(tracer.scopes) > 1:
        raise KernelError("a `lang.grid` cannot stand inside another, or after a loop that was left early")
    if tasks == 0:
        return
    with _scope() as scope:
        yield scope
    tracer.kernel.stages.append(Stage(tasks, scope.body, group))


def loop(start: Position, stop: Position | None = None, step: int = 1) -> Iterator[Index]:
    """Like `range`, with a constant positive step."""
    first, last = (index(0), index(start)) if stop is None else (index(start), index(stop))
    if not isinstance(step, int) or step < 1:
        raise KernelError(f"a loop's step is a positive integer, not {step!r}")
    length = last - first
    if not length.terms and length.constant <= step:
        if length.constant > 0:
            yield first
        return
    # Counting from zero keeps what the start depends on out of the loop.
    tracer = current()
    outer, bounds = tracer.innermost(), (tracer.size(0), length.value().instruction)
    with _scope() as scope:
        counter = tracer.make("loop", INT64, 1, bounds, step, scope)
        yield first + Index({counter: 1})
    counter.body = scope.body
    outer.body.append(counter)


def nested(*ranges: Position | tuple[Position, Position]) -> Iterator[tuple[Index, ...]]:
    """Loops inside one another; each range is a stop, or a start and a stop."""
    if not ranges:
        yield ()
        return
    for outer in loop(*ranges[0]) if isinstance(ranges[0], tuple) else loop(ranges[0]):
        for inner in nested(*ranges[1:]):
            yield (outer, *inner)


class when:
    """`with when(condition):` runs the body only if a scalar condition holds."""

    def __init__(self, condition: Traced | bool) -> None:
        tracer = current()
        self._outer = tracer.innermost()
        self._branch = tracer.make("if", BOOL, 1, (values.fitted(condition, BOOL, 1),), None, self._outer)
        self._context = _scope(is_branch=True)

    def __enter__(self) -> None:
        self._branch.body = self._context.__enter__().body

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(*error)
        self._outer.body.append(self._branch)

    def __bool__(self) -> NoReturn:
        raise KernelError("`lang.when` goes with `with`, not with `if`")


def check(condition: Traced | bool, complaint: str) -> None:
    """Unless a scalar condition holds, end the run with an error that names the node and gives `complaint`."""
    tracer, test = current(), values.fitted(condition, BOOL, 1)
    if any(("check", test) in scope.known for scope in tracer.scopes):
        return
    complaints = tracer.kernel.complaints
    if complaint not in complaints:
        complaints.append(complaint)
    tracer.innermost().known["check", test] = tracer.effect("check", BOOL, 1, (test,), complaints.index(complaint) + 1)


def keep_order() -> None:
    """No load moves across this point. In an unrolled loop that fills the registers, an early load means spills."""
    current().effect("keep_order", BOOL, 1)


class var:
    """A value that changes across iterations. Read and assign its `value`."""

    def __init__(self, initial: Traced) -> None:
        if not isinstance(initial, Traced):
            raise KernelError("a variable starts from a traced value, such as `lang.constant(0.0, lanes=4)`")
        self._slot = current().effect("variable", initial.dtype, initial.lanes)
        self.value = initial

    def __bool__(self) -> NoReturn:
        raise KernelError("a variable is not known to Python's `if`; use `with lang.when(variable.value)`")

    @property
    def value(self) -> Traced:
        return Traced(current().effect("read", self._slot.dtype, self._slot.lanes, (self._slot,)))

    @value.setter
    def value(self, value: Number) -> None:
        slot = self._slot
        current().effect("write", slot.dtype, slot.lanes, (slot, values.fitted(value, slot.dtype, slot.lanes)))


@contextmanager
def _scope(is_branch: bool = False) -> Iterator[Scope]:
    """A loop that is left early never comes back here. Its scope stays open, which the tracer then reports."""
    tracer = current()
    scope = tracer.enter()
    watch = Watch(scope, is_branch)
    yield scope
    tracer.leave(scope)
    watch.finish()
