"""Pieces of graph that change a tensor's shape, as TensorFlow and its heirs define them."""

import functools
import operator
from collections.abc import Iterable

from opsmith.formats.meanings import broadcasting, shapes
from opsmith.formats.meanings.building import as_scalar, required, reshaped
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Expr, Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pad import Pad
from opsmith.ops.views import Expand


def reshaped_by(x: Value, given: Value) -> Value:
    """The sizes are a tensor, of which one may be -1."""
    shape = shapes.entries(given, "a shape")
    if any(isinstance(size, Value) for size in shape):
        # With a -1 among them their product is negative, and that is the only case in which `rest` is used.
        rest = as_scalar(x.type.size) / -functools.reduce(operator.mul, map(as_scalar, shape))
        shape = [Where()(Equal()(size, -1), rest, size) if isinstance(size, Value) else size for size in shape]
    return reshaped(x, (measured(size) if isinstance(size, Value) else size for size in shape))


def squeezed(x: Value, given: Iterable[int]) -> Value:
    """Without these axes; or if none is given, without every axis of size 1."""
    axes = {x.type.axis(axis) for axis in given}
    for axis, size in enumerate(x.shape):
        if axis in axes:
            conditions.require_equal(size, 1, f"axis {axis} of {x.type} must have size 1")
        elif not axes and isinstance(size, Expr):
            complaint = f"axis {axis} has size 1, so it changes the rank; fix the free dimensions when loading"
            x = required(x, 1 - shapes.equal(size, 1), complaint)
    return reshaped(x, (size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


def broadcast_to(x: Value, shape: Shape) -> Value:
    complaint = f"{x.type} does not broadcast to {dims.show(shape)}"
    if x.rank > len(shape):
        raise Error(complaint)
    y: Value = Expand(shape=shape)(broadcasting.stretched(x, shape))
    for sizes in zip(y.shape, shape, strict=True):
        conditions.require_equal(*sizes, complaint)
    return y


def broadcast_shape(*given: Value) -> Value:
    """What two shapes, which are tensors, broadcast to."""
    length = dims.maximum(*(x.shape[0] for x in given))
    a, b = (Pad(pads=((length - x.shape[0], 0),))(x, 1) if x.shape[0] != length else x for x in given)
    return Where()(Equal()(a, 1), b, a)
