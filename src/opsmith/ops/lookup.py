"""Any function of one small integer, as a table."""

from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from opsmith import lang
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType


class _Examples:
    """Made when they are asked for, since one has a table of 128 KiB."""

    def __get__(self, *_: object) -> list[Example]:
        return [
            Example(TensorType("int8", ("m", "n")), TensorType("int8", (256,))),
            Example(TensorType("uint8", ("n",)), TensorType("float32", (256,))),
            Example(TensorType("int16", ("n",)), TensorType("int16", (65536,))),
            Example(TensorType("int16", ("n",)), np.arange(-32768, 32768, dtype=np.int16) // 3),
        ]


class Lookup(Operator):
    """The entry of `table` for each element. It has one for every value of the type of `x`, the lowest first."""

    dtypes = ("int8", "uint8", "int16")
    takes_epilogue = True
    examples = cast(Sequence[Example], _Examples())

    def infer(self, x: TensorType, table: TensorType) -> TensorType:
        if table.shape != (count := 256**x.dtype.itemsize,):
            raise Error(f"a table for {x.dtype.name} must be a vector of {count} entries, but is {table}")
        return table.with_shape(x.shape)

    def reference(self, x: Array, table: Array) -> Array:
        return table[x.astype(np.int32) - np.iinfo(x.dtype).min]

    def kernel(self, y: lang.Buffer, x: lang.Buffer, table: lang.Buffer) -> None:
        lowest = np.iinfo(x.dtype).min

        def entries(keys: lang.Traced) -> lang.Traced:
            return lang.pack([table[lang.index(keys.lane(lane)) - lowest] for lane in range(keys.lanes)])

        lang.apply(entries, y, x)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self
