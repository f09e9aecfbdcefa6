"""Writing into a copy of a tensor, at positions that another tensor gives."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, BOOL, INT64, Array, TensorType, common_dtype
from opsmith.lang import Traced
from opsmith.ops.indices import element_key, position, require_aligned, row_key, row_length, row_position
from opsmith.ops.lines import lines

# For each reduction: NumPy's function, and the kernel's for numbers and for Booleans.
_REDUCTIONS: dict[str, tuple[Any, Callable[[Traced, Traced], Traced], Callable[[Traced, Traced], Traced]]] = {
    "add": (np.add, operator.add, operator.or_),
    "mul": (np.multiply, operator.mul, operator.and_),
    "max": (np.maximum, lang.maximum, operator.or_),
    "min": (np.minimum, lang.minimum, operator.and_),
}


class Scatter(Operator, register=False):
    """Updates of one element are applied in their own order, so with no reduction the last one stays."""

    reduction: Literal["none", "add", "mul", "max", "min"] = "none"

    dtypes = ALL_DTYPES

    def _require_updates(self, x: TensorType, updates: TensorType, shape: Shape) -> None:
        common_dtype(x, updates)
        complaint = f"the updates must have shape {dims.show(shape)}, but are {updates}"
        if updates.rank != len(shape):
            raise Error(complaint)
        for sizes in zip(updates.shape, shape, strict=True):
            conditions.require_equal(*sizes, complaint)

    def _scattered(self, x: Array, targets: Array, updates: Array) -> Array:
        """`targets` holds the number of an element of `x` for each update."""
        y, targets, updates = x.flatten(), targets.ravel(), updates.ravel()
        if self.reduction == "none":
            distinct, last = np.unique(targets[::-1], return_index=True)  # NumPy promises no order for repeats
            y[distinct] = updates[::-1][last]
        else:
            _REDUCTIONS[self.reduction][0].at(y, targets, updates)
        return y.reshape(x.shape)

    def _update(self, y: lang.Buffer, place: lang.Place, value: Traced) -> None:
        if self.reduction != "none":
            _, for_numbers, for_booleans = _REDUCTIONS[self.reduction]
            value = (for_booleans if y.dtype == BOOL else for_numbers)(y[place], value)
        y[place] = value


class ScatterElements(Scatter):
    """`x` with each update at its own position, but with its index along `axis`. Repeats apply in order."""

    axis: int = 0

    examples = [
        Example((300, "n"), TensorType(INT64, ("m", "n")), ("m", "n")),
        Example(("m", "n"), np.array([[1, -2, 1], [0, 0, -1]], np.int32), (2, 3), axis=-1, reduction="add"),
        Example(("m", 300), TensorType(INT64, ("m", "n")), ("m", "n"), axis=1, reduction="max"),
    ]

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require_aligned(x, indices, self.axis)
        self._require_updates(x, updates, indices.shape)
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return self._scattered(x, _numbered(x)[element_key(x, indices, self.axis)], updates)

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer, updates: lang.Buffer) -> None:
        axis = self.axis % x.rank
        lang.copy(y, x)
        # Different lines never meet, so tasks need no locks, and the thread count cannot change a result.
        for line in lines(updates.shape, axis, [other for other in range(x.rank) if y.stride(other) == 1]):
            for step in lang.loop(updates.shape[axis]):
                for place in _sharing_an_index(line[step], indices):
                    first = tuple(part.start if isinstance(part, lang.Span) else part for part in place)
                    target = (*place[:axis], position(indices[first], x, axis), *place[axis + 1 :])
                    self._update(y, target, updates[place])


class ScatterND(Scatter, name="scatter_nd"):
    """`x` with an update for each row of `indices`, which is a position on its first axes. Repeats apply in order."""

    examples = [
        Example(("m", 3, "n"), np.array([[0, -1], [1, 2], [0, 2]]), (3, "n")),
        Example((300,), TensorType(INT64, ("m", "n", 1)), ("m", "n"), reduction="min"),
        Example((2, "m", "n"), np.array([[1], [-1]], np.int32), (2, "m", "n"), reduction="mul"),
    ]

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self._require_updates(x, updates, (*indices.shape[:-1], *x.shape[row_length(indices, x.rank) :]))
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return self._scattered(x, np.broadcast_to(_numbered(x)[row_key(x.shape, indices)], updates.shape), updates)

    def kernel(self, y: lang.Buffer, x: lang.Buffer, indices: lang.Buffer, updates: lang.Buffer) -> None:
        lang.copy(y, x)
        if updates.rank < indices.rank:  # single elements, as slices of one
            y, updates = (buffer.grouped(*[1] * buffer.rank, 0) for buffer in (y, updates))
        *middle, width = updates.shape[indices.rank - 1 :]
        length = 64 * lang.target().lanes
        # A task takes the same columns of every update, so that no two tasks meet.
        for (piece,) in lang.grid(dims.ceil_divide(width, length)):
            for row in lang.nested(*indices.shape[:-1]):
                target = row_position(indices.at(*row), x)
                for inner in lang.nested(*middle):
                    for span in lang.spans(width, part=(piece, length)):
                        self._update(y, (*target, *inner, span), updates[(*row, *inner, span)])


def _numbered(x: Array) -> Array:
    return np.arange(x.size).reshape(x.shape)


def _sharing_an_index(place: lang.Place, indices: lang.Buffer) -> Iterator[lang.Place]:
    """A vector whole if one index serves all its lanes, and otherwise lane by lane."""
    for axis, span in enumerate(place):
        if isinstance(span, lang.Span) and indices.stride(axis) != 0:
            for lane in lang.loop(span.lanes):
                yield (*place[:axis], lane + span.start, *place[axis + 1 :])
            return
    yield place
