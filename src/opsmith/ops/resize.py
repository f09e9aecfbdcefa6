"""Resizing by nearest neighbour, linear or cubic interpolation."""

from typing import Any, Literal, Self

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import inverse, replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, FLOAT32, FLOAT64, Array, TensorType, is_float, normalize_axes, widened
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Ceil, Floor
from opsmith.ops.gather import Resample
from opsmith.ops.logic import Where
from opsmith.ops.reduce import Sum
from opsmith.ops.sizes import Arange, scalar_size

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"
]
_REGION = np.array([0.6], FLOAT32), np.array([[0.25], [1.125]], FLOAT32)
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


class Resize(Operator):
    """Resize to `shape`. `scales` place the samples where they are not exactly the ratios of the sizes.

    Float32 inputs may place them along `axes` instead. `factors` has a scale for each. `region` has a row of starts
    and a row of ends, from 0 to 1, for the first and the last sample; samples outside the input are then `fill`.
    With `antialias`, the filter widens along the axes that shrink.
    """

    shape: tuple[Dim, ...]
    scales: tuple[float, ...] = ()
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    axes: tuple[int, ...] = ()
    fill: float = 0.0

    dtypes = ALL_DTYPES
    examples = [
        Example(("h", "w"), shape=(2 * dims.symbol("h"), 5)),
        Example(("h", "w"), shape=(7, 4), mode="linear", coordinates="align_corners"),
        Example((3, "w"), shape=(3, 9), mode="cubic", exclude_outside=True),
        Example((3, "w"), *_REGION, shape=(3, 4), axes=(1,), mode="linear", antialias=True, fill=1),
    ]

    def infer(self, x: TensorType, factors: TensorType | None = None, region: TensorType | None = None) -> TensorType:
        if len(self.shape) != x.rank or len(self.scales) not in (0, x.rank) or not all(s > 0 for s in self.scales):
            raise Error(f"{x} cannot be resized to {dims.show(self.shape)} with scales {list(self.scales)}")
        if self.mode != "nearest" and not is_float(x.dtype):
            raise Error(f"{self.mode} resizing takes floats, not {x}")
        count = len(normalize_axes(self.axes, x.rank))
        if factors != TensorType(FLOAT32, (count,)) and (factors or count):
            raise Error(f"factors must be {count} of float32, one for each of axes {list(self.axes)}, not {factors}")
        if region not in (None, TensorType(FLOAT32, (2, count))):
            raise Error(f"the region must be float32[2, {count}], not {region}")
        for axis in self._changed(x.shape):
            conditions.require_at_least(self.shape[axis], 0, f"the shape {dims.show(self.shape)} has a negative size")
            conditions.require_at_least(
                x.shape[axis], dims.minimum(self.shape[axis], 1), f"axis {axis} of {x} is empty"
            )
        return x.with_shape(self.shape)

    def reference(self, x: Array, factors: Array | None = None, region: Array | None = None) -> Array:
        shape, y = x.shape, widened(x)
        for axis in self._changed(shape):
            positions, weights = self._tables(_OnArrays, axis, shape, factors, region)
            y = np.moveaxis(y, axis, -1)
            taps = (np.take(y, row, -1, mode="clip") for row in positions)
            y = np.moveaxis(next(taps) if weights is None else sum(map(np.multiply, taps, weights)), -1, axis)
        return self._filled(_OnArrays, y, shape, factors, region)

    def compose(self, x: Value, factors: Value | None = None, region: Value | None = None) -> Value:
        shape, changed = x.shape, self._changed(x.shape)
        # One pass over two axes reads up to four entries for each output; more than that, and separate passes win.
        step = max(len(changed), 1) if self.mode == "nearest" else 1 if self._is_wide or self.mode == "cubic" else 2
        for axes in (changed[start : start + step] for start in range(0, len(changed), step)):
            positions, weights = zip(*(self._tables(_InGraph, a, shape, factors, region) for a in axes), strict=True)
            op = LongResample if self._is_wide else Resample
            x = op(axes=tuple(axes))(x, *positions, *(w.astype(x.dtype) for w in weights if w is not None))
        return self._filled(_InGraph, x, shape, factors, region)

    def permuted(self, order: tuple[int, ...]) -> Self:
        shape, scales = ([each[axis] for axis in inverse(order) if each] for each in (self.shape, self.scales))
        return self.replace(shape=shape, scales=scales, axes=[order[axis] for axis in self.axes])

    @property
    def _is_wide(self) -> bool:
        return self.antialias and self.mode != "nearest"

    def _changed(self, shape: Shape) -> list[int]:
        scales, placed = self.scales or (1,) * len(shape), normalize_axes(self.axes, len(shape))
        return [n for n, size in enumerate(shape) if size != self.shape[n] or scales[n] != 1 or n in placed]

    def _sources(self, xp: Any, axis: int, shape: Shape, factors: Any, region: Any) -> tuple[Any, Any]:
        """Where each output lies in the input, and the scale. Float32 throughout, since that is what decides a tie."""
        outputs, old, new = xp.arange(self.shape[axis]), xp.size(shape[axis]), xp.size(self.shape[axis])
        scale = self.scales[axis] if self.scales else new / old
        if axis in (placed := normalize_axes(self.axes, len(shape))):
            scale = factors[placed.index(axis)]
            if region is not None:
                start, end = (region[side, placed.index(axis)] for side in range(2))
                spread = start * (old - 1) + outputs * (end - start) * (old - 1) / (new - 1)
                return xp.where(new > 1, spread, 0.5 * (start + end) * (old - 1)), scale
        if self.coordinates == "asymmetric":
            source = outputs / scale
        elif self.coordinates == "align_corners":
            source = outputs * (old - 1) / (new - 1)
        elif self.coordinates == "tf_half_pixel_for_nn":
            source = (outputs + 0.5) / scale
        else:
            source = (outputs + 0.5) / scale - 0.5
        if self.coordinates == "half_pixel_symmetric":
            source = old / 2 * (1 - new / (old * scale)) + source
        elif self.coordinates in ("align_corners", "pytorch_half_pixel"):
            source = xp.where(new > 1, source, 0)
        return source, scale

    def _tables(self, xp: Any, axis: int, shape: Shape, factors: Any, region: Any) -> tuple[Any, Any]:
        """The positions and the weights, each (taps, new size). The nearest neighbour has no weights."""
        (source, scale), old, new = self._sources(xp, axis, shape, factors, region), shape[axis], self.shape[axis]
        if self.mode == "nearest":
            shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding, 0)
            rounded = (xp.floor if self.rounding in ("floor", "round_prefer_ceil") else xp.ceil)(source + shift)
            return rounded[None].astype(np.int64), None
        if self.antialias:
            # The sizes bound the scale from below, and so the taps from above.
            twice_new = dims.maximum(2 * new - 1, 1)
            scale = xp.minimum(xp.maximum(xp.size(twice_new) / xp.size(2 * old), scale), 1)
            reach = dims.maximum(dims.ceil_divide(len(_TAPS[self.mode]) * old, twice_new), _TAPS[self.mode][-1])
            positions = xp.floor(source) + (xp.arange(2 * reach)[:, None] - xp.size(reach - 1))
            distance = abs(positions - source) * scale
            inner = 1 - distance if self.mode == "linear" else self._near(distance)
            outer = 0 if self.mode == "linear" else xp.where(distance < 2, self._far(distance), 0)
            weights = xp.where(distance < 1, inner, outer)
        else:
            positions, t = xp.stack([xp.floor(source) + tap for tap in _TAPS[self.mode]]), source - xp.floor(source)
            cubic = self.mode == "cubic" and [self._far(t + 1), self._near(t), self._near(1 - t), self._far(2 - t)]
            weights = xp.stack(cubic or [1 - t, t])
        excluded = self.exclude_outside and (self.antialias or self.mode == "cubic")  # two taps clamp to the same
        if excluded:
            weights = xp.where((positions >= 0) & (positions < xp.size(old)), weights, 0)
        return positions.astype(np.int64), weights / xp.total(weights) if excluded or self.antialias else weights

    def _near(self, distance: Any) -> Any:
        a = self.cubic_coefficient
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1

    def _far(self, distance: Any) -> Any:
        a = self.cubic_coefficient
        return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a

    def _filled(self, xp: Any, y: Any, shape: Shape, factors: Any, region: Any) -> Any:
        for axis in () if region is None else normalize_axes(self.axes, len(shape)):
            source, _ = self._sources(xp, axis, shape, factors, region)
            inside = (source >= 0) & (source <= xp.size(shape[axis]) - 1)
            y = xp.where(inside[:, *[None] * (len(shape) - 1 - axis)], y, np.array(self.fill).astype(y.dtype))
        return y

    @property
    def quantizes(self) -> str:
        return "exact" if self.axes else "rescale" if self.mode == "cubic" else "keep"


class _OnArrays:
    """The functions that the tables use."""

    floor, ceil, minimum, maximum, size = np.floor, np.ceil, np.minimum, np.maximum, np.float32
    where, stack = staticmethod(np.where), staticmethod(np.stack)
    arange = staticmethod(lambda length: np.arange(length, dtype=FLOAT32))
    total = staticmethod(lambda table: table.sum(0, FLOAT64).astype(FLOAT32))


class _InGraph:
    """The same, on graph values."""

    floor, ceil, minimum, maximum, where = Floor(), Ceil(), Minimum(), Maximum(), Where()
    total = staticmethod(lambda table: Sum(axes=(0,))(table.astype(FLOAT64)).astype(FLOAT32))
    size = staticmethod(lambda size: scalar_size(size).astype(FLOAT32))
    stack = staticmethod(lambda rows: Concat(axis=0)(*(row[None] for row in rows)))
    arange = staticmethod(lambda length: Arange(length=length)().astype(FLOAT32))


class LongResample(Operator, register=False):
    """`Resample` along one axis, with any number of taps."""

    axes: tuple[int, ...]

    takes_epilogue = True

    def infer(self, x: TensorType, positions: TensorType, weights: TensorType) -> TensorType:
        return x.with_shape(replaced(x.shape, self.axes[0], positions.shape[1]))

    def reference(self, x: Array, positions: Array, weights: Array) -> Array:
        return Resample(axes=self.axes).reference(x, positions, weights)

    def kernel(self, y: lang.Buffer, x: lang.Buffer, positions: lang.Buffer, weights: lang.Buffer) -> None:
        (axis,) = self.axes

        def cell(place: lang.Place, tap: lang.Index) -> lang.Traced:
            source = lang.index(positions[tap, place[axis]]).max(0).min(x.shape[axis] - 1)
            return x[(*place[:axis], source, *place[axis + 1 :])]

        for place in lang.elements(y.shape, along := lang.vector_axis(y)):
            total = lang.var(lang.constant(0.0, lanes=place[along].lanes))
            for tap in lang.loop(positions.shape[0]):
                cells = lang.lanewise(place, self.axes, lambda place, tap=tap: cell(place, tap))  # type: ignore[misc]
                total.value = lang.fma(cells, weights[tap, place[axis]], total.value)
            y[place] = total.value

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axes=[order[self.axes[0]]])
