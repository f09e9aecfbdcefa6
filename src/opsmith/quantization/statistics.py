"""What is kept of a tensor as the samples stream by. Its size does not depend on their number."""

import numpy as np

from opsmith.ir.types import FLOAT32, FLOAT64, Array

# A bin is the top bits of a float32: its sign, its exponent and five more. So no range is needed beforehand, the
# order of the samples is of no account, and each bin is within 3% of its values.
_SHIFT = 18
_BINS = 1 << (32 - _SHIFT)
_CHUNK = 1 << 16  # elements that stay in the cache between passes
_ROW = 256  # NumPy is slow on shorter ones


class Statistics:
    """The extremes, the mean and the mean square of each channel, and with `histogram`, of all values."""

    def __init__(self, channels: int, histogram: bool) -> None:
        self.lows, self.highs = np.full(channels, np.inf, FLOAT32), np.full(channels, -np.inf, FLOAT32)
        self._sums, self._squares = np.zeros(channels, FLOAT64), np.zeros(channels, FLOAT64)
        self._rows = 0
        self.counts = np.zeros(_BINS if histogram else 0, np.int64)

    def add(self, array: Array) -> None:
        channels = len(self.lows)
        rows = array.reshape(-1, channels)
        self._rows += len(rows)
        fold = max(_ROW // channels, 1)
        whole, step = len(rows) // fold * fold, max(_CHUNK // (channels * fold), 1) * fold
        with np.errstate(all="ignore"):
            for start in range(0, whole, step):
                self._add(rows[start : min(start + step, whole)].reshape(-1, fold * channels))
            if whole < len(rows):
                self._add(rows[whole:])

    def merge(self, other: "Statistics") -> None:
        """As if its samples had been added here."""
        self.lows, self.highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        self._sums += other._sums
        self._squares += other._squares
        self._rows += other._rows
        self.counts += other.counts

    def _add(self, block: Array) -> None:
        shape = (-1, len(self.lows))
        self.lows = np.minimum(self.lows, block.min(0).reshape(shape).min(0))
        self.highs = np.maximum(self.highs, block.max(0).reshape(shape).max(0))
        self._sums += block.sum(0).reshape(shape).sum(0)
        self._squares += np.einsum("rc,rc->c", block, block).reshape(shape).sum(0)
        if len(self.counts):
            self.counts += np.bincount((block.view(np.uint32) >> _SHIFT).ravel(), minlength=_BINS)

    @property
    def extremes(self) -> tuple[float, float]:
        """They include zero."""
        return float(self.lows.min(initial=0)), float(self.highs.max(initial=0))

    @property
    def means(self) -> Array:
        return self._sums / max(self._rows, 1)

    @property
    def powers(self) -> Array:
        return self._squares / max(self._rows, 1)


def histogram(counts: Array) -> tuple[Array, Array]:
    """The middle of each bin that is not empty, in rising order, and how many values it has."""
    bins = np.flatnonzero(counts).astype(np.uint32)
    middles = ((bins << _SHIFT) + (1 << _SHIFT - 1)).astype(np.uint32).view(FLOAT32).astype(FLOAT64)
    middles[bins % (_BINS // 2) == 0] = 0
    order = np.argsort(middles)
    return middles[order], counts[bins][order].astype(FLOAT64)
