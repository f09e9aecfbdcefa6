"""What the cells of recurrent layers share: their activations, and the product of a state with the weights."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim, ceil_divide
from opsmith.ir.graph import Value
from opsmith.ir.types import Array, working_type
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.activations import Clip, Sigmoid, Tanh
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.functions import Exp, Log1p
from opsmith.ops.logic import Where

ActivationName: TypeAlias = Literal[
    "sigmoid", "tanh", "relu", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu",
    "softsign", "softplus",
]  # fmt: skip
Activation: TypeAlias = ActivationName | tuple[ActivationName, float, float]  # a name, or one with its alpha and beta

# `xp` is NumPy, the kernel language or `_InGraph`, which spell these functions alike.
_FORMULAS: dict[str, Callable[[Any, Any, float, float], Any]] = {
    "sigmoid": lambda xp, x, a, b: np.exp(-np.logaddexp(0, -x)) if xp is np else xp.sigmoid(x),
    "tanh": lambda xp, x, a, b: xp.tanh(x),
    "relu": lambda xp, x, a, b: xp.maximum(x, 0),
    "affine": lambda xp, x, a, b: a * x + b,
    "leaky_relu": lambda xp, x, a, b: xp.where(x < 0, a * x, x),
    "thresholded_relu": lambda xp, x, a, b: xp.where(x <= a, 0, x),
    "scaled_tanh": lambda xp, x, a, b: a * xp.tanh(b * x),
    "hard_sigmoid": lambda xp, x, a, b: xp.clip(a * x + b, 0, 1),
    "elu": lambda xp, x, a, b: xp.where(x < 0, a * (xp.exp(x) - 1), x),
    "softsign": lambda xp, x, a, b: x / (abs(x) + 1),
    "softplus": lambda xp, x, a, b: xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))),
}
# The defaults of alpha and beta, for as many as each takes.
PARAMETERS: dict[str, tuple[float, ...]] = {
    "affine": (1.0, 0.0),
    "leaky_relu": (0.01,),
    "thresholded_relu": (1.0,),
    "scaled_tanh": (1.0, 1.0),
    "hard_sigmoid": (0.2, 0.5),
    "elu": (1.0,),
}

_PANEL_VECTORS = 4


class _InGraph:
    sigmoid, tanh, exp, log1p, maximum, where = Sigmoid(), Tanh(), Exp(), Log1p(), Maximum(), Where()
    clip = staticmethod(lambda x, low, high: Clip(low=low, high=high)(x))


def activated(activation: Activation, x: Any, bound: float | None = None) -> Any:
    """The activation of an array, a graph value or a traced one, which is first clipped to within `bound` of zero."""
    name = activation if isinstance(activation, str) else activation[0]
    alpha, beta, *_ = (*PARAMETERS.get(name, ()), 0.0, 0.0) if isinstance(activation, str) else activation[1:]
    xp: Any = lang if isinstance(x, Traced) else _InGraph if isinstance(x, Value) else np
    return _FORMULAS[name](xp, x if bound is None else xp.clip(x, -bound, bound), alpha, beta)


def tile_rows() -> int:
    """How many states share each load of the weights."""
    return min(lang.target().registers // _PANEL_VECTORS - 1, 6)


class Weights:
    """Some columns of (directions, units, columns), cut into panels that each step reads from end to end."""

    def __init__(self, weight: Buffer, first: Dim, count: Dim) -> None:
        self.first, self.count, self.width = first, count, _PANEL_VECTORS * lang.target().lanes
        directions, units, _ = weight.shape
        shape: Any = (directions, ceil_divide(count, self.width), units, self.width)
        if weight.is_constant:
            self.panels = lang.packed(weight, shape, functools.partial(_fill, slice(first, first + count)))
            return
        self.panels = lang.scratch(shape, working_type(weight.dtype))
        for direction, panel in lang.grid(*shape[:2]):
            for unit in lang.loop(units):
                for columns in lang.spans(count, part=(panel, self.width)):
                    self.panels[direction, panel, unit, columns + -panel * self.width] = weight[
                        direction, unit, columns + first
                    ]

    def multiply(self, sums: Buffer, states: Buffer, direction: Index, batch: Dim, block: tuple[Index, int]) -> None:
        """These columns of `sums` become `states` times the weights. Both hold the rows of one block of the batch."""
        lanes = lang.target().lanes
        for columns in lang.spans(self.count, self.width):
            panel, offset = lang.index(columns.start) // self.width, lang.index(columns.start) % self.width
            matrix = self.panels.at(direction, panel).sliced(1, offset, columns.lanes)
            vectors = [Span(start, min(lanes, columns.lanes - start)) for start in range(0, columns.lanes, lanes)]
            for tile in _row_tiles(batch, block):
                rows = [lang.index(tile.start) + row for row in range(tile.lanes)]
                totals = [[lang.var(lang.constant(0, sums.dtype, v.lanes)) for v in vectors] for _ in rows]
                for units in lang.spans(matrix.shape[0], 4 if tile.lanes == 1 else 1):
                    for unit in (lang.index(units.start) + step for step in range(units.lanes)):
                        factors = [states[row, unit] for row in rows]
                        for number, vector in enumerate(vectors):
                            weight = matrix[unit, vector]
                            for factor, own in zip(factors, totals, strict=True):
                                own[number].value = lang.fma(factor, weight, own[number].value)
                for row, own in zip(rows, totals, strict=True):
                    for vector, total in zip(vectors, own, strict=True):
                        sums[row, vector + columns.start + self.first] = total.value


def _row_tiles(batch: Dim, block: tuple[Index, int]) -> Iterator[Span]:
    """Cover a block's rows. Small batches are the usual ones, so a remainder goes in pairs and not row by row."""
    if isinstance(batch, int) and batch <= block[1]:
        yield from lang.spans(batch, tile_rows())
        return
    done, count = lang.index(0), (-block[0] * block[1] + batch).min(block[1])
    for height in tile_rows(), 2, 1:
        end = done + (count - done) // height * height
        yield from (Span(start, height) for start in lang.loop(done, end, height))
        done = end


@dataclass(frozen=True)
class Step:
    """One time step of one direction, for a block of the batch. Rows count from the block's first."""

    x: Buffer  # (batch, gates * units)
    y: Buffer  # (batch, units)
    sums: Buffer  # (rows, gates * units)
    states: Sequence[Buffer]  # each (rows, units), the hidden one first
    lengths: Buffer | None
    time: Index
    direction: Index
    block: tuple[Index, int]  # its number, and the rows in a whole one
    count: Index  # the rows in this one

    def multiply(self, weights: Weights, states: Buffer) -> None:
        weights.multiply(self.sums, states, self.direction, self.y.shape[0], self.block)

    def input(self, gate: int, row: Index, span: Span) -> Traced:
        return self.x[self._in_batch(row), span + gate * self.y.shape[1]]

    def total(self, gate: int, row: Index, span: Span) -> Traced:
        return self.input(gate, row, span) + self.sums[row, span + gate * self.y.shape[1]]

    def update(self, next_states: Callable[[Index, Span], Sequence[Traced]]) -> None:
        for row in lang.loop(self.count):
            live = self.time < lang.index(self.lengths[self._in_batch(row)]) if self.lengths else True
            for span in lang.spans(self.y.shape[1]):
                news = next_states(row, span)
                for state, new in zip(self.states, news, strict=True):
                    state[row, span] = lang.where(live, new, state[row, span])
                self.y[self._in_batch(row), span] = lang.where(live, news[0], 0)

    def _in_batch(self, row: Index) -> Index:
        return self.block[0] * self.block[1] + row


def _fill(columns: slice, weight: Array, panels: Array) -> None:
    width = panels.shape[-1]
    for number in range(panels.shape[1]):
        part = weight[..., columns][..., number * width : (number + 1) * width]
        panels[:, number, :, : part.shape[-1]] = part
