"""Records the instructions of the kernel that is being traced."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from opsmith.ir.blame import at
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import KernelError
from opsmith.ir.types import FLOAT32, INT64, DType
from opsmith.lang.program import Instruction, Kernel, Parameter, Scope, Size
from opsmith.lang.targets import Target

if TYPE_CHECKING:
    from opsmith.lang.workgroups import Group

Arguments = tuple[Instruction, ...]
Option = TypeVar("Option", int, str)


class Tracer:
    def __init__(self, target: Target, checked: bool, chosen: Mapping[str, int | str] | None = None) -> None:
        self.target = target
        self.checked = checked
        self.chosen = chosen or {}
        self.group: Group | None = None
        self.pinned: tuple[Any, ...] | None = None  # see `inline`
        self.default_float: DType = FLOAT32  # float64, in a kernel that is given a buffer of it
        self.kernel = Kernel()
        self.scopes = [Scope(0)]
        self._count = 0
        self._sizes: dict[Expr, Instruction] = {}

    def make(self, op: str, dtype: DType, lanes: int, args: Arguments, detail: Any, scope: Scope) -> Instruction:
        for argument in args:
            if not argument.scope.open:
                raise KernelError(_ESCAPED if argument.scope.depth else _FOREIGN)
        self._count += 1
        return Instruction(op, dtype, lanes, args, detail, self._count, scope)

    def pure(self, op: str, dtype: DType, lanes: int, args: Arguments = (), detail: Any = None) -> Instruction:
        """An instruction without effects. It is made once, outside every loop that it does not depend on."""
        scope = self.scopes[0]
        for argument in args:
            if argument.scope.depth > scope.depth:
                scope = argument.scope
        # repr keeps 0.0 and -0.0 apart.
        key = (op, dtype, lanes, args, repr(detail) if isinstance(detail, float) else detail)
        if key not in scope.known:
            scope.known[key] = self.make(op, dtype, lanes, args, detail, scope)
            scope.body.append(scope.known[key])
        return scope.known[key]

    def effect(self, op: str, dtype: DType, lanes: int, args: Arguments = (), detail: Any = None) -> Instruction:
        """An instruction that must stay where it is written."""
        scope = self.innermost()
        scope.body.append(self.make(op, dtype, lanes, args, detail, scope))
        return scope.body[-1]

    def innermost(self) -> Scope:
        if len(self.scopes) == 1:
            raise KernelError("loads, stores, variables and loops belong inside a `lang.grid`")
        return self.scopes[-1]

    def parameter(self, parameter: Parameter, dtype: DType, lanes: int) -> Instruction:
        self.kernel.parameters.append(parameter)
        return self.pure("parameter", dtype, lanes, (), len(self.kernel.parameters) - 1)

    def size(self, dim: Dim) -> Instruction:
        if not isinstance(dim, Expr):
            return self.pure("constant", INT64, 1, (), dim)
        if dim not in self._sizes:
            self._sizes[dim] = self.parameter(Size(dim), INT64, 1)
        return self._sizes[dim]

    def enter(self) -> Scope:
        self.scopes.append(Scope(len(self.scopes)))
        return self.scopes[-1]

    def require_closed(self, depth: int) -> None:
        """No scope deeper than `depth` is still open."""
        if len(self.scopes) > depth + 1:
            raise KernelError(at(self.scopes[-1].line, _LEFT_EARLY))

    def leave(self, scope: Scope) -> None:
        self.require_closed(scope.depth)
        self.scopes.pop().open = False


_LEFT_EARLY = "a traced loop was left early, by `break` or `return`; skip work with `lang.when` instead"
_ESCAPED = "a value is used outside the loop or `when` that made it; carry it in a `lang.var`"
_FOREIGN = "a value or buffer is used outside the kernel that made it"
_active: ContextVar[Tracer] = ContextVar("tracer")


def current() -> Tracer:
    try:
        return _active.get()
    except LookupError:
        raise KernelError("the kernel language works only inside a kernel or a formula") from None


def target() -> Target:
    """The processor that the kernel is being traced for."""
    return current().target


def choose(name: str, options: Sequence[Option]) -> Option:
    """The first option, unless a tuner has found another to be faster. All of them must give a right result."""
    tracer = current()
    if not isinstance(name, str) or not options or not all(type(option) in (int, str) for option in options):
        raise KernelError(f"a choice has a name and one or more integers or strings, not {name!r} and {options!r}")
    offered = tuple(dict.fromkeys(options))
    if tracer.kernel.choices.setdefault(name, offered) != offered:
        raise KernelError(f"the choice {name!r} is offered twice, with different options")
    return next((option for option in offered if option == tracer.chosen.get(name)), offered[0])


@contextmanager
def tracing(target: Target, checked: bool = False, chosen: Mapping[str, int | str] | None = None) -> Iterator[Kernel]:
    """Trace what runs inside. With `checked`, every load and store is tested against its buffer's bounds."""
    tracer = Tracer(target, checked, chosen)
    token = _active.set(tracer)
    try:
        yield tracer.kernel
    finally:
        _active.reset(token)
        tracer.scopes[0].open = False
    tracer.require_closed(0)
