"""Axes that are given as a tensor when the model runs. Their number is known, so every rank is; the sizes follow."""

from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Value
from opsmith.ir.types import INT64
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Max, Sum
from opsmith.ops.sizes import Sizes


class Axes:
    """Some of `rank` axes."""

    def __init__(self, given: Value, rank: int) -> None:
        self.rank, self.count = rank, shapes.length(given, "axes")
        numbers = cast(given, INT64).reshape(self.count, 1)
        self._matches = Equal()(Where()(numbers < 0, numbers + rank, numbers), np.arange(rank))
        chosen: Value = Max(axes=(0,))(self._matches)
        is_valid = shapes.size(Equal()(Sum()(chosen.astype(INT64)), self.count))
        self.chosen = required(chosen, is_valid, f"its axes are not {self.count} distinct ones among {rank}")

    def spread(self, values: Value, default: Value | int) -> Value:
        """A value for every axis, from one for each of these."""
        placed = Sum(axes=(0,))(Where()(self._matches, cast(values, INT64).reshape(self.count, 1), 0))
        return Where()(self.chosen, placed, default)

    def split(self, shape: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
        """`shape` with 1 on these axes, and `shape` with 1 on the others."""
        sizes = Sizes(values=tuple(shape))()
        kept, gone = Where()(self.chosen, 1, sizes), Where()(self.chosen, sizes, 1)
        return shapes.sizes(kept, "a shape"), shapes.sizes(gone, "a shape")

    def removed(self, shape: Sequence[Dim]) -> list[Dim]:
        """`shape` without these axes."""
        return shapes.sizes(Sum(axes=(1,))(Where()(self._others(), Sizes(values=tuple(shape))(), 0)), "a shape")

    def inserted(self, shape: Sequence[Dim]) -> list[Dim]:
        """`shape` with a 1 put in at each of these axes."""
        sizes = Sum(axes=(0,))(Where()(self._others(), Sizes(values=tuple(shape))().reshape(len(shape), 1), 0))
        return shapes.sizes(Where()(self.chosen, 1, sizes), "a shape")

    def _others(self) -> Value:
        """Row n marks the n-th of the other axes."""
        earlier = Sum(axes=(1,))(Where()(self.chosen, 0, np.tri(self.rank, k=-1, dtype=INT64)))
        return Equal()(earlier, np.arange(self.rank - self.count)[:, None]) & ~self.chosen
