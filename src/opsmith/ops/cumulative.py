"""Running sums and products."""

import operator
from typing import Any, ClassVar, Self

import numpy as np

from opsmith import lang
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import NUMBERS, Array, TensorType, widened
from opsmith.ops.lines import lines


class Cumulative(Operator, register=False):
    """With `exclusive`, an element does not count towards its own result. With `reverse`, it runs from the end."""

    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    dtypes = NUMBERS
    takes_epilogue = True
    examples = [
        Example(("m", "n"), reverse=True),
        Example(("m", "n"), axis=-1),
        Example((2, 5, "n"), axis=1, exclusive=True),
    ]

    ufunc: ClassVar[Any]
    combine: ClassVar[Any]

    def infer(self, x: TensorType) -> TensorType:
        x.axis(self.axis)
        return x

    def reference(self, x: Array) -> Array:
        direction = -1 if self.reverse else 1
        x = np.moveaxis(widened(x), self.axis, 0)[::direction]
        if self.exclusive:
            x = np.concatenate([np.full_like(x[:1], self.ufunc.identity), x[:-1]])
        return np.moveaxis(self.ufunc.accumulate(x, 0, x.dtype)[::direction], 0, self.axis)

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axis = self.axis % x.rank
        size = x.shape[axis]
        for line in lines(x.shape, axis, [other for other in range(x.rank) if x.stride(other) == 1]):
            total = lang.var(lang.constant(self.ufunc.identity, x.dtype, line.lanes))
            for step in lang.loop(size):
                place, before = line[-step + (size - 1) if self.reverse else step], total.value
                total.value = self.combine(before, x[place])
                y[place] = before if self.exclusive else total.value

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axis=order[self.axis])


class CumSum(Cumulative, name="cumsum"):
    """The sum so far along one axis: without the element itself if `exclusive`, and from the end if `reverse`."""

    ufunc = np.add
    combine = staticmethod(operator.add)


class CumProd(Cumulative, name="cumprod"):
    """The product so far along one axis: without the element itself if `exclusive`, and from the end if `reverse`."""

    ufunc = np.multiply
    combine = staticmethod(operator.mul)
