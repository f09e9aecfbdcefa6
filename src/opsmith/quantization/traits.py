"""What the quantizer asks of an operator, checked, since a user may have written it."""

import math

from opsmith.ir.errors import Error
from opsmith.ir.graph import Node, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32
from opsmith.ops.quantized.node import forms
from opsmith.quantization.schemes import Range

_ROLES = ("rescale", "keep", "product", "float", "exact")


def role(op: Operator) -> str:
    if op.quantizes is None:
        return "rescale" if op.fixed_range is not None or forms.get(type(op)) else "float"
    if op.quantizes not in _ROLES:
        raise Error(f"{op.kind}.quantizes must be one of {', '.join(map(repr, _ROLES))}, not {op.quantizes!r}")
    return op.quantizes


def fixed_range(op: Operator) -> Range | None:
    return None if op.fixed_range is None else checked_range(op.fixed_range, f"{op.kind}.fixed_range")


def checked_range(given: object, subject: str) -> Range:
    try:
        low, high = map(float, () if isinstance(given, str) else given)  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        low = high = math.nan
    if not -3.4e38 < low <= high < 3.4e38:
        raise Error(f"{subject} must be two finite numbers, the lower first, not {given!r:.60}")
    return low, high


def weights(node: Node) -> dict[int, int]:
    """The positions of its constant float weights, each with the axis of their scales, counted from the front."""
    found = {}
    for position, axis in node.op.weight_axes.items():
        value = node.inputs[position] if position < len(node.inputs) else None
        if value is not None and value.data is not None and value.dtype == FLOAT32 and value.rank > 1:
            found[position] = value.type.axis(axis)
    return found


def computed_floats(values: tuple[Value, ...]) -> list[Value]:
    return [value for value in values if value.dtype == FLOAT32 and value.data is None]
