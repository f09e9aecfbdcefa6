"""Run-time sizes: dimensions that are known only once some node has run, such as a count of detections.

The node names the size in its operator's `measures`, and has it as a dimension of one of its outputs. From there on it
is a symbol like any other. A graph lists these outputs as its `sizes`, since other nodes may need nothing else of them.
"""

import itertools
from collections.abc import Collection, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from opsmith.ir import dims
from opsmith.ir.conditions import Rule
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, INT64, Array, TensorType

NEGATIVE = "a size computed from tensor data is negative"


class Measure(Operator, register=False):
    """Makes a number a size. The output is empty: only its shape, (size, 0), matters."""

    size: Expr

    dtypes = ("int64",)

    @property
    def measures(self) -> tuple[str, ...]:
        return (str(self.size),)

    def infer(self, number: TensorType) -> TensorType:
        if number.size != 1:
            raise Error(f"a size must be one integer, not {number}")
        return TensorType(BOOL, (self.size, 0))

    def reference(self, number: Array) -> Array:
        if number.item() < 0:
            raise Error(f"{NEGATIVE}: {number.item()}")
        return np.empty((number.item(), 0), BOOL)


def measuring_outputs(node: Node) -> dict[str, Value]:
    """A node's entries in a graph's `sizes`."""
    return {name: next(y for y in node.outputs if dims.symbol(name) in y.shape) for name in node.op.measures}


def measured_sizes(names: Collection[str], types: Iterable[TensorType], arrays: Iterable[Array]) -> dict[str, int]:
    """The run-time sizes with these names, as they turned out in arrays of these types."""
    shapes = (zip(type.shape, array.shape, strict=False) for type, array in zip(types, arrays, strict=True))
    return {str(stated): size for pairs in shapes for stated, size in pairs if str(stated) in names} if names else {}


@dataclass
class Measures:
    """The run-time sizes, and the rules about sizes, of a graph that is being read."""

    names: Iterator[str]
    sizes: dict[str, Value] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    dimensions: set[Dim] = field(default_factory=set)  # of the tensors so far, so none is negative
    remembered: dict[Hashable, Dim | Value] = field(default_factory=dict)  # so that equal sizes are spelt the same

    def forget(self, count: int) -> None:
        """Drop all but the first `count` sizes."""
        while len(self.sizes) > count:
            self.sizes.popitem()
            self.remembered.clear()


_current: ContextVar[Measures] = ContextVar("measures")


@contextmanager
def measuring(taken: Container[str] | None = None) -> Iterator[Measures]:
    """Around the reading of a graph whose free dimensions are `taken`; or, without them, of one of its subgraphs."""
    names = current().names if taken is None else (f"#{n}" for n in itertools.count() if f"#{n}" not in taken)
    token = _current.set(Measures(names))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def current() -> Measures:
    try:
        return _current.get()
    except LookupError:
        raise Error("a size can come from tensor data only in a translation, while a model is read") from None


def fresh() -> Expr:
    """A size for an operator's `measures`. Hand its node to `define`."""
    return dims.symbol(next(current().names))


def define(node: Node) -> tuple[Value, ...]:
    """Record the sizes that a node measures, and return its outputs."""
    current().sizes |= measuring_outputs(node)
    return node.outputs


def measured(number: Value) -> Dim:
    """An integer or Boolean tensor of one element as a dimension. A negative one is an error when the model runs."""
    if number.dtype.kind not in "iub" or number.type.size != 1:
        raise Error(f"a size must be one integer, not {number.type}")
    if number.data is not None:
        if (known := int(number.data.item())) < 0:
            raise Error(f"a size cannot be {known}")
        return known
    remembered = current().remembered
    if isinstance(size := remembered.get(number), Expr):
        return size
    size = remembered[number] = fresh()
    define(Node(Measure(size=size), [number if number.dtype == INT64 else number.astype(INT64)]))
    return size
