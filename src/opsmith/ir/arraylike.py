"""NumPy's spelling for graph values, so that one function serves arrays and graphs alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from opsmith.ir import registry
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.errors import Error
from opsmith.ir.types import DType, TensorType

if TYPE_CHECKING:
    from opsmith.ir.graph import Value

# What NumPy calls for `array + value` and the like, and the operator that it means.
_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "matmul": "matmul",
    "power": "pow",
    "less": "less",
    "less_equal": "less_or_equal",
    "greater": "greater",
    "greater_equal": "greater_or_equal",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
}


def _apply(name: str, *operands: Any, **attributes: Any) -> Value:
    return registry.built_in[name](**attributes)(*operands)


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    return lambda *operands: _apply(name, *(operands[::-1] if reflected else operands))


def _refusal(use: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: ArrayLike, *_: Any, **__: Any) -> NoReturn:
        raise self._refused(use, advice)

    return refuse


class ArrayLike:
    """The base of `Value`. Each method adds nodes; what would need the value's data is refused."""

    __slots__ = ()

    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    ndim = rank

    @property
    def T(self) -> Value:
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> Value:
        return _apply("cast", self, dtype=TensorType(dtype, ()).dtype.name)

    def reshape(self, *shape: Dim | Sequence[Dim]) -> Value:
        # A -1 is settled now, since it could not be worked out at run time from an empty batch.
        stated: Any = registry.built_in["reshape"](shape=_unpacked(shape))
        return _apply("reshape", self, shape=stated.resolved(self.shape))

    def transpose(self, *order: int | Sequence[int]) -> Value:
        axes = _unpacked(order) if order else range(self.rank)[::-1]
        return _apply("transpose", self, order=[self.type.axis(axis) for axis in axes])

    def swapaxes(self, first: int, second: int) -> Value:
        order, first, second = list(range(self.rank)), self.type.axis(first), self.type.axis(second)
        order[first], order[second] = second, first
        return self.transpose(order)

    def __getitem__(self, key: Any) -> Value:
        result: Any = self
        shape: list[Dim] = []
        axis = 0
        for item in _index_items(key, self.type):
            if item is None:
                shape.append(1)
                continue
            part = item if isinstance(item, slice) else _slice_at(item, axis, self.type)
            if part != slice(None):
                step = 1 if part.step is None else part.step
                result = _apply("slice", result, axis=axis, start=part.start, stop=part.stop, step=step)
            if isinstance(item, slice):
                shape.append(result.shape[axis])
            axis += 1
        # On a free axis, this node is also what checks at run time that an index picked one element.
        return result if tuple(shape) == result.shape else _apply("reshape", result, shape=shape)

    def __pow__(self, exponent: Any) -> Value:
        is_square = isinstance(exponent, int | float) and exponent == 2
        return _apply("mul", self, self) if is_square else _apply("pow", self, exponent)

    __rpow__ = _operator("pow", reflected=True)
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __lt__, __le__ = _operator("less"), _operator("less_or_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_or_equal")
    __and__, __or__, __invert__ = _operator("logical_and"), _operator("logical_or"), _operator("logical_not")

    __bool__ = _refusal("a Python `if`, `and`, `or` or `not`", "use ops.where, or test `is None`")
    __len__ = _refusal("len()", "use .shape[0]")
    __iter__ = _refusal("a Python loop or unpacking", "index it")
    __float__ = __int__ = _refusal("a conversion to a Python number", "make it an output")
    __array__ = _refusal("NumPy", "use the functions in opsmith.ops")
    __setitem__ = _refusal("an assignment to its elements", "use ops.where or ops.concat")

    def __eq__(self, other: object) -> bool:
        """Values are keys all over the compiler, so this is identity. `x == 0` must not pass for False."""
        if isinstance(other, Number | np.ndarray | np.generic):
            raise self._refused("== or !=", "use ops.equal")
        return self is other

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Value:
        if "out" in options:
            raise self._refused("an update of an array in place", "write `a = a + x` for `a += x`")
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            self.__array_function__(ufunc)
        return _apply(_UFUNCS[ufunc.__name__], *operands)

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        name = function.__name__
        raise self._refused(f"NumPy's {name}", f"use opsmith.ops{f'.{name}' if registry.find(name) else ''}")

    def _refused(self, use: str, advice: str) -> Error:
        return Error(f"a graph value ({self.type}) has no data until the model runs, so {use} cannot take it; {advice}")


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """NumPy takes `f(2, 3)` and `f((2, 3))` alike."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


def _index_items(key: Any, indexed: TensorType) -> list[Any]:
    """An integer or a slice for each axis, and None for each new one."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        if isinstance(item, bool) or not (
            item is None or item is ... or isinstance(item, int | np.integer | Expr | slice)
        ):
            raise Error(
                f"a graph value is indexed by integers, slices, None and ..., not {type(item).__name__}; use ops.gather"
            )
    if items.count(...) > 1:
        raise Error("an index can have only one ...")
    spare = indexed.rank - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise Error(f"{indexed} has {indexed.rank} axes, but the index has {indexed.rank - spare}")
    position = items.index(...) if ... in items else len(items)
    return [*items[:position], *[slice(None)] * spare, *items[position + 1 :]]


def _slice_at(index: Any, axis: int, indexed: TensorType) -> slice:
    size = indexed.shape[axis]
    if not isinstance(index, Expr):
        index = int(index)
        if isinstance(size, int) and not -size <= index < size:
            raise Error(f"index {index} is out of range for axis {axis} of {indexed}")
    return slice(index, None if index == -1 else index + 1)
