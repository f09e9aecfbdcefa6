"""Sorting. NaN counts as the largest number, and equal elements keep their order."""

from collections.abc import Sequence
from operator import or_

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.layout import replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, INT64, Array, TensorType, widened
from opsmith.ops.lines import lines
from opsmith.ops.sorter import Sorter, sort_key, stable_order

_PIECE = 64  # elements taken between two chances to shorten the list of candidates
_FLOPS_PER_ELEMENT = 64  # so that the scalar work is weighed rightly against starting threads


class TopK(Operator):
    """The `k` largest or smallest elements along an axis, in order, and their positions. NaN is the largest."""

    k: Dim
    axis: int = -1
    largest: bool = True

    dtypes = ALL_DTYPES
    examples = [
        Example(("m", "n"), k=2),
        Example(("m", "n"), k=dims.symbol("m"), axis=0, largest=False),
    ]

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        axis = x.axis(self.axis)
        conditions.require_at_least(self.k, 0, "k cannot be negative")
        conditions.require_at_least(x.shape[axis], self.k, f"k cannot exceed the size of axis {axis} of {x}")
        shape = replaced(x.shape, axis, self.k)
        return x.with_shape(shape), TensorType(INT64, shape)

    def reference(self, x: Array) -> tuple[Array, Array]:
        order = stable_order(x, self.axis, descending=self.largest)
        positions = order.take(np.arange(dims.evaluate(self.k, {})), self.axis)
        return np.take_along_axis(x, positions, self.axis), positions

    def kernel(self, y: tuple[lang.Buffer, lang.Buffer], x: lang.Buffer) -> None:
        """What beats the k-th best so far joins a list, which is sorted and cut to k whenever it reaches 2k."""
        (values, positions), axis, k = y, self.axis % x.rank, self.k
        size, pieces = x.shape[axis], dims.ceil_divide(x.shape[axis], _PIECE)
        best = Sorter.of(dims.minimum(2 * k + _PIECE, size), x.dtype)
        for line in lines(x.shape, axis):
            count, bound = lang.var(lang.constant(0, INT64)), lang.var(~lang.constant(0, best.keys.dtype))
            for piece in lang.loop(pieces if k != 0 else 0):
                for span in lang.spans(size, part=(piece, _PIECE)):
                    with lang.when((sort_key(x[line[span]], descending=self.largest) <= bound.value).fold(or_)):
                        for step in lang.loop(span.start, lang.index(span.start) + span.lanes):
                            key = sort_key(x[line[step]], descending=self.largest)
                            best.put(lang.index(count.value), key, step)
                            count.value += (key <= bound.value).astype(INT64)
                with lang.when((lang.index(count.value) >= 2 * k) | (piece == pieces - 1)):
                    best.sort(lang.index(count.value))
                    count.value = lang.index(k).value()
                    bound.value = lang.maximum(best.keys[0, lang.index(k - 1).max(0)], 1) - 1
            for slot in lang.loop(k):
                found = best.position(slot)
                values[line[slot]], positions[line[slot]] = x[line[found]], found.value()

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size + _FLOPS_PER_ELEMENT * outputs[0].size


class RowOrder(Operator):
    """The positions that sort a matrix's rows: by their first elements, then by their second, and so on."""

    dtypes = ALL_DTYPES
    examples = [Example(("m", "n"))]

    def infer(self, x: TensorType) -> TensorType:
        if x.rank != 2:
            raise Error(f"only a matrix has rows to sort, not {x}")
        return TensorType(INT64, x.shape[:1])

    def reference(self, x: Array) -> Array:
        return np.lexsort(widened(x).T[::-1]) if x.size else np.arange(len(x))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        rows, columns = x.shape
        sorter = Sorter.of(rows, x.dtype)
        for _ in lang.grid():
            for slot in lang.loop(rows):
                sorter.positions[0, slot] = slot.value()
            for step in lang.loop(columns):
                for slot in lang.loop(rows):
                    sorter.keys[0, slot] = sort_key(x[sorter.position(slot), -step + (columns - 1)], descending=False)
                sorter.sort(lang.index(rows))
            for span in lang.spans(rows):
                y[span] = sorter.positions[0, span]
