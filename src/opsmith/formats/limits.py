"""Bounds on what a file may ask for, so that no size or offset overflows later."""

import math

from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.types import TensorType

_MOST_AXES = 32
_MOST_BYTES = 1 << 47  # all that a process can address


def plausible(type: TensorType) -> TensorType:
    """`type`, if a tensor could have it."""
    if type.rank > _MOST_AXES:
        raise Error(f"a tensor has {type.rank} axes, and {_MOST_AXES} is the most")
    # An empty axis does not excuse the others, since strides multiply them all the same.
    sizes = (max(abs(dims.at_one(size)), 1) for size in type.shape)
    if math.prod(sizes) * type.dtype.itemsize > _MOST_BYTES:
        raise Error(f"a tensor of {type} is too large for any memory")
    return type
