"""Recurrent layers.

Each is only the part that must go step by step. Its input, (time, batch, directions, gates * units), is already
multiplied by the input weights and has the bias added, since that is one matrix product for all steps. The recurrent
weight is (directions, units, gates * units), and a state is (batch, directions, units). The results are the hidden
state at every step and then the last states. Past its entry in `lengths`, a row keeps its states and gives zeros.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import INTEGERS, Array, TensorType, common_dtype, widened, working_type
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.cells import Activation, Step, Weights, activated, tile_rows

_BAD_LENGTH = "a sequence's length is negative, or more than the number of steps"
_LENGTHS = np.array([2, 0, 3], np.int32)


class Recurrent(Operator, register=False):
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    clip: float | None = None  # bounds the sums that enter the gates

    gates: ClassVar[int]

    def checked(
        self, x: TensorType, weight: TensorType, states: Sequence[TensorType], lengths: TensorType | None
    ) -> tuple[TensorType, ...]:
        common_dtype(x, weight, *states)
        if x.rank != 4 or weight.rank != 3:
            raise Error(f"the input must have 4 axes and the weight 3, but they are {x} and {weight}")
        if self.clip is not None and not self.clip >= 0:
            raise Error(f"clip must be from 0 up, not {self.clip}")
        (time, batch, *_), units, directions = x.shape, weight.shape[1], 1 + (self.direction == "bidirectional")
        _require_shape(weight, (directions, units, self.gates * units), "the weight")
        _require_shape(x, (time, batch, directions, self.gates * units), "the input")
        for state in states:
            _require_shape(state, (batch, directions, units), "a state")
        if lengths is not None:
            if lengths.dtype.name not in INTEGERS:
                raise Error(f"lengths must be integers, not {lengths}")
            _require_shape(lengths, (batch,), "lengths")
        return x.with_shape((time, batch, directions, units)), *[x.with_shape((batch, directions, units))] * len(states)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * (2 * inputs[1].shape[1] + 20)

    def unrolled(
        self, x: Array, states: Sequence[Array], lengths: Array | None, step: Callable[..., Sequence[Array]]
    ) -> tuple[Array, ...]:
        """The reference, given `step(direction, input, *states)`, which returns the next states."""
        lengths = np.full(x.shape[1], len(x)) if lengths is None else lengths
        if ((lengths < 0) | (lengths > len(x))).any():
            raise Error(_BAD_LENGTH)
        x, states = widened(x), [widened(state).copy() for state in states]
        y = np.zeros((len(x), *states[0].shape), x.dtype)
        for direction in range(x.shape[2]):
            for time in range(len(x))[:: -1 if direction or self.direction == "reverse" else 1]:
                live = time < lengths
                news = step(direction, x[time, live, direction], *(state[live, direction] for state in states))
                for state, new in zip(states, news, strict=True):
                    state[live, direction] = new
                y[time, live, direction] = news[0]
        return y, *states

    def looped(
        self,
        outputs: Sequence[Buffer],
        x: Buffer,
        initial: Sequence[Buffer],
        lengths: Buffer | None,
        step: Callable[[Step], None],
    ) -> None:
        """The kernel. A task takes some rows of the batch through every step of one direction."""
        (y, *finals), dtype = outputs, working_type(x.dtype)
        time, batch, directions, units = y.shape
        height = 2 * tile_rows()
        for direction, block in lang.grid(directions, dims.ceil_divide(batch, height)):
            first = block * height
            count = lang.index(batch) if isinstance(batch, int) and batch <= height else (-first + batch).min(height)
            sums = lang.scratch((height, x.shape[-1]), dtype, private=True)
            states = [lang.scratch((height, units), dtype, private=True) for _ in initial]
            for row in lang.loop(count):
                if lengths:
                    lang.check(lang.index(lengths[first + row]).within(time + 1), _BAD_LENGTH)
                for span in lang.spans(units):
                    for state, source in zip(states, initial, strict=True):
                        state[row, span] = source[first + row, direction, span]
            for turn in lang.loop(time):
                backward = direction + int(self.direction == "reverse")
                now = turn + backward * (-2 * turn + time - 1)
                x_now, y_now = (buffer.at(now).permuted((1, 0, 2)).at(direction) for buffer in (x, y))
                step(Step(x_now, y_now, sums, states, lengths, now, direction, (block, height), count))
            for row in lang.loop(count):
                for span in lang.spans(units):
                    for state, final in zip(states, finals, strict=True):
                        final[first + row, direction, span] = state[row, span]


class Rnn(Recurrent):
    """A plain recurrent layer over a projected input: h = activation(x + h @ weight)."""

    activation: Activation = "tanh"

    gates = 1
    examples = [
        Example(("t", "b", 1, 5), (1, 5, 5), ("b", 1, 5), clip=0.5),
        Example((3, 3, 2, 9), (2, 9, 9), (3, 2, 9), _LENGTHS, direction="bidirectional", activation="softsign"),
    ]
    quantizes = "float"
    weight_axes = {1: -1}

    def infer(
        self, x: TensorType, weight: TensorType, hidden: TensorType, lengths: TensorType | None = None
    ) -> tuple[TensorType, ...]:
        return self.checked(x, weight, [hidden], lengths)

    def reference(self, x: Array, weight: Array, hidden: Array, lengths: Array | None = None) -> tuple[Array, ...]:
        def step(direction: int, x: Array, h: Array) -> list[Array]:
            return [activated(self.activation, x + h @ widened(weight[direction]), self.clip)]

        return self.unrolled(x, [hidden], lengths, step)

    def kernel(
        self, y: Sequence[Buffer], x: Buffer, weight: Buffer, hidden: Buffer, lengths: Buffer | None = None
    ) -> None:
        weights = Weights(weight, 0, weight.shape[2])

        def step(now: Step) -> None:
            now.multiply(weights, now.states[0])
            now.update(lambda row, span: [activated(self.activation, now.total(0, row, span), self.clip)])

        self.looped(y, x, [hidden], lengths, step)


class Lstm(Recurrent):
    """A long short-term memory over a projected input. The gates come in the order input, output, forget, candidate.

    `peepholes`, (directions, 3 * units), let the first three see the cell. If `coupled`, forget is 1 - input.
    """

    activations: tuple[Activation, Activation, Activation] = ("sigmoid", "tanh", "tanh")  # gates, candidate, cell
    coupled: bool = False
    cell_clip: float | None = None  # bounds the cell

    gates = 4
    examples = [
        Example(("t", "b", 1, 20), (1, 5, 20), ("b", 1, 5), ("b", 1, 5), direction="reverse", coupled=True, clip=0.5),
        Example((4, 1, 1, 12), (1, 3, 12), (1, 1, 3), (1, 1, 3), cell_clip=0.25),
        Example((3, 3, 2, 36), (2, 9, 36), (3, 2, 9), (3, 2, 9), _LENGTHS, (2, 27), direction="bidirectional"),
    ]
    quantizes = "float"
    weight_axes = {1: -1}

    def infer(
        self,
        x: TensorType,
        weight: TensorType,
        hidden: TensorType,
        cell: TensorType,
        lengths: TensorType | None = None,
        peepholes: TensorType | None = None,
    ) -> tuple[TensorType, ...]:
        results = self.checked(x, weight, [hidden, cell], lengths)
        if self.cell_clip is not None and not self.cell_clip >= 0:
            raise Error(f"cell_clip must be from 0 up, not {self.cell_clip}")
        if peepholes is not None:
            common_dtype(x, peepholes)
            _require_shape(peepholes, (weight.shape[0], 3 * weight.shape[1]), "peepholes")
        return results

    def reference(
        self,
        x: Array,
        weight: Array,
        hidden: Array,
        cell: Array,
        lengths: Array | None = None,
        peepholes: Array | None = None,
    ) -> tuple[Array, ...]:
        def step(direction: int, x: Array, h: Array, c: Array) -> list[Array]:
            holes = [] if peepholes is None else np.split(widened(peepholes[direction]), 3)
            return self.next_states(np.split(x + h @ widened(weight[direction]), 4, -1), holes, c)

        return self.unrolled(x, [hidden, cell], lengths, step)

    def kernel(
        self,
        y: Sequence[Buffer],
        x: Buffer,
        weight: Buffer,
        hidden: Buffer,
        cell: Buffer,
        lengths: Buffer | None = None,
        peepholes: Buffer | None = None,
    ) -> None:
        weights, units = Weights(weight, 0, weight.shape[2]), weight.shape[1]

        def step(now: Step) -> None:
            def states(row: Index, span: Span) -> list[Traced]:
                holes = [peepholes[now.direction, span + gate * units] for gate in range(3)] if peepholes else []
                return self.next_states(
                    [now.total(gate, row, span) for gate in range(4)], holes, now.states[1][row, span]
                )

            now.multiply(weights, now.states[0])
            now.update(states)

        self.looped(y, x, [hidden, cell], lengths, step)

    def next_states(self, sums: Sequence[Any], peepholes: Sequence[Any], cell: Any) -> list[Any]:
        def gate(number: int, seen: Any) -> Any:
            total = sums[number] + peepholes[number] * seen if peepholes else sums[number]
            return activated(self.activations[0], total, self.clip)

        admitted = gate(0, cell)
        kept = 1 - admitted if self.coupled else gate(2, cell)
        cell = kept * cell + admitted * activated(self.activations[1], sums[3], self.clip)
        cell = cell if self.cell_clip is None else activated("affine", cell, self.cell_clip)
        return [gate(1, cell) * activated(self.activations[2], cell), cell]


class Gru(Recurrent):
    """A gated recurrent unit over a projected input. The gates come in the order update, reset, candidate.

    The reset gate scales the state before the candidate's product, or with `reset_after` the product itself.
    `bias`, (directions, units), is added to that product.
    """

    activations: tuple[Activation, Activation] = ("sigmoid", "tanh")  # gates, candidate
    reset_after: bool = False

    gates = 3
    examples = [
        Example(("t", "b", 1, 15), (1, 5, 15), (1, 5), ("b", 1, 5), clip=0.5),
        Example((3, 3, 2, 27), (2, 9, 27), (2, 9), (3, 2, 9), _LENGTHS, direction="bidirectional", reset_after=True),
    ]
    quantizes = "float"
    weight_axes = {1: -1}

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType, hidden: TensorType, lengths: TensorType | None = None
    ) -> tuple[TensorType, ...]:
        results = self.checked(x, weight, [hidden], lengths)
        common_dtype(x, bias)
        _require_shape(bias, weight.shape[:2], "the bias")
        return results

    def reference(
        self, x: Array, weight: Array, bias: Array, hidden: Array, lengths: Array | None = None
    ) -> tuple[Array, ...]:
        def step(direction: int, x: Array, h: Array) -> list[Array]:
            xs, weights, term = np.split(x, 3, -1), np.split(widened(weight[direction]), 3, -1), bias[direction]
            update, reset = (activated(self.activations[0], xs[n] + h @ weights[n], self.clip) for n in range(2))
            past = reset * (h @ weights[2] + term) if self.reset_after else (reset * h) @ weights[2] + term
            return [(1 - update) * activated(self.activations[1], xs[2] + past, self.clip) + update * h]

        return self.unrolled(x, [hidden], lengths, step)

    def kernel(
        self,
        y: Sequence[Buffer],
        x: Buffer,
        weight: Buffer,
        bias: Buffer,
        hidden: Buffer,
        lengths: Buffer | None = None,
    ) -> None:
        units = weight.shape[1]
        early = Weights(weight, 0, (3 if self.reset_after else 2) * units)
        late = None if self.reset_after else Weights(weight, 2 * units, units)

        def step(now: Step) -> None:
            def gate(number: int, row: Index, span: Span) -> Any:
                return activated(self.activations[0], now.total(number, row, span), self.clip)

            def states(row: Index, span: Span) -> list[Traced]:
                past = now.sums[row, span + 2 * units] + bias[now.direction, span]
                total = now.input(2, row, span) + (past if late else gate(1, row, span) * past)
                update, candidate = gate(0, row, span), activated(self.activations[1], total, self.clip)
                return [(1 - update) * candidate + update * state[row, span]]

            (state,) = now.states
            now.multiply(early, state)
            if late:
                scaled = now.sums.sliced(1, units, units)  # it takes the place of the reset gate's sums
                for row in lang.loop(now.count):
                    for span in lang.spans(units):
                        scaled[row, span] = gate(1, row, span) * state[row, span]
                now.multiply(late, scaled)
            now.update(states)

        self.looped(y, x, [hidden], lengths, step)


def _require_shape(given: TensorType, shape: Sequence[Dim], what: str) -> None:
    complaint = f"{what} must have the shape {dims.show(shape)}, but is {given}"
    if given.rank != len(shape):
        raise Error(complaint)
    for size, wanted in zip(given.shape, shape, strict=True):
        conditions.require_equal(size, wanted, complaint)
