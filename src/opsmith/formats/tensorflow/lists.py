"""TensorArrays and TensorLists, held in plain tensors so that they run as native code.

While a graph is read, a list is a value that only bundles those tensors. No such value is left in the end.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, required, reshaped
from opsmith.formats.meanings.indexing import filled, forwards, true_positions
from opsmith.ir import dims
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, STORABLE, Array, DType, TensorType
from opsmith.ops.arithmetic import Cast, Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Max, Min, Sum
from opsmith.ops.scatter import ScatterND
from opsmith.ops.sizes import Arange
from opsmith.ops.sorting import RowOrder
from opsmith.ops.views import Expand


@dataclass(frozen=True)
class Items:
    """A list. Its first part has its element type, and its length as the first size."""

    parts: tuple[Value, ...]
    grows: bool  # whether writing past the end lengthens it

    @property
    def count(self) -> Dim:
        return self.parts[0].shape[0]

    def bundled(self) -> Value:
        return _Bundle(form=_FORMS.index(type(self)), grows=self.grows)(*self.parts)

    def written(self, indices: Value, values: Value) -> Items:
        """With an item of `values` at each of these positions."""
        if indices.rank != 1 or indices.dtype.kind != "i" or values.rank < 1 or values.dtype != self.parts[0].dtype:
            raise Error(f"a list of {self.parts[0].dtype.name} cannot take {values.type} at {indices.type}")
        return self._written(indices, reshaped(values, (*indices.shape, *values.shape[1:])))

    def item(self, index: Value) -> Value:
        return Gather()(self.stack(), forwards(index))

    def stack(self) -> Value:
        raise UnsupportedError("a list that is read before anything tells the shape of its items")

    def joined(self) -> tuple[Value, Value]:
        """Its items, one after another along their first axis; and how long each is."""
        stack = self.stack()
        if stack.rank < 2:
            raise Error("scalars cannot be concatenated")
        lengths = Expand(shape=(self.count,))(as_scalar(stack.shape[1]))
        return reshaped(stack, (self.count * stack.shape[1], *stack.shape[2:])), lengths

    def _written(self, indices: Value, values: Value) -> Items:
        raise NotImplementedError

    def _count_after(self, indices: Value) -> Dim:
        if not self.grows:
            return self.count
        if indices.data is not None:
            return dims.maximum(self.count, int(indices.data.max(initial=-1)) + 1)
        return dims.maximum(self.count, measured(Maximum()(Max()(cast(indices, INT64)), -1) + 1))


class Blank(Items):
    """Nothing is written yet, so the shape of its items is not known."""

    @classmethod
    def of(cls, count: Dim, dtype: DType, grows: bool) -> Blank:
        return cls((filled((count, 0), 0, dtype),), grows)

    def _written(self, indices: Value, values: Value) -> Items:
        zeros = filled((self.count, *values.shape[1:]), 0, values.dtype)
        return Even((zeros,), self.grows).written(indices, values)


class Even(Items):
    """Items of one shape, stacked."""

    def stack(self) -> Value:
        return self.parts[0]

    def _written(self, indices: Value, values: Value) -> Items:
        stack = self.stack()
        if values.rank != stack.rank:
            raise UnsupportedError("a list whose items differ in rank")
        if _counts_up(indices) and (indices.shape[0] == self.count or (self.grows and self.count == 0)):
            return Even((values,), self.grows)
        if values.shape[1:2] != stack.shape[1:2]:
            return self.ragged().written(indices, values)
        if (count := self._count_after(indices)) != self.count:
            stack = Pad(pads=((0, count - self.count), *[(0, 0)] * (stack.rank - 1)))(stack)
        return Even((ScatterND()(stack, forwards(indices)[:, None], values),), self.grows)

    def ragged(self) -> Ragged:
        rows, _ = self.joined()
        owners = _repeated(Arange(length=self.count)(), self.stack().shape[1])
        return Ragged((*Blank.of(self.count, rows.dtype, self.grows).parts, rows, owners), self.grows)


class Ragged(Items):
    """Items that differ in their first size. Its further parts are all their rows, and the item that each is of."""

    def item(self, index: Value) -> Value:
        _, rows, owners = self.parts
        return Gather()(_within(rows, index, self.count), true_positions(Equal()(owners, cast(index, INT64)))[0])

    def stack(self) -> Value:
        rows, lengths = self.joined()
        longest = Maximum()(Max()(lengths), 0)
        length = measured(required(longest, shapes.size(Min()(Equal()(lengths, longest))), "the items differ in shape"))
        return reshaped(rows, (self.count, length, *rows.shape[1:]))

    def joined(self) -> tuple[Value, Value]:
        _, rows, owners = self.parts
        lengths = Sum(axes=(1,))(cast(Equal()(Arange(length=self.count)()[:, None], owners), INT64))
        return Gather()(rows, RowOrder()(owners[:, None])), lengths

    def _written(self, indices: Value, values: Value) -> Items:
        (_, rows, owners), count, indices = self.parts, self._count_after(indices), cast(indices, INT64)
        if values.rank != rows.rank + 1:
            raise UnsupportedError("a list whose items differ in rank")
        kept = true_positions(~Max(axes=(1,))(Equal()(owners[:, None], indices)))[0]
        new_rows, _ = Even((_within(values, indices, count),), self.grows).joined()
        rows = Concat(axis=0)(Gather()(rows, kept), new_rows)
        owners = Concat(axis=0)(Gather()(owners, kept), _repeated(indices, values.shape[1]))
        return Ragged((*Blank.of(count, rows.dtype, self.grows).parts, rows, owners), self.grows)


class IsRead(Exception):
    """A loop needs what a `Log` holds."""

    def __init__(self, log: Log) -> None:
        self.mark = log.parts[0]


class Log(Items):
    """A list that a loop only writes to, once in each iteration. The writes are stacked, and applied after the loop.

    Its first part is a mark that tells it from others. After the write come the indices and the values.
    """

    @property
    def count(self) -> Dim:
        if self.grows:
            raise IsRead(self)
        return super().count

    def stack(self) -> Value:
        raise IsRead(self)

    def _written(self, indices: Value, values: Value) -> Items:
        if len(self.parts) > 1:
            raise IsRead(self)
        return Log((*self.parts, indices, values), self.grows)


_FORMS: list[type[Items]] = [Blank, Even, Ragged, Log]  # each of the first three can hold what those before it do


class Form(NamedTuple):
    """How a list is held where paths meet: at the start of an iteration, or after a conditional."""

    kind: type[Items]
    sizes: tuple[Dim | None, ...]  # of an item, with None for those that mean something only on one path
    grows: bool

    @classmethod
    def of(cls, items: Items, inner: Container[str]) -> Form:
        if isinstance(items, Log):
            raise IsRead(items)
        shape = items.parts[1].shape if isinstance(items, Ragged) else items.parts[0].shape[1:]
        sizes = (None if any(name in inner for name in dims.symbols(size)) else size for size in shape)
        return cls(type(items), tuple(sizes), items.grows)

    def joined(self, other: Form) -> Form:
        if self.kind is other.kind:
            return self
        wider = max(self, other, key=lambda form: _FORMS.index(form.kind))
        return wider._replace(kind=Ragged) if wider.sizes[:1] == (None,) else wider

    def applied(self, items: Items) -> Items:
        if type(items) is self.kind:
            return items
        if isinstance(items, Even):
            return items.ragged()
        sizes = [0, *self.sizes[1:]] if self.kind is Ragged else [items.count, *self.sizes]
        if None in sizes:
            raise UnsupportedError("a list whose items differ in more than their first size")
        zeros = filled(tuple(size for size in sizes if size is not None), 0, items.parts[0].dtype)
        return self.kind((*items.parts, zeros, filled((0,), 0, INT64)) if self.kind is Ragged else (zeros,), self.grows)


class _Bundle(Operator, register=False):
    form: int
    grows: bool

    dtypes = STORABLE

    @property
    def is_symbolic(self) -> bool:
        return True  # so that it is never folded

    def infer(self, *parts: TensorType) -> TensorType:
        return ContainerType(parts[0].dtype, None)

    def reference(self, *parts: Array) -> Array:
        raise NotImplementedError


def is_list(value: Value) -> bool:
    return value.node is not None and isinstance(value.node.op, _Bundle)


def opened(value: Value) -> Items:
    if value.node is None or not isinstance(op := value.node.op, _Bundle):
        raise Error(f"it needs a list of tensors, not {value.type}")
    return _FORMS[op.form](value.node.inputs, op.grows)


def _counts_up(indices: Value) -> bool:
    """Whether they are known to be 0, 1, 2 and so on."""
    if indices.data is not None:
        return np.array_equal(indices.data, np.arange(indices.data.size))
    node = indices.node.inputs[0].node if indices.node and isinstance(indices.node.op, Cast) else indices.node
    return node is not None and isinstance(node.op, Arange)


def _repeated(numbers: Value, times: Dim) -> Value:
    return reshaped(Expand(shape=(*numbers.shape, times))(numbers[:, None]), (numbers.shape[0] * times,))


def _within(x: Value, indices: Value, count: Dim) -> Value:
    return required(x, shapes.size(Min()((indices >= 0) & (indices < count))), "an index is outside the list")
