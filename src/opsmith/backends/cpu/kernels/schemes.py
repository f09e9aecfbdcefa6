"""Winograd's minimal filters along one axis: a run of outputs from one product at each of a few points."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.ir.types import Array
from opsmith.lang import Traced, fma

# These round several times less than whole numbers do, and their powers are exact.
FOUR_POINTS, SIX_POINTS, EIGHT_POINTS = (1.0,), (0.625, 1.5), (0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Scheme:
    """It interpolates at 0, at plus and minus each of `pairs`, and at infinity."""

    pairs: tuple[float, ...]
    taps: int

    @property
    def side(self) -> int:
        """The number of points, and of the inputs that a run reads."""
        return 2 * len(self.pairs) + 2

    @property
    def size(self) -> int:
        """The outputs in a run."""
        return self.side - self.taps + 1

    def weights(self) -> Array:
        """The (side, taps) matrix that transforms a filter."""
        points = np.array([0, *(sign * point for point in self.pairs for sign in (1, -1))])
        gaps = np.prod(points[:, None] - points + np.eye(len(points)), axis=1)
        return np.vstack([np.vander(points, self.taps, increasing=True) / gaps[:, None], np.eye(self.taps)[-1]])

    def inputs(self, *cells: Traced) -> list[Traced]:
        def vanishing(at: Iterable[float], values: Sequence[Traced]) -> Traced:
            return _dot(np.atleast_1d(np.poly([point * point for point in at])), values[::-1])

        middle = []
        for point in self.pairs:
            others = [other for other in self.pairs if other != point]
            even, odd = vanishing(others, cells[2:-1:2]), vanishing(others, cells[1:-1:2])
            middle += [_dot((1, point), (even, odd)), _dot((1, -point), (even, odd))]
        return [vanishing(self.pairs, cells[::2]), *middle, vanishing(self.pairs, cells[1::2])]

    def outputs(self, *products: Traced) -> list[Traced]:
        both = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
        by_parity = [a + b for a, b in both], [a - b for a, b in both]
        results = []
        for power in range(self.size):
            ends = [products[0]] * (power == 0) + [products[-1]] * (power == self.size - 1)
            results.append(_dot([1] * len(ends) + [p**power for p in self.pairs], ends + by_parity[power % 2]))
        return results


def _dot(factors: Iterable[float], values: Sequence[Traced]) -> Traced:
    def add(total: Traced, term: tuple[float, Traced]) -> Traced:
        factor, value = term
        return total + value if factor == 1 else total - value if factor == -1 else fma(value, factor, total)

    # Factors of 1 and -1 only add and subtract, so the smallest scheme serves integers too.
    (factor, value), *rest = sorted(zip(map(float, factors), values, strict=True), key=lambda term: term[0] != 1)
    return functools.reduce(add, rest, value if factor == 1 else value * factor)
