"""Folds a model's arithmetic on its own shapes into dimension expressions.

A small tensor that depends on free sizes alone is worked out as an object array: of `Dim` for integers, of 0 or 1 (or
an expression that is one of them) for Booleans, and of `Ratio` for floats.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast
from opsmith.formats.meanings.ratios import Ratio
from opsmith.ir import dims, measures
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, INT64, Array, DType, is_float
from opsmith.ops.arithmetic import Abs, Cast, Div, Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Ceil, Floor
from opsmith.ops.gather import Gather
from opsmith.ops.logic import (
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    Where,
)
from opsmith.ops.sizes import Sizes
from opsmith.ops.views import Expand, Reshape, Slice

_MOST_ELEMENTS = 128
_MOST_CONSTANTS = 1 << 16  # a constant that repeats one value can be huge in a tiny file
_DEEPEST = 12  # integer results are replaced as they are found, so only a run of float operators goes deep


class DataDependentError(UnsupportedError):
    """Something that must be known when the graph is built is computed from a tensor's data."""


def folded(node: Node) -> list[Value] | None:
    """The node's output made straight from dimensions, if it depends on nothing else."""
    output = node.outputs[0]
    array = None if len(node.outputs) > 1 or _is_folded(output) else _contents(output)
    if array is None:
        return None
    if is_float(output.dtype):
        is_constant = all(ratio.is_constant for ratio in array.flat)
        return [constant(array.astype(output.dtype))] if is_constant else None
    if not any(isinstance(size, Expr) for size in array.flat):
        return [constant(array.astype(output.dtype))]
    value = Sizes(values=tuple(array.flat))()
    value = value if output.rank == 1 else Reshape(shape=output.shape)(value)
    return [value if output.dtype == INT64 else Cast(dtype=output.dtype.name)(value)]


def known(value: Value) -> list[Any] | None:
    """A tensor's elements, if they are known before the model runs: a `Dim` for each integer, a `Ratio` for a float."""
    if value.data is not None and not is_float(value.dtype) and value.data.size <= _MOST_CONSTANTS:
        return list(map(int, value.data.ravel().tolist()))
    return None if (array := _contents(value)) is None else list(array.flat)


def length(value: Value, what: str) -> int:
    """How many integers a tensor has that gives a shape or the like. `what` names it in errors."""
    if value.dtype.kind not in "iu" or value.rank > 1:
        raise Error(f"{what} must be a vector of integers, not {value.type}")
    if isinstance(count := value.type.size, Expr) or count > (
        _MOST_ELEMENTS if value.data is None else _MOST_CONSTANTS
    ):
        raise DataDependentError(f"{what} of length {count}")
    return count


def entries(value: Value, what: str) -> list[Dim | Value]:
    """Its elements: as dimensions those that are known, and the others as int64 scalars."""
    length(value, what)
    if (found := known(value)) is not None:
        return found
    return [it.scalar() if isinstance(it, _Element) else it for it in _traced(value).flat]


def sizes(value: Value, what: str) -> list[Dim]:
    """Its elements as dimensions. Those that come from data are measured, and cannot be negative."""
    return [measured(entry) if isinstance(entry, Value) else entry for entry in entries(value, what)]


def size(value: Value) -> Dim:
    """Likewise, for one integer or Boolean."""
    if (found := known(value)) is not None and len(found) == 1 and not is_float(value.dtype):
        return found[0]
    return sizes(value, "a size")[0] if value.dtype.kind in "iu" and value.shape in ((), (1,)) else measured(value)


def at_least_zero(size: Dim) -> Dim:
    """A size that some tensor has already keeps its spelling."""
    return size if size in measures.current().dimensions else dims.maximum(size, 0)


def equal(a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    return 1 - _differ(a, b)


def ratios(value: Value, what: str) -> list[Ratio]:
    """The elements of a tensor of numbers, as exact fractions."""
    if value.data is not None and not np.isfinite(value.data).all():
        raise Error(f"{what} must be finite, not {value.data.tolist()}")
    return [element if isinstance(element, Ratio) else Ratio(element) for element in _elements(value, what)]


def integers(value: Value, what: str) -> list[int]:
    """As `sizes`, where a free size will not do."""
    length(value, what)
    found = _elements(value, what)
    if any(isinstance(size, Expr) for size in found):
        raise UnsupportedError(f"{what} computed from a free dimension")
    return [dims.evaluate(size, {}) for size in found]


def _elements(value: Value, what: str) -> list[Any]:
    if (found := known(value)) is None:
        raise DataDependentError(f"{what} computed from tensor data")
    return found


@dataclass(frozen=True)
class _Element:
    """One that is not known."""

    vector: Value
    position: int

    def scalar(self) -> Value:
        """The same value each time, so that it is measured once."""
        remembered = measures.current().remembered
        if not isinstance(scalar := remembered.get(self), Value):
            scalar = remembered[self] = cast(self.vector.reshape(-1)[self.position], INT64)
        return scalar


def _traced(value: Value, depth: int = 0) -> Array:
    """As `_contents`, with each unknown element traced back through the operators that only move it."""
    if (array := _contents(value)) is not None:
        return array
    node = value.node
    moves = node and type(node.op) in (Concat, Reshape, Slice, Expand) and not node.op.is_symbolic
    if node and moves and depth < _DEEPEST and all(map(_is_small, node.inputs)):
        traced = {x: _traced(x, depth + 1) for x in node.inputs}
        return np.asarray(node.op.reference(*(traced[x] for x in node.inputs)), object)
    shape = value.type.sized({})
    return np.array([_Element(value, position) for position in range(math.prod(shape))], object).reshape(shape)


def _is_small(value: Value) -> bool:
    return all(isinstance(n, int) for n in value.shape) and dims.typical(value.type.size) <= _MOST_ELEMENTS


def _is_folded(value: Value) -> bool:
    """Whether it has the form that `folded` gives."""
    for kind in Cast, Reshape:
        if value.node and type(value.node.op) is kind and (kind is Reshape or value.dtype != INT64):
            value = value.node.inputs[0]
    return bool(value.node and isinstance(value.node.op, Sizes) and value.node.op.is_symbolic)


def _contents(value: Value, depth: int = 0) -> Array | None:
    node = value.node
    if not _is_small(value):
        return None
    if value.type.size == 0:
        return np.empty(value.type.sized({}), object)
    if value.data is not None:
        if not is_float(value.dtype):
            return _each(int, value.data)
        finite = np.isfinite(value.data).all()
        return np.array([*map(Ratio.of, value.data.flat)], object).reshape(value.data.shape) if finite else None
    if node is None or depth == _DEEPEST or (node.inputs and node.op.is_symbolic):
        return None
    if not (node.op.folds_dims or type(node.op) in (Cast, Gather, *_FORMULAS)):
        return None
    if type(node.op) in _FORMULAS and is_float(node.inputs[-1].dtype) and type(node.op) not in _ON_RATIOS:
        return None
    arrays = []
    for operand in node.inputs:
        if (array := _contents(operand, depth + 1)) is None:
            return None
        arrays.append(array)
    try:
        result = _evaluate(node, arrays)
    except ZeroDivisionError:  # the node then runs like any other
        return None
    return result if result is not None and _fits(result, value.dtype) else None


def _evaluate(node: Node, arrays: list[Array]) -> Array | None:
    op, dtype = node.op, node.outputs[0].dtype
    if isinstance(op, Cast):
        return _each(lambda element: _cast(element, dtype), *arrays)
    if isinstance(op, Gather):
        indices = node.inputs[1].data
        return None if indices is None else np.asarray(op.reference(arrays[0], indices), object)
    if op.folds_dims:
        return np.asarray(op.reference(*arrays), object)
    return _each(_FORMULAS[type(op)], *arrays)


def _fits(array: Array, dtype: DType) -> bool:
    """Whether `dtype` holds these elements as they are, and does not round or wrap them."""
    if dtype == BOOL:
        return True
    if dtype.itemsize < 4 or dtype.kind == "u":
        return False
    if is_float(dtype):
        return all(isinstance(element, Ratio) for element in array.flat)
    return all(isinstance(n, Expr) or np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in array.flat)


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _cast(element: Any, dtype: DType) -> Dim | Ratio:
    ratio = element if isinstance(element, Ratio) else Ratio(element)
    return ratio if is_float(dtype) else _differ(ratio.numerator, 0) if dtype == BOOL else ratio.truncated()


def _less(a: Dim, b: Dim) -> Dim:
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _differ(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


# Operators whose `reference` cannot work on dimensions, for one element of each input.
_FORMULAS: dict[type[Operator], Callable[..., Any]] = {
    Div: lambda a, b: a / b if isinstance(a, Ratio) else (Ratio(a) / Ratio(b)).truncated(),
    Abs: lambda x: dims.maximum(x, -x),
    Maximum: dims.maximum,
    Minimum: dims.minimum,
    Floor: lambda x: Ratio(x.floor()),
    Ceil: lambda x: Ratio(x.ceil()),
    Equal: equal,
    Less: _less,
    Greater: lambda a, b: _less(b, a),
    LessOrEqual: lambda a, b: 1 - _less(b, a),
    GreaterOrEqual: lambda a, b: 1 - _less(a, b),
    LogicalNot: lambda x: 1 - x,
    LogicalAnd: dims.minimum,
    LogicalOr: dims.maximum,
    Where: lambda condition, a, b: condition * a + (1 - condition) * b,
}
_ON_RATIOS = (Div, Floor, Ceil)  # the others are for integers only
