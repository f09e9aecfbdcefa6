"""One tensor in two layouts. Nothing records what a converter did, so the shapes say, or failing that the values."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.ir.layout import inverse
from opsmith.ir.types import Array

_MOST_AXES = 5  # to try in every order
_CONVINCING = 0.9
_BETTER = 0.1

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """B's tensor, seen as `seen` and with its axes put in `order`, has A's elements in A's order."""

    seen: Shape
    order: Shape

    def to_a(self, b: Array, shape: Shape) -> Array:
        return b.reshape(self.seen).transpose(self.order).reshape(shape)

    def to_b(self, a: Array, shape: Shape) -> Array:
        return a.reshape([self.seen[axis] for axis in self.order]).transpose(inverse(self.order)).reshape(shape)


def channel_moves(rank: int) -> list[Shape]:
    """No move, the last axis to second place, and the second to last."""
    same = tuple(range(rank))
    return [same] if rank < 3 else [same, (0, rank - 1, *same[1:-1]), (0, *same[2:], 1)]


def layouts(a: Shape, b: Shape, *, any_order: bool) -> dict[Shape, Layout]:
    """The ways in which the shapes can agree, the likeliest first. A key means the same way at any free sizes."""
    found: dict[Shape, Layout] = {}
    if len(a) == len(b):
        orders = itertools.permutations(range(len(b))) if any_order and len(b) <= _MOST_AXES else ()
        for order in (*channel_moves(len(b)), *orders):
            if tuple(b[axis] for axis in order) == a:
                found[order] = Layout(b, order)
    if not found and np.prod(a) == np.prod(b) and (any_order or _squeezed(a) == _squeezed(b)):
        found = dict(_reshaped(a, b) if any_order else [((-1,), Layout(b, tuple(range(len(b)))))])
    return found


def _reshaped(a: Shape, b: Shape) -> Iterator[tuple[Shape, Layout]]:
    """One of them was flattened, perhaps with its channels elsewhere."""
    for order in channel_moves(len(b)):
        yield (-1, *order), Layout(b, order)
    for order in channel_moves(len(a))[1:]:
        yield (-2, *order), Layout(tuple(a[axis] for axis in order), inverse(order))


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class Bridge:
    """Learns from the samples how B lays a tensor out."""

    def __init__(self, *, any_order: bool, rescaled_axis: int | None = None) -> None:
        self._any_order, self._rescaled_axis = any_order, rescaled_axis
        self._key: Shape | None = None
        self._is_sure = False

    def layout(self, a: Shape, b: Shape) -> Layout | None:
        """None if the shapes cannot agree."""
        options = layouts(a, b, any_order=self._any_order)
        return options[self._key] if self._key in options else next(iter(options.values()), None)

    def aligned(self, a: Array, b: Array) -> Array | None:
        """`b` in the layout of `a`."""
        layout = self.layout(a.shape, b.shape)
        return None if layout is None else layout.to_a(b, a.shape)

    def learn(self, a: Array, b: Array) -> bool:
        """Whether these values change its mind."""
        if self._is_sure and self._key is not None:
            return False
        options, before = layouts(a.shape, b.shape, any_order=self._any_order), self.layout(a.shape, b.shape)
        distinct: dict[tuple[Shape, Shape], Shape] = {}
        for key, layout in options.items():  # Moving an axis of size one moves nothing.
            moved = tuple(axis for axis in layout.order if layout.seen[axis] != 1)
            distinct.setdefault(((), ()) if list(moved) == sorted(moved) else (layout.seen, moved), key)
        if len(distinct) < 2:
            return False
        scores = {key: _likeness(options[key].to_b(a, b.shape), b, self._rescaled_axis) for key in distinct.values()}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        best, first = ranked[0], next(iter(scores))
        if scores[best] > max(scores[first] + _BETTER, _CONVINCING / 2) or scores[first] == scores[best] > 0:
            self._key = best
        self._is_sure = scores[best] > max(_CONVINCING, scores[ranked[1]] + _BETTER)
        return self.layout(a.shape, b.shape) != before


def _likeness(a: Array, b: Array, rescaled_axis: int | None) -> float:
    """A correlation, which neither a few large values nor the factors along `rescaled_axis` decide."""

    def evened(array: Array) -> Array:
        x = np.cbrt(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))
        if rescaled_axis is not None:
            norms = np.sqrt(np.square(x).sum(tuple(set(range(x.ndim)) - {rescaled_axis}), keepdims=True))
            x = x / np.where(norms > 0, norms, 1)
        return x - x.mean() if x.size else x

    x, y = evened(a), evened(b)
    norm = np.sqrt((x * x).sum() * (y * y).sum())
    return float((x * y).sum() / norm) if norm else 0.0
