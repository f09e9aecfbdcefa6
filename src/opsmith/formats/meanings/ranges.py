"""Evenly spaced numbers, as many as the bounds allow."""

import math

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required, scalar, widened
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ir.types import BOOL, INT64, common_dtype, is_float
from opsmith.ops.arithmetic import Maximum, Minimum, Sign
from opsmith.ops.functions import Ceil
from opsmith.ops.logic import Where
from opsmith.ops.sizes import Arange


def stepped(*operands: Value) -> Value:
    """From a start, a limit and a step."""
    start, limit, delta = (scalar(value, "each input") for value in operands)
    dtype = common_dtype(start.type, limit.type, delta.type)
    start, delta = widened(start), widened(delta)
    length = _range_length(*operands)
    return cast(cast(Arange(length=shapes.at_least_zero(length))(), start.dtype) * delta + start, dtype)


def _range_length(*operands: Value) -> Dim:
    if any(value.data is None and shapes.known(value) is None for value in operands):
        return _measured_length(*(scalar(value, "each input") for value in operands))
    start, limit, delta = (shapes.ratios(value, "a bound or step")[0] for value in operands)
    if delta.numerator == 0:
        raise Error("delta cannot be 0")
    numbers = [value.data.item() for value in operands if value.data is not None]
    if len(numbers) == 3 and is_float(operands[0].dtype):
        return math.ceil((numbers[1] - numbers[0]) / numbers[2])  # the floats as they are, rounding and all
    return ((limit - start) / delta).ceil()


def _measured_length(*operands: Value) -> Dim:
    if is_float(operands[0].dtype):
        start, limit, delta = (cast(value, np.dtype(np.float64)) for value in operands)
        steps = Ceil()((limit - start) / delta)
        count = cast(Where()(steps > 0, Minimum()(steps, 2.0**62), 0), INT64)
    else:
        start, limit, delta = (cast(value, INT64) for value in operands)
        count = Maximum()((limit - start + delta - Sign()(delta)) / delta, 0)
    moves = shapes.size(delta.astype(BOOL))
    return measured(required(count, moves, "delta cannot be 0"))
