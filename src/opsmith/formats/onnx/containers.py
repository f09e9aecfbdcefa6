"""The operators behind ONNX's sequences and optionals, for those that cannot be resolved when the model is read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.ir import measures
from opsmith.ir.containers import boxed
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, DType, TensorType


class ContainerOperator(Operator, register=False):
    """Its translation has worked out the result's type."""

    result: TensorType
    unknown: tuple[Expr, ...] = ()

    dtypes = (*STORABLE, "object")

    @classmethod
    def tensor(cls, dtype: DType, sizes: Sequence[Dim | None], *inputs: Value, **attributes: Any) -> Value:
        """A node that gives a tensor, and measures the sizes that are None."""
        shape = [measures.fresh() if size is None else size for size in sizes]
        unknown = tuple(new for new, size in zip(shape, sizes, strict=True) if size is None and isinstance(new, Expr))
        return measures.define(Node(cls(result=TensorType(dtype, shape), unknown=unknown, **attributes), inputs))[0]

    @property
    def measures(self) -> tuple[str, ...]:
        return tuple(map(str, self.unknown))

    @property
    def is_symbolic(self) -> bool:
        return True  # a container is never a constant

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.result

    def evaluate(self, inputs: Sequence[Array], outputs: Sequence[TensorType], function: Any = None) -> list[Array]:
        """A saved graph states its types itself, so here is where a tensor given for a list comes out."""
        try:
            return super().evaluate(inputs, outputs, function)
        except (AttributeError, IndexError, TypeError) as error:
            raise Error(f"its inputs are not what {self.kind} takes: {error}") from None


class MakeList(ContainerOperator, register=False):
    def reference(self, *items: Array) -> Array:
        return boxed(list(items))


class ListLength(ContainerOperator, register=False):
    def reference(self, items: Array) -> Array:
        return np.array(len(items.item()))


class ListItem(ContainerOperator, register=False):
    def reference(self, items: Array, position: Array) -> Array:
        return items.item()[place(position.item(), len(items.item()))]


class ListInsert(ContainerOperator, register=False):
    def reference(self, items: Array, item: Array, position: Array | None = None) -> Array:
        return boxed(inserted(items.item(), item, None if position is None else position.item()))


class ListErase(ContainerOperator, register=False):
    def reference(self, items: Array, position: Array) -> Array:
        return boxed(erased(items.item(), position.item()))


class JoinList(ContainerOperator, register=False):
    axis: int
    new_axis: bool

    def reference(self, items: Array) -> Array:
        try:
            return np.stack(items.item(), self.axis) if self.new_axis else np.concatenate(items.item(), self.axis)
        except ValueError:
            raise Error(f"tensors of shapes {[item.shape for item in items.item()]} cannot be joined") from None


class SplitToList(ContainerOperator, register=False):
    axis: int
    keepdims: bool

    def reference(self, x: Array, lengths: Array) -> Array:
        parts = np.split(x, edges(lengths, x.shape[self.axis])[1:-1], self.axis) if lengths.size else []
        parts = parts if x.shape[self.axis] or lengths.ndim else []
        return boxed([part if self.keepdims else part.squeeze(self.axis) for part in parts])


class MakeOptional(ContainerOperator, register=False):
    def reference(self, value: Array | None = None) -> Array:
        return value if value is not None and value.dtype == object else boxed(value)


class HasValue(ContainerOperator, register=False):
    def reference(self, optional: Array) -> Array:
        return np.array(optional.item() is not None)


class TakeValue(ContainerOperator, register=False):
    def reference(self, optional: Array) -> Array:
        if optional.item() is None:
            raise Error("the optional is empty")
        return optional if isinstance(optional.item(), list) else optional.item()


def place(position: int, length: int, spare: int = 0) -> int:
    if not -length <= position < length + spare:
        raise Error(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


def inserted(items: Sequence[Any], item: Any, position: int | None) -> list[Any]:
    at = len(items) if position is None else place(position, len(items), spare=1)
    return [*items[:at], item, *items[at:]]


def erased(items: Sequence[Any], position: int) -> list[Any]:
    at = place(position, len(items))
    return [*items[:at], *items[at + 1 :]]


def edges(lengths: Array, size: int) -> list[int]:
    """Where the parts of an axis begin and end. `lengths` has one for each part, or is a scalar that serves all."""
    if lengths.ndim == 0 and lengths > 0:
        return [*range(0, size, int(lengths)), size]
    if lengths.ndim != 1 or (lengths < 0).any() or sum(lengths.tolist()) != size:
        raise Error(f"an axis of size {size} cannot be split into parts of {lengths.tolist()}")
    return [0, *np.cumsum(lengths).tolist()]
