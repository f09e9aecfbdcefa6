"""Recurrent operators, written out step by step.

Arm NN's own LSTM layers hold the input's weights, which a graph has already multiplied by, and it has no other kind.
"""

from collections.abc import Sequence

from opsmith.formats.meanings.rearranging import stacked
from opsmith.formats.meanings.slicing import split_into
from opsmith.ir.graph import Node, Value
from opsmith.ops import cells
from opsmith.ops.recurrent import Gru, Lstm, Rnn

_MOST_STEPS = 1024


def unrolled(node: Node) -> Sequence[Value] | None:
    op = node.op
    if not isinstance(op, Rnn | Lstm | Gru) or node.symbols:
        return None
    given = dict(zip((it.name for it in op.input_parameters()), node.inputs, strict=False))
    x, lengths = given["x"], given.get("lengths")
    steps, _, directions, _ = x.type.sized({})
    if not 0 < steps <= _MOST_STEPS:
        return None
    if lengths is not None and (lengths.data is None or (lengths.data != steps).any()):
        return None
    results = []
    for direction in range(directions):
        constants = {name: it[direction] for name, it in given.items() if name in ("weight", "bias", "peepholes")}
        states, hiddens = [given[name][:, direction] for name in ("hidden", "cell") if name in given], {}
        for time in range(steps)[:: -1 if direction or op.direction == "reverse" else 1]:
            states = _stepped(op, x[time, :, direction], states, constants)
            hiddens[time] = states[0]
        results.append([stacked([hiddens[time] for time in range(steps)], 0), *states])
    return [stacked(parts, -2) for parts in zip(*results, strict=True)]


def _stepped(op: Rnn | Lstm | Gru, x: Value, states: Sequence[Value], constants: dict[str, Value]) -> list[Value]:
    hidden, weight, units = states[0], constants["weight"], states[0].shape[1]
    functions = (op.activation,) if isinstance(op, Rnn) else op.activations

    def activated(which: int, y: Value) -> Value:
        return cells.activated(functions[which], y, op.clip)

    def parts(y: Value) -> list[Value]:
        return split_into(y, y.rank - 1, [units] * (y.type.sized({})[-1] // hidden.type.sized({})[1]))

    if isinstance(op, Rnn):
        return [activated(0, x + hidden @ weight)]
    if isinstance(op, Gru):
        update, reset = parts(activated(0, x[:, : 2 * units] + hidden @ weight[:, : 2 * units]))
        last, bias = weight[:, 2 * units :], constants["bias"]
        past = reset * (hidden @ last + bias) if op.reset_after else (reset * hidden) @ last + bias
        candidate = activated(1, x[:, 2 * units :] + past)
        return [candidate + update * (hidden - candidate)]
    sums, holes = parts(x + hidden @ weight), parts(constants["peepholes"]) if "peepholes" in constants else []

    def gate(number: int, seen: Value) -> Value:
        return activated(0, sums[number] + holes[number] * seen if holes else sums[number])

    admitted = gate(0, states[1])
    kept = 1 - admitted if op.coupled else gate(2, states[1])
    cell = cells.activated("affine", kept * states[1] + admitted * activated(1, sums[3]), op.cell_clip)
    return [gate(1, cell) * cells.activated(op.activations[2], cell), cell]
