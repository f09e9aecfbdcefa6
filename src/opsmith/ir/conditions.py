"""Rules about sizes. What cannot be settled while a graph is built is kept, and checked when the sizes are known."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.errors import Error


@dataclass(frozen=True)
class Condition:
    left: Dim
    right: Dim
    exact: bool  # left == right; otherwise left >= right
    complaint: str
    is_shown: bool = True  # whether the two numbers mean anything to the user

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols(self.left) | dims.symbols(self.right)

    def failure(self, sizes: Mapping[str, int]) -> str | None:
        return self.failure_at(dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes))

    def failure_at(self, left: int, right: int) -> str | None:
        if left == right or (left > right and not self.exact):
            return None
        if not self.is_shown:
            return self.complaint
        return f"{self.complaint} ({left} {'is not' if self.exact else 'is less than'} {right})"


class Rule(NamedTuple):
    """A condition, and the label of the node that it comes from."""

    label: str
    condition: Condition

    def check(self, sizes: Mapping[str, int]) -> None:
        if failure := self.condition.failure(sizes):
            raise Error(f"{self.label}: {failure}")


class Pending:
    """Rules that wait for run-time sizes. Each is due as soon as the last of its sizes is known."""

    def __init__(self, rules: Iterable[Rule], unknown: Iterable[str]) -> None:
        self._unknown = set(unknown)
        self._waiting: defaultdict[str, list[Rule]] = defaultdict(list)
        self.at_once = self._postpone(rules)

    def due_after(self, names: Iterable[str]) -> list[Rule]:
        self._unknown.difference_update(names := list(names))
        return self._postpone([rule for name in names for rule in self._waiting.pop(name, ())])

    def _postpone(self, rules: Iterable[Rule]) -> list[Rule]:
        due: list[Rule] = []
        for rule in rules:
            missing = rule.condition.symbols & self._unknown
            (self._waiting[min(missing)] if missing else due).append(rule)
        return due


_deferred: ContextVar[list[Condition] | None] = ContextVar("deferred", default=None)


@contextmanager
def collecting() -> Iterator[list[Condition]]:
    found: list[Condition] = []
    token = _deferred.set(found)
    try:
        yield found
    finally:
        _deferred.reset(token)


def require_equal(a: Dim, b: Dim, complaint: str) -> Dim:
    """Require two sizes to be equal, and return the more definite one."""
    if a != b:
        _require(Condition(a, b, True, complaint))
    return b if isinstance(b, int) or (isinstance(a, Expr) and b.name and not a.name) else a


def require_at_least(a: Dim, b: Dim, complaint: str) -> None:
    """Require that `a` is no less than `b`."""
    if not dims.is_nonnegative(a - b):
        _require(Condition(a, b, False, complaint))


def require_true(truth: Dim, complaint: str) -> None:
    """Require that `truth`, which is 0 or 1, is 1."""
    if truth != 1:
        _require(Condition(truth, 1, True, complaint, is_shown=False))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. A free dimension never stretches: only a constant 1 does."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                complaint = f"shapes {' and '.join(map(dims.show, shapes))} do not broadcast"
                result[axis] = require_equal(result[axis], size, complaint)
    return tuple(result)


def _require(condition: Condition) -> None:
    if not isinstance(condition.left - condition.right, Expr):
        raise Error(condition.complaint)
    if (deferred := _deferred.get()) is not None:
        deferred.append(condition)
