"""Recurrent layers. ONNX's include the product of the input, which ours are given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.control import repeat
from opsmith.formats.meanings.building import cast, reshaped, transposed
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.onnx.writing.nodes import standard
from opsmith.formats.spelling import rewrites
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measuring
from opsmith.ir.types import INT32
from opsmith.ops.activations import Clip, Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Add
from opsmith.ops.cells import PARAMETERS, Activation
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where
from opsmith.ops.matmul import MatMul
from opsmith.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from opsmith.ops.sizes import scalar_size
from opsmith.ops.views import Reshape
from opsmith.passes.matching import inputs_of

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sigmoid": lambda x: Sigmoid()(x),
    "tanh": lambda x: Tanh()(x),
    "relu": lambda x: Relu()(x),
    "affine": lambda x, a, b: a * x + b,
    "leaky_relu": lambda x, a: LeakyRelu(alpha=a)(x),
    "thresholded_relu": lambda x, a: Where()(x <= a, 0, x),
    "scaled_tanh": lambda x, a, b: a * Tanh()(b * x),
    "hard_sigmoid": lambda x, a, b: HardSigmoid(alpha=a, beta=b)(x),
    "elu": lambda x, a: Elu(alpha=a)(x),
    "softsign": lambda x: x / (abs(x) + 1),
    "softplus": lambda x: Softplus()(x),
}


@rewrites("onnx", Rnn)
def rnn(op: Rnn, x: Value, weight: Value, hidden: Value, lengths: Value | None = None) -> list[Value]:
    return _layer("RNN", op, [op.activation], x, weight, [hidden], lengths)


@rewrites("onnx", Gru)
def gru(op: Gru, x: Value, weight: Value, bias: Value, hidden: Value, lengths: Value | None = None) -> list[Value]:
    return _layer("GRU", op, op.activations, x, weight, [hidden], lengths, bias, linear_before_reset=op.reset_after)


@rewrites("onnx", Lstm)
def lstm(op: Lstm, x: Value, weight: Value, hidden: Value, cell: Value, *rest: Value) -> list[Value]:
    lengths, peepholes = (*rest, None, None)[:2]
    if op.cell_clip is None:
        states = [hidden, cell]
        return _layer("LSTM", op, op.activations, x, weight, states, lengths, None, peepholes, input_forget=op.coupled)
    count = 1 + (op.direction == "bidirectional")
    runs = [_looped(op, number, x, weight, hidden, cell, lengths, peepholes) for number in range(count)]
    return [Concat(axis=-2)(*parts) if len(parts) > 1 else parts[0] for parts in zip(*runs, strict=True)]


def _layer(
    kind: str,
    op: Recurrent,
    activations: Sequence[Activation],
    x: Value,
    weight: Value,
    states: Sequence[Value],
    lengths: Value | None,
    inner_bias: Value | None = None,
    peepholes: Value | None = None,
    **settings: Any,
) -> list[Value]:
    (time, batch, directions, columns), units = x.shape, weight.shape[1]
    if not all(isinstance(size, int) for size in (units, directions, columns)):
        raise UnsupportedError("a free count of units")
    source, matrix, bias = _projection(x)
    inner = [filled((directions, columns - (0 if inner_bias is None else units)), 0, x.dtype)]
    inputs = [
        source,
        reshaped(matrix.T, (directions, columns, matrix.shape[0])),
        transposed(weight, (0, 2, 1)),
        Concat(axis=1)(reshaped(bias, (directions, columns)), *inner, *([] if inner_bias is None else [inner_bias])),
        None if lengths is None else cast(lengths, INT32),
        *(transposed(state, (1, 0, 2)) for state in states),
        *([] if peepholes is None else [peepholes]),
    ]
    named = [_named(activation) for activation in activations] * dims.evaluate(directions, {})
    y, *finals = standard(
        kind,
        inputs,
        [
            x.type.with_shape(shape)
            for shape in [(time, directions, batch, units), *[(directions, batch, units)] * len(states)]
        ],
        hidden_size=units,
        direction=op.direction,
        clip=op.clip,
        activations=[name.title().replace("_", "") for name, _ in named],
        activation_alpha=[numbers[0] for _, numbers in named if numbers] or None,
        activation_beta=[numbers[1] for _, numbers in named if len(numbers) > 1] or None,
        **settings,
    )
    finals = [transposed(final, (1, 0, 2)) for final in finals]
    if lengths is not None:  # runtimes give zeros for an empty sequence
        finals = [Where()(lengths[:, None, None] > 0, *pair) for pair in zip(finals, states, strict=True)]
    return [transposed(y, (0, 2, 1, 3)), *finals]


def _projection(x: Value) -> tuple[Value, Value, Value]:
    """`x` as `source @ matrix + bias`. If it was not made so, the matrix is the identity."""
    width = x.shape[2] * x.shape[3]
    flat = (*inputs_of(x, Reshape), x)[0]
    product, bias = inputs_of(flat, Add) or (flat, filled((width,), 0, x.dtype))
    operands = inputs_of(product, MatMul)
    if operands and product.shape == (*x.shape[:2], width) and operands[1].rank == 2 and bias.shape == (width,):
        return operands[0], operands[1], bias
    identity = constant(np.eye(dims.evaluate(width, {}), dtype=x.dtype))
    return reshaped(x, (*x.shape[:2], width)), identity, filled((width,), 0, x.dtype)


def _named(activation: Activation) -> tuple[str, tuple[float, ...]]:
    """With as many parameters as it takes."""
    if isinstance(activation, str):
        return activation, PARAMETERS.get(activation, ())
    return activation[0], activation[1:][: len(PARAMETERS.get(activation[0], ()))]


def _looped(
    op: Lstm,
    direction: int,
    x: Value,
    weight: Value,
    h: Value,
    c: Value,
    lengths: Value | None,
    peepholes: Value | None,
) -> list[Value]:
    """One direction as a Loop, since ONNX's LSTM cannot clip its cell."""
    (time, *_), units, is_backward = x.shape, weight.shape[1], direction or op.direction == "reverse"
    x, weight, holes = x[:, :, direction], weight[direction], None if peepholes is None else peepholes[direction]

    def activated(place: int, z: Value, bound: float | None) -> Value:
        name, numbers = _named(op.activations[place])
        return _FUNCTIONS[name](z if bound is None else Clip(low=-bound, high=bound)(z), *numbers)

    def step(count: Dim, states: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        now = scalar_size(time - 1 - count if is_backward else count)
        sums, cell = Gather()(x, now) + states[0] @ weight, states[1]

        def gate(place: int, seen: Value) -> Value:
            part = slice(place * units, (place + 1) * units)
            return activated(0, sums[:, part] if holes is None else sums[:, part] + holes[part] * seen, op.clip)

        admitted = gate(0, cell)
        kept = 1 - admitted if op.coupled else gate(2, cell)
        cell = kept * cell + admitted * activated(1, sums[:, 3 * units :], op.clip)
        cell = Clip(low=-(op.cell_clip or 0), high=op.cell_clip or 0)(cell)
        hidden = gate(1, cell) * activated(2, cell, None)
        if lengths is None:
            return 1, [hidden, cell, hidden]
        is_live = cast(lengths, now.dtype)[:, None] > now
        return 1, [Where()(is_live, new, old) for new, old in zip((hidden, cell, hidden), (*states, 0), strict=True)]

    with measuring(x.node.symbols if x.node else ()):
        h, c, y = repeat(time, 1, [h[:, direction], c[:, direction]], step)
    return [(y[::-1] if is_backward else y)[:, :, None], h[:, None], c[:, None]]
