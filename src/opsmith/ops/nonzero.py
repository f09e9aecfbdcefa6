"""Finding the elements that are not zero."""

from operator import or_

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, INT64, Array, TensorType


class NonZero(Operator, name="nonzero"):
    """A column with the position of each of the first `count` elements that are not zero; zeros if there are fewer."""

    count: Dim

    dtypes = ALL_DTYPES
    examples = [Example(("m", "n"), count=dims.symbol("m")), Example(("n",), count=20)]

    def infer(self, x: TensorType) -> TensorType:
        conditions.require_at_least(self.count, 0, "the count cannot be negative")
        return TensorType(INT64, (x.rank, self.count))

    def reference(self, x: Array) -> Array:
        found = np.argwhere(x)[: self.count]
        return np.pad(found, ((0, dims.evaluate(self.count, {}) - len(found)), (0, 0))).T

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        if not x.rank:
            return
        numbers, width = lang.scratch((self.count + 1,), INT64), x.shape[-1]
        flat = x.grouped(x.rank)
        rows = flat.grouped(0, 1) if flat.stride(0) is not None else x.grouped(x.rank - 1, 1)
        for _ in lang.grid():
            found = lang.var(lang.constant(0, INT64))
            for row in lang.loop(rows.shape[0]):
                for span in lang.spans(rows.shape[1]):
                    with lang.when(rows[row, span].astype(bool).fold(or_)):
                        # Every element is noted, and the next overwrites it unless it counts: no branch to mispredict.
                        for column in lang.loop(span.start, lang.index(span.start) + span.lanes):
                            numbers[lang.index(found.value).min(self.count)] = (row * width + column).value()
                            found.value += rows[row, column].astype(bool).astype(INT64)
            for slot in lang.loop(lang.index(found.value), self.count):
                numbers[slot] = 0
        for (span,) in lang.elements((self.count,)):
            for slot in lang.loop(span.start, lang.index(span.start) + span.lanes):
                for axis, part in enumerate(lang.unravel(lang.index(numbers[slot]), x.shape)):
                    y[axis, slot] = part.value()
