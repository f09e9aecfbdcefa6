"""Recurrent layers. The second bottom is 0 where a sequence begins, which clears the state, and 1 elsewhere."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.meanings.lstm import scanned
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import FLOAT32
from opsmith.ops.activations import Sigmoid, Tanh
from opsmith.ops.concat import Concat
from opsmith.ops.views import Expand


@means("LSTM", inputs=5)
def lstm(node: Source) -> Results:
    def cell(sums: Value, units: int, memory: Value) -> Sequence[Value]:
        admit, keep, show, new = (sums[:, gate * units : (gate + 1) * units] for gate in range(4))
        memory = Sigmoid()(keep) * memory + Sigmoid()(admit) * Tanh()(new)
        return Sigmoid()(show) * Tanh()(memory), memory

    return _unrolled(node, cell, gates=4, states=2)[1]


@means("RNN", inputs=4)
def rnn(node: Source) -> Results:
    used, (hidden, *lasts) = _unrolled(node, lambda sums, _: [Tanh()(sums)], gates=1, states=1)
    units = hidden.shape[2]
    return Tanh()(hidden @ node.weight(used, units, units).T + node.weight(used + 1, units)), *lasts


def _unrolled(node: Source, cell: Callable[..., Sequence[Value]], gates: int, states: int) -> tuple[int, list[Value]]:
    """How many blobs of weights it took; and the hidden state at every step, then the last states if they show."""
    x, units, exposed = node.with_axes(0, 2), node.count("num_output"), states * node.attribute("expose_hidden", False)
    (time, batch), width, statics = x.shape[:2], gates * units, len(node.inputs) - 2 - exposed
    if statics not in (0, 1):
        raise Error(f"it takes {2 + exposed} or {3 + exposed} bottoms, not {len(node.inputs)}")

    def projected(x: Value, leading: int, position: int) -> Value:
        rows = reshaped(x, (*x.shape[:leading], dims.product(x.shape[leading:])))
        return rows @ node.weight(position, width, rows.shape[-1]).T

    sums = projected(x, 2, 0) + node.weight(1, width)
    sums = sums + projected(node.with_axes(2, 1), 1, 2) if statics else sums
    weight = node.weight(2 + statics, width, units).T

    def step(now: Value, *before: Value) -> Sequence[Value]:
        hidden, *others = (state * now[:, width:] for state in before)
        return cell(now[:, :width] + hidden @ weight, units, *others)

    given = [reshaped(state, (batch, units)) for state in node.all_inputs()[2 + statics :]]
    zeros = Expand(shape=(batch, units))(constant(np.zeros((), FLOAT32)))
    steps = Concat(axis=2)(sums, reshaped(node.input(1), (time, batch, 1)))
    hidden, *lasts = scanned(step, steps, *(given or [zeros] * states))
    return 3 + statics, [reshaped(hidden, (time, batch, units)), *(last[None] for last in lasts[:exposed])]
