"""Resizing by nearest neighbour, linear or cubic interpolation."""

from typing import Any, Literal

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, Array, TensorType, is_float, widened
from opsmith.ops.arithmetic import Cast
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Ceil, Floor
from opsmith.ops.gather import Resample
from opsmith.ops.logic import Greater, Less, Where
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.views import Reshape

_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


class Resize(Operator):
    """Resize to `shape`. `scales` place the samples where they are not exactly the ratios of the sizes."""

    shape: tuple[Dim, ...]
    scales: tuple[float, ...] = ()
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"] = (
        "half_pixel"
    )
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False

    dtypes = ALL_DTYPES
    examples = [
        Example(("h", "w"), shape=(2 * dims.symbol("h"), 5)),
        Example(("h", "w"), shape=(7, 4), mode="linear", coordinates="align_corners"),
        Example((3, "w"), shape=(3, 9), mode="cubic", exclude_outside=True),
    ]

    def infer(self, x: TensorType) -> TensorType:
        if len(self.shape) != x.rank or len(self.scales) not in (0, x.rank) or not all(s > 0 for s in self.scales):
            raise Error(f"{x} cannot be resized to {dims.show(self.shape)} with scales {list(self.scales)}")
        if self.mode != "nearest" and not is_float(x.dtype):
            raise Error(f"{self.mode} resizing takes floats, not {x}")
        for axis in self._changed(x.shape):
            conditions.require_at_least(self.shape[axis], 0, f"the shape {dims.show(self.shape)} has a negative size")
            conditions.require_at_least(
                x.shape[axis], dims.minimum(self.shape[axis], 1), f"axis {axis} of {x} is empty"
            )
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        for axis in self._changed(x.shape):
            old, new = np.float32(x.shape[axis]), np.float32(self.shape[axis])  # type: ignore[arg-type]
            positions, weights = self._tables(np, axis, np.arange(new, dtype=np.float32), old, new)
            taps = [np.moveaxis(np.take(x, row.astype(np.int64), axis, mode="clip"), axis, -1) for row in positions]
            mixed: Any = (
                sum(widened(tap) * weight for tap, weight in zip(taps, weights, strict=True)) if weights else taps[0]
            )
            x = np.moveaxis(mixed, -1, axis)
        return x

    def compose(self, x: Value) -> Value:
        def stacked(rows: list[Value], dtype: str) -> Value:
            return Cast(dtype=dtype)(Concat(axis=0)(*(Reshape(shape=(1, *row.shape))(row) for row in rows)))

        changed, real = self._changed(x.shape), Cast(dtype="float32")
        # One pass over two axes reads up to four entries for each output; more than that, and separate passes win.
        step = {"nearest": max(len(changed), 1), "linear": 2, "cubic": 1}[self.mode]
        for axes in (changed[start : start + step] for start in range(0, len(changed), step)):
            positions, weights = [], []
            for axis in axes:
                old, new = real(scalar_size(x.shape[axis])), real(scalar_size(self.shape[axis]))
                rows, factors = self._tables(_InGraph, axis, real(Arange(length=self.shape[axis])()), old, new)
                positions.append(stacked(rows, "int64"))
                weights += [stacked(factors, x.dtype.name)] if factors else []
            x = Resample(axes=tuple(axes))(x, *positions, *weights)
        return x

    def _changed(self, shape: Shape) -> list[int]:
        scales = self.scales or (1,) * len(shape)
        return [axis for axis, size in enumerate(shape) if size != self.shape[axis] or scales[axis] != 1]

    def _tables(self, xp: Any, axis: int, outputs: Any, old: Any, new: Any) -> tuple[list[Any], list[Any]]:
        """The positions and the weights of each tap. Float32 throughout, since that is what decides a tie."""
        scale = self.scales[axis] if self.scales else new / old
        if self.coordinates == "asymmetric":
            source = outputs / scale
        elif self.coordinates == "align_corners":
            source = outputs * (old - 1) / (new - 1)
        else:
            source = (outputs + 0.5) / scale - 0.5
        if self.coordinates == "half_pixel_symmetric":
            source = old / 2 * (1 - new / (old * scale)) + source
        elif self.coordinates in ("align_corners", "pytorch_half_pixel"):
            source = xp.where(xp.greater(new, 1), source, 0)

        if self.mode == "nearest":
            shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding, 0)
            return [(xp.floor if self.rounding in ("floor", "round_prefer_ceil") else xp.ceil)(source + shift)], []
        positions = [xp.floor(source) + tap for tap in _TAPS[self.mode]]
        t = source - xp.floor(source)
        if self.mode == "linear":
            return positions, [1 - t, t]
        a = self.cubic_coefficient
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
        weights = [far[0], *near, far[1]]
        if self.exclude_outside:
            pairs = zip(positions, weights, strict=True)
            weights = [xp.where(xp.less(p, 0), 0, xp.where(xp.less(p, old), w, 0)) for p, w in pairs]
            total = sum(weights)
            weights = [weight / total for weight in weights]
        return positions, weights


class _InGraph:
    """The NumPy functions that the tables use, on graph values."""

    floor, ceil, less, greater, where = Floor(), Ceil(), Less(), Greater(), Where()
