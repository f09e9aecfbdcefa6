"""Chooses the range of each group of tensors that share a scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.quantization import traits
from opsmith.quantization.placement import Placement
from opsmith.quantization.schemes import Encoding, Grid, Range
from opsmith.quantization.statistics import Statistics, histogram

METHODS = ("least_error", "minmax", "percentile")
_SHARES = np.geomspace(1, 1 / 64, 97)  # of an extreme, which the search for the least error tries
_CLIPPING = 4  # errors from clipping all have one sign, so they add up in later sums, where those of rounding cancel
_HEADROOM = 2  # at 16 bits, a value beyond those of the samples costs far more than a bit does


@dataclass
class Ranges:
    """Without `statistics`, the operators' usual ranges stand in for measured ones."""

    placement: Placement
    statistics: Mapping[Value, Statistics] | None
    overrides: Mapping[Value, Range]
    method: str
    percentile: float

    def __post_init__(self) -> None:
        self._inner: set[Value] = set()  # what a later product mixes
        for node in reversed(self.placement.graph.nodes):
            if node in self.placement.layers or not self._inner.isdisjoint(node.outputs):
                self._inner.update(node.inputs)

    def encoding(self, group: Sequence[Value], grid: Grid) -> Encoding:
        if given := [self.overrides[value] for value in group if value in self.overrides]:
            return Encoding(grid, grid.covering(*_union(given)))
        sources = self.placement.sources(group)
        node = sources[0].node if len(sources) == 1 else None
        # The range of an operator that is better left in floats is TFLite's convention for 8 bits, and no bound.
        if node and (fixed := traits.fixed_range(node.op)) and (traits.role(node.op) != "float" or grid.bits == 8):
            return Encoding(grid, grid.dividing(*fixed))
        if self.statistics is None:
            return Encoding(grid, grid.covering(*_union([self._usual(value) for value in sources])))
        is_inner = not self._inner.isdisjoint(group) and all(value.data is None for value in sources)
        return Encoding(grid, grid.covering(*self._measured([self.statistics[it] for it in sources], grid, is_inner)))

    def _usual(self, value: Value) -> Range:
        if value in self.overrides:
            return self.overrides[value]
        if value.data is not None:
            return float(value.data.min(initial=0)), float(value.data.max(initial=0))
        if value.node is None:
            return Operator().usual_range
        op = value.node.op
        if traits.role(op) == "keep":
            return self._usual(value.node.inputs[0])
        return traits.fixed_range(op) or traits.checked_range(op.usual_range, f"{op.kind}.usual_range")

    def _measured(self, seen: Sequence[Statistics], grid: Grid, is_inner: bool) -> Range:
        low, high = _union([it.extremes for it in seen])
        if self.method == "minmax" or low == high:
            return low, high
        values, counts = histogram(np.sum([it.counts for it in seen], axis=0))
        values = values.clip(low, high)
        if self.method == "percentile":
            below, tail = np.cumsum(counts) / counts.sum(), 1 - self.percentile / 100
            first, last = np.searchsorted(below, tail, "right"), np.searchsorted(below, 1 - tail)
            ends = float(values[first]) if first else low, float(values[last]) if last < len(values) - 1 else high
            return ends if any(ends) else (low, high)
        if grid.bits > 8:
            return _HEADROOM * low, _HEADROOM * high
        # At the end of a model, the rare large values are the answer.
        return _least_error(values, counts, low, high, grid) if is_inner else (low, high)


def _least_error(values: np.ndarray, counts: np.ndarray, low: float, high: float, grid: Grid) -> Range:
    """The range for which clipping and rounding together add the least squared error."""
    if grid.is_symmetric:
        low, high = -max(-low, high), max(-low, high)
    lows, highs = low * _SHARES, high * _SHARES
    below, above = (np.square(excess.clip(0)) @ counts for excess in (lows[:, None] - values, values - highs[:, None]))
    rounding = counts[values != 0].sum() * np.square((highs - lows[:, None]) / (2**grid.bits - 1)) / 12
    errors = _CLIPPING * (below[:, None] + above) + rounding
    first, last = [errors.diagonal().argmin()] * 2 if grid.is_symmetric else divmod(errors.argmin(), len(highs))
    return float(lows[first]), float(highs[last])


def _union(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
