"""Padding."""

from typing import Literal, Self

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value, constant
from opsmith.ir.layout import inverse, replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Resample
from opsmith.ops.logic import Less, Where
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.views import Expand, Reshape


class Pad(Operator):
    """Add cells around a tensor: a (before, after) pair for each axis. Constant cells hold `value`, or zero."""

    pads: tuple[tuple[Dim, Dim], ...]
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"

    dtypes = STORABLE
    examples = [
        Example(("m", "n"), (), pads=((1, 0), (2, 3))),
        Example((3, "n"), pads=((0, 1), (4, 2)), mode="edge"),
        Example((3, "n"), pads=((0, 1), (4, 2)), mode="reflect"),
        Example((3, "n"), pads=((0, 1), (4, 2)), mode="wrap"),
    ]
    quantizes = "keep"

    def infer(self, x: TensorType, value: TensorType | None = None) -> TensorType:
        if len(self.pads) != x.rank:
            raise Error(f"{x} needs {x.rank} pairs of pads, not {len(self.pads)}")
        if value is not None and value != x.with_shape(()):
            raise Error(f"the value to pad {x} with must be one {x.dtype.name}, not {value}")
        for size, pair in zip(x.shape, self.pads, strict=True):
            for amount in pair:
                conditions.require_at_least(amount, 0, "pads cannot be negative")
            if self.mode != "constant" and pair != (0, 0):
                conditions.require_at_least(
                    size, 1, f"{x} has an empty axis, so there is nothing to {self.mode}-pad it with"
                )
        return x.with_shape(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True))

    def reference(self, x: Array, value: Array | None = None) -> Array:
        options = {"constant_values": value} if self.mode == "constant" and value is not None else {}
        return np.pad(x, self.pads, self.mode, **options) if x.ndim else x  # type: ignore[call-overload]

    def compose(self, x: Value, value: Value | None = None) -> Value:
        fill = constant(np.zeros((), x.dtype)) if value is None else value
        for axis, (before, after) in reversed(list(enumerate(self.pads))):
            if before == after == 0:
                continue
            if self.mode == "constant":
                # As a concatenation, so that whatever makes `x` can write straight into the padded tensor.
                first, last = (Expand(shape=replaced(x.shape, axis, amount))(fill) for amount in (before, after))
                x = Concat(axis=axis)(*(part for part in (first, x, last) if part.shape[axis] != 0))
            else:
                positions = Arange(length=before + x.shape[axis] + after)() - scalar_size(before)
                x = Resample(axes=(axis,))(x, Reshape(shape=(1, -1))(self._source(positions, x.shape[axis])))
        return x

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(pads=[self.pads[axis] for axis in inverse(order)])

    def _source(self, positions: Value, size: Dim) -> Value:
        """Where in the input each position's value comes from."""
        if self.mode == "edge":
            return positions  # Resample clamps
        period = scalar_size(size if self.mode == "wrap" else dims.maximum(2 * size - 2, 1))
        rest = positions - positions / period * period
        rest = Where()(Less()(rest, 0), rest + period, rest)
        return rest if self.mode == "wrap" else Minimum()(rest, period - rest)

    def keeps_gains(self, x: TensorType, value: TensorType | None = None) -> bool:
        return value is None and self.pads[-1:] == ((0, 0),)
