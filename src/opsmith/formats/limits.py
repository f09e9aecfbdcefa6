"""Bounds on what a file may ask for, so that a small one cannot take all the memory or time."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opsmith.formats.ordering import WiringError
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import TensorType

# Past these, NumPy has no array, offsets overflow, or Python runs out of stack.
_CEILINGS = {"rank": 64, "nesting": 64, "tensor_bytes": 1 << 47}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that `load` accepts of a file."""

    nodes: int = 1_000_000  # a function or subgraph counts each time that it is used
    rank: int = 32
    nesting: int = 24  # subgraphs, loops and functions within one another
    tensor_bytes: int = 8 << 30  # of one tensor, with its free dimensions at 1

    def __post_init__(self) -> None:
        for name, most in vars(self).items():
            if type(most) is not int or most < 1:
                raise Error(f"the limit on {name} must be a whole number above zero, not {most!r}")
            if most > _CEILINGS.get(name, most):
                raise Error(f"the limit on {name} can be {_CEILINGS[name]:,} at most, not {most:,}")


_current = ContextVar("limits", default=Limits())  # noqa: B039 (it is frozen)
_are_fixed = ContextVar("limits are fixed", default=False)


@contextmanager
def applied(limits: Limits) -> Iterator[None]:
    token = _current.set(limits)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def fixed() -> Iterator[None]:
    """For a caller that has no way to raise the limits. A model that passes one is then unsupported."""
    token = _are_fixed.set(True)
    try:
        yield
    finally:
        _are_fixed.reset(token)


def check_nodes(count: int) -> None:
    _check("nodes", count, f"the model has {count:,} nodes or more")


def check_nesting(depth: int) -> None:
    _check("nesting", depth, f"subgraphs or functions are nested {depth} deep, or one runs itself")


def plausible(type: TensorType) -> TensorType:
    """`type`, if a tensor may have it."""
    limits = _current.get()
    if type.rank > limits.rank:
        _check("rank", type.rank, f"a tensor has {type.rank} axes")
    # An empty axis does not excuse the others, since strides multiply them all the same.
    nbytes = math.prod(max(abs(dims.at_one(size)), 1) for size in type.shape) * type.dtype.itemsize
    if nbytes > limits.tensor_bytes:
        _check("tensor_bytes", nbytes, f"a tensor of {type} is too large")
    return type


def _check(name: str, amount: int, complaint: str) -> None:
    if amount > (most := getattr(_current.get(), name)):
        complaint += f": the limit is {name}={most}"
        if _are_fixed.get():
            raise UnsupportedError(complaint)
        raise WiringError(f"{complaint}. To raise it, pass --limit {name}=N or limits=opsmith.Limits(...)")
