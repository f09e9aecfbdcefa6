"""Pieces of graph for translations that compute with positions."""

import numpy as np

from opsmith.formats.building import reshaped
from opsmith.ir.dims import Shape
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import DType
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand


def positions(x: Value, axis: int) -> Value:
    """Where each element of `x` lies along `axis`, in a shape that broadcasts against `x`."""
    size = x.shape[axis]
    return reshaped(Arange(length=size)(), (size, *[1] * (x.rank - 1 - x.type.axis(axis))))


def filled(shape: Shape, number: int, dtype: DType) -> Value:
    return Expand(shape=shape)(constant(np.array(number, dtype)))
