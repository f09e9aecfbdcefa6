"""The lowest and highest values that integer tensors can hold, as far as types and constants tell."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.ir import dims
from opsmith.ir.graph import Node, Value
from opsmith.ir.types import FLOAT64, Array, unbroadcast
from opsmith.ops.arithmetic import Add, Cast, Maximum, Minimum, Mul, Neg, Sub
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.reduce import Sum
from opsmith.ops.requantize import Requantize

Range = tuple[Array, Array]  # doubles, which broadcast to the tensor

_DEEPEST = 32
_EXACT = 2.0**52


class Ranges:
    def __init__(self) -> None:
        self.known: dict[Value, Range] = {}
        self.depth = 0

    def __call__(self, value: Value) -> Range:
        if value.data is not None:
            return (unbroadcast(value.data).astype(FLOAT64),) * 2
        if value not in self.known:
            lowest, highest = (float(limit) for limit in (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max))
            self.known[value] = np.array(lowest), np.array(highest)
            # Narrow types have little range to lose, and stopping at them keeps the search short.
            if value.node and value.dtype.itemsize > 2 and self.depth < _DEEPEST:
                self.depth += 1
                found = self._of(value.node)
                self.depth -= 1
                if found and (found[0] >= max(lowest, -_EXACT)).all() and (found[1] <= min(highest, _EXACT)).all():
                    self.known[value] = found
        return self.known[value]

    def _of(self, node: Node) -> Range | None:
        op, inputs = node.op, node.inputs
        if not inputs or any(value.dtype.kind not in "iu" for value in inputs):
            return None
        if type(op) is Cast:
            return self(inputs[0])
        if type(op) in (Add, Sub, Mul, Neg, Maximum, Minimum):
            return self._at_corners(op.reference, inputs)
        if type(op) is Requantize and all(value.data is not None for value in inputs[1:]):
            return self._requantized(op, *inputs)
        if type(op) in (IntegerConv, IntegerMatMul):
            return self._product(node)
        if op.view or type(op) is Sum:
            count = 1 if op.view else inputs[0].type.size // dims.maximum(node.outputs[0].type.size, 1)
            low, high = self(inputs[0])
            return (low.min(initial=0) * count, high.max(initial=0) * count) if isinstance(count, int) else None
        return None

    def _at_corners(self, function: Callable[..., Array], inputs: tuple[Value, ...]) -> Range:
        corners = np.broadcast_arrays(*itertools.starmap(function, itertools.product(*map(self, inputs))))
        return np.min(corners, 0), np.max(corners, 0)

    def _requantized(self, op: Requantize, x: Value, multiplier: Value, shift: Value) -> Range | None:
        (low, high), (scale, _), (bits, _) = map(self, (x, multiplier, shift))
        if (scale < 0).any() or (np.maximum(-low, high) * 2 ** bits.clip(0, 31) >= 2**31).any():
            return None
        low, high = (op.reference(end, scale, bits).astype(FLOAT64) for end in (low, high))
        return low, high

    def _product(self, node: Node) -> Range | None:
        x, weight, x_zero, weight_zero, *bias = node.inputs
        is_conv = isinstance(node.op, IntegerConv)
        if weight.data is None or weight_zero.data is None or not (is_conv or weight.rank == 2):
            return None
        columns = weight.data.reshape(len(weight.data), -1).T if is_conv else weight.data
        wide: Any = np.int16 if weight.dtype.itemsize == 1 else np.int32
        mass = abs(columns.astype(wide) - weight_zero.data.astype(wide).ravel()).sum(0, np.int64)
        reach = mass * np.max(np.abs(self._at_corners(np.subtract, (x, x_zero))), initial=0)
        low, high = self(bias[0]) if bias else (0, 0)
        return low - reach, high + reach
