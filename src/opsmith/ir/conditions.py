"""Rules about sizes. What cannot be settled while a graph is built is kept, and checked when the sizes are known."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.errors import Error


@dataclass(frozen=True)
class Condition:
    left: Dim
    right: Dim
    exact: bool  # left == right; otherwise left >= right
    complaint: str

    def failure(self, sizes: Mapping[str, int]) -> str | None:
        left, right = dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes)
        if left == right or (left > right and not self.exact):
            return None
        return f"{self.complaint} ({left} {'is not' if self.exact else 'is less than'} {right})"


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
    return b if isinstance(b, int) else a


def require_at_least(a: Dim, b: Dim, complaint: str) -> None:
    """Require that `a` is no less than `b`."""
    if not dims.is_nonnegative(a - b):
        _require(Condition(a, b, False, complaint))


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
