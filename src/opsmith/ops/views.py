"""Operators that only look at a tensor in another way. Where strides allow, they move no data."""

from typing import Any, Self

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import Layout, inverse, replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, Array, TensorType

_FARTHEST = 2**10  # times any stride, it is still an offset


class Reshape(Operator):
    """The same elements in another shape. One size may be -1, for whatever is left."""

    shape: tuple[Dim, ...]

    dtypes = STORABLE
    folds_dims = True
    examples = [
        Example(("m", "n", 6), shape=(-1, 3)),
        Example(("m", "n"), shape=(dims.symbol("n"), 1, dims.symbol("m"))),
    ]
    quantizes = "keep"

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if -1 in self.shape and len(inputs) == 1 and isinstance(inputs[0], Value):
            # Settled now, since an empty batch would leave it open when the graph runs.
            return self.replace(shape=self.resolved(inputs[0].shape))(*inputs, out=out)
        return super().__call__(*inputs, out=out)

    def resolved(self, source: Shape) -> Shape:
        """The shape with its -1 worked out."""
        complaint = f"{dims.show(source)} cannot be reshaped to {dims.show(self.shape)}"
        shape, stated = self.shape, [size for size in self.shape if size != -1]
        if len(stated) < len(shape) - 1 or any(isinstance(size, int) and size < 0 for size in stated):
            raise Error(complaint)
        if len(stated) < len(shape):
            if 0 in stated:
                raise Error(complaint)
            shape = replaced(shape, shape.index(-1), dims.product(source) // dims.product(stated))
        for size in shape:
            if size not in source:
                conditions.require_at_least(size, 0, complaint)
        conditions.require_equal(dims.product(source), dims.product(shape), complaint)
        return shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.resolved(x.shape))

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)  # type: ignore[arg-type]

    def view(self, x: Layout) -> Layout | None:
        return x.reshaped(self.resolved(x.shape))

    def inverse_view(self, y: Layout, x: TensorType) -> Layout | None:
        return y.reshaped(x.shape)

    def keeps_gains(self, x: TensorType) -> bool:
        return self.shape[-1:] == x.shape[-1:]


class Transpose(Operator):
    """Output axis i is input axis `order[i]`."""

    order: tuple[int, ...]

    dtypes = STORABLE
    folds_dims = True
    examples = [Example(("m", "n"), order=(1, 0)), Example(("m", 3, "n"), order=(2, 0, 1))]
    quantizes = "keep"

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.order) != list(range(x.rank)):
            raise Error(f"{list(self.order)} is not an order of the {x.rank} axes of {x}")
        return x.with_shape(x.shape[axis] for axis in self.order)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def view(self, x: Layout) -> Layout:
        return x.permuted(self.order)

    def inverse_view(self, y: Layout, x: TensorType) -> Layout:
        return y.permuted(inverse(self.order))


class Slice(Operator):
    """`start:stop:step` along one axis, as in Python."""

    axis: int
    start: Dim | None = None
    stop: Dim | None = None
    step: int = 1

    dtypes = STORABLE
    folds_dims = True
    examples = [Example(("m", "n"), axis=-1, start=1, stop=-1, step=2), Example(("m", "n"), axis=0, start=4, step=-3)]
    quantizes = "keep"

    def bounds(self, size: Dim) -> tuple[Dim, Dim]:
        """The first position, and how many there are."""
        if self.step == 0:
            raise Error("a slice's step cannot be 0")
        low, high = (0, size) if self.step > 0 else (-1, size - 1)

        def clamp(position: Dim | None, default: Dim, may_pass: bool = False) -> Dim:
            if position is None:
                return default
            if dims.typical(position) < 0:
                conditions.require_at_least(-position, 1, f"the slice bound {position} must be negative")
                return dims.maximum(position + size, low)
            conditions.require_at_least(position, 0, f"the slice bound {position} must not be negative")
            is_near = isinstance(position, int) and position < _FARTHEST
            return position if position == 0 < self.step or (may_pass and is_near) else dims.minimum(position, high)

        # A start past the end leaves nothing to read, so going forwards it can stay as simple as it is.
        first = clamp(self.start, low if self.step > 0 else high, may_pass=self.step > 0)
        last = clamp(self.stop, high if self.step > 0 else low)
        length = last - first if self.step > 0 else first - last
        return first, dims.ceil_divide(length if length == size else dims.maximum(length, 0), abs(self.step))

    def infer(self, x: TensorType) -> TensorType:
        axis = x.axis(self.axis)
        return x.with_shape(replaced(x.shape, axis, self.bounds(x.shape[axis])[1]))

    def reference(self, x: Array) -> Array:
        return x[(slice(None),) * (self.axis % x.ndim) + (slice(self.start, self.stop, self.step),)]

    def view(self, x: Layout) -> Layout:
        axis = self.axis % len(x.shape)
        return x.sliced(axis, *self.bounds(x.shape[axis]), self.step)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axis=order[self.axis])


class Expand(Operator):
    """Repeat a tensor by broadcasting it against a shape."""

    shape: tuple[Dim, ...]

    dtypes = STORABLE
    folds_dims = True
    examples = [Example(("m", 1), shape=(2, 1, 19)), Example(("n",), shape=(3, dims.symbol("n")))]
    quantizes = "keep"

    def infer(self, x: TensorType) -> TensorType:
        for size in self.shape:
            conditions.require_at_least(size, 0, f"the shape {dims.show(self.shape)} has a negative size")
        return x.with_shape(conditions.broadcast(x.shape, self.shape))

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, self.shape))  # type: ignore[arg-type]

    def view(self, x: Layout) -> Layout:
        return x.broadcast(conditions.broadcast(x.shape, self.shape))
