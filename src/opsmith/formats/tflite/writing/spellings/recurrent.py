"""Recurrent layers, as loops. TFLite's own keep their state from run to run, and do not give it back."""

from collections.abc import Callable, Sequence
from functools import partial

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.lstm import scanned
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import INT64
from opsmith.ops.cells import activated
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Where
from opsmith.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from opsmith.ops.sizes import Arange

Step = Callable[..., Sequence[Value]]  # the next states, from the direction, the input and the states


@spells(Rnn)
def rnn(op: Rnn, call: Call, x: Value, weight: Value, hidden: Value, lengths: Value | None = None) -> Results:
    def step(direction: int, x: Value, h: Value) -> Sequence[Value]:
        return [activated(op.activation, x + h @ weight[direction], op.clip)]

    return _layer(op, call, step, x, [hidden], lengths)


@spells(Lstm)
def lstm(op: Lstm, call: Call, x: Value, weight: Value, hidden: Value, cell: Value, *optional: Value) -> Results:
    """Lengths and peepholes may follow."""

    def step(direction: int, x: Value, h: Value, c: Value) -> Sequence[Value]:
        holes = _split(optional[1][direction], 3) if len(optional) > 1 else []
        return op.next_states(_split(x + h @ weight[direction], 4), holes, c)

    return _layer(op, call, step, x, [hidden, cell], *optional[:1])


@spells(Gru)
def gru(op: Gru, call: Call, x: Value, weight: Value, bias: Value, hidden: Value, *lengths: Value) -> Results:
    def step(direction: int, x: Value, h: Value) -> Sequence[Value]:
        xs, weights, term = _split(x, 3), _split(weight[direction], 3), bias[direction]
        update, reset = (activated(op.activations[0], xs[n] + h @ weights[n], op.clip) for n in range(2))
        past = reset * (h @ weights[2] + term) if op.reset_after else reset * h @ weights[2] + term
        return [(1 - update) * activated(op.activations[1], xs[2] + past, op.clip) + update * h]

    return _layer(op, call, step, x, [hidden], *lengths)


def _layer(
    op: Recurrent, call: Call, step: Step, x: Value, states: Sequence[Value], lengths: Value | None = None
) -> Results:
    live = None if lengths is None else Arange(length=x.shape[0])()[:, None, None] < cast(lengths, INT64)[:, None]
    directions = []
    for direction in range(1 + (op.direction == "bidirectional")):
        order, own = slice(None, None, -1 if direction or op.direction == "reverse" else None), x[:, :, direction]
        if live is not None:  # it rides along as one more feature
            own = Concat(axis=2)(own, cast(live, x.dtype))
        one = partial(step if live is None else partial(_while_live, step), direction)
        y, *lasts = scanned(one, own[order], *(state[:, direction] for state in states))
        y = y[order] if live is None else Where()(live, y[order], 0)
        directions.append([it[..., None, :] for it in (y, *lasts)])
    joined = (Concat(axis=-2)(*parts) for parts in zip(*directions, strict=True))
    return [reshaped(y, type.shape) for y, type in zip(joined, call.types, strict=True)]


def _while_live(step: Step, direction: int, x: Value, *states: Value) -> Sequence[Value]:
    news = step(direction, x[:, :-1], *states)
    return [Where()(x[:, -1:] > 0, new, old) for new, old in zip(news, states, strict=True)]


def _split(x: Value, count: int) -> list[Value]:
    size = x.shape[-1] // count
    return [x[..., n * size : (n + 1) * size] for n in range(count)]
