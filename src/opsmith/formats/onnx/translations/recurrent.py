"""LSTM, GRU and RNN: one product for the inputs of all steps, and then the recurrence."""

import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required, reshaped, transposed, widened
from opsmith.formats.onnx.operands import choice, with_rank
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import common_dtype
from opsmith.ops.cells import PARAMETERS, ActivationName
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Where
from opsmith.ops.recurrent import Gru, Lstm, Rnn
from opsmith.ops.sizes import scalar_size
from opsmith.ops.views import Expand

_NAMES = {name.replace("_", ""): name for name in typing.get_args(ActivationName)}


@translates("onnx", "RNN")
def rnn(node: SourceNode) -> list[Value]:
    layer = _Layer(node, 1, ["Tanh"])

    def run(part: slice, activations: Sequence[Any], **attributes: Any) -> Sequence[Value]:
        inputs = layer.projected(part, layer.bias[part, 0] + layer.bias[part, 1]), layer.weight[part]
        return tuple(Rnn(activation=activations[0], **attributes)(*inputs, layer.state(5, part), *layer.lengths))

    return layer.outputs(run)


@translates("onnx", "GRU")
def gru(node: SourceNode) -> list[Value]:
    layer, reset_after = _Layer(node, 3, ["Sigmoid", "Tanh"]), node.attribute("linear_before_reset", 0)

    def run(part: slice, **attributes: Any) -> Sequence[Value]:
        outer, inner, split = layer.bias[part, 0], layer.bias[part, 1], 2 * layer.units
        x = layer.projected(part, Concat(axis=1)(outer[:, :split] + inner[:, :split], outer[:, split:]))
        op = Gru(reset_after=reset_after, **attributes)
        return tuple(op(x, layer.weight[part], inner[:, split:], layer.state(5, part), *layer.lengths))

    return layer.outputs(run)


@translates("onnx", "LSTM")
def lstm(node: SourceNode) -> list[Value]:
    layer, coupled = _Layer(node, 4, ["Sigmoid", "Tanh", "Tanh"]), node.attribute("input_forget", 0)
    time, batch, _ = layer.x.shape

    def run(part: slice, **attributes: Any) -> Sequence[Value]:
        x, rest = layer.projected(part, layer.bias[part, 0] + layer.bias[part, 1]), layer.lengths
        if node.optional(7) is not None:
            peepholes = layer.operand(7, "P", (layer.directions, 3 * layer.units))
            rest = [*(rest or [Expand(shape=(batch,))(scalar_size(time))]), peepholes[part]]
        op = Lstm(coupled=coupled, **attributes)
        return tuple(op(x, layer.weight[part], layer.state(5, part), layer.state(6, part), *rest))

    return layer.outputs(run)


class _Layer:
    """The inputs and attributes that the three share, in our layouts. A `part` is a slice of the directions."""

    def __init__(self, node: SourceNode, gates: int, defaults: list[str]) -> None:
        self.node, self.batch_first = node, node.attribute("layout", 0)
        self.direction = choice(node, "direction", ("forward", "reverse", "bidirectional"))
        self.directions = 1 + (self.direction == "bidirectional")
        self.activations = _activations(node, defaults, self.directions)
        self.x = transposed(widened(with_rank(node, 0, 3, 3)), (1, 0, 2) if self.batch_first else range(3))
        self.units = node.attribute("hidden_size", with_rank(node, 2, 3, 3).shape[2])
        self.columns = gates * self.units
        self.weight = transposed(self.operand(2, "R", (self.directions, self.columns, self.units)), (0, 2, 1))
        self.input_weight = self.operand(1, "W", (self.directions, self.columns, with_rank(node, 1, 3, 3).shape[2]))
        self.bias = reshaped(self.operand(3, "B", (self.directions, 2 * self.columns)), (self.directions, 2, -1))
        self.lengths = [value for value in [node.optional(4)] if value is not None]

    def operand(self, position: int, name: str, shape: dims.Shape) -> Value:
        """An input of this shape, or zeros."""
        if (value := self.node.optional(position)) is None:
            return typing.cast(Value, Expand(shape=shape)(constant(np.zeros((), self.x.dtype))))
        common_dtype(self.node.input(0).type, value.type)
        complaint = f"{name} must have the shape {dims.show(shape)}, but is {value.type}"
        if value.rank != len(shape):
            raise Error(complaint)
        for size, wanted in zip(value.shape, shape, strict=True):
            value = required(value, shapes.equal(size, wanted), complaint)
        return reshaped(widened(value), shape)

    def state(self, position: int, part: slice) -> Value:
        order, shape = (0, 1, 2) if self.batch_first else (1, 0, 2), (self.x.shape[1], self.directions, self.units)
        return transposed(self.operand(position, "an initial state", tuple(shape[n] for n in order)), order)[:, part]

    def projected(self, part: slice, bias: Value) -> Value:
        directions, columns, depth = self.input_weight[part].shape
        matrix = reshaped(self.input_weight[part], (directions * columns, depth)).T
        return reshaped(self.x @ matrix + reshaped(bias, matrix.shape[1:]), (*self.x.shape[:2], directions, columns))

    def outputs(self, run: Callable[..., Sequence[Value]]) -> list[Value]:
        clip = self.node.attribute("clip", None)
        if len(set(self.activations)) == 1:
            y, *states = run(slice(None), direction=self.direction, activations=self.activations[0], clip=clip)
        else:
            halves = [
                run(slice(n, n + 1), direction=direction, activations=self.activations[n], clip=clip)
                for n, direction in enumerate(("forward", "reverse"))
            ]
            y, *states = (Concat(axis=-2)(*pair) for pair in zip(*halves, strict=True))
        for lengths in self.lengths:  # the specification is silent on empty sequences; other runtimes give zeros
            states = [Where()(lengths[:, None, None] > 0, state, 0) for state in states]
        if self.batch_first:
            results = [transposed(y, (1, 0, 2, 3)), *states]
        else:
            results = [transposed(y, (0, 2, 1, 3)), *(transposed(state, (1, 0, 2)) for state in states)]
        return [cast(result, self.node.input(0).dtype) for result in results]


def _activations(node: SourceNode, defaults: list[str], directions: int) -> list[tuple[Any, ...]]:
    """Those of each direction. The alphas and the betas go, in order, to the activations that take one."""
    each, names = len(defaults), list(node.attribute("activations", ())) or defaults * directions
    if node.kind == "RNN" and len(names) == 2:  # its default is for two directions, and exporters copy that
        names = names[:directions]
    if len(names) != each * directions:
        raise Error(f"activations must have {each * directions} names, but is {names}")
    given, found = [iter(node.attribute(name, ())) for name in ("activation_alpha", "activation_beta")], []
    for name in names:
        if (ours := _NAMES.get(name.lower())) is None:
            raise UnsupportedError(f"the activation {name!r}")
        numbers = [next(source, default) for source, default in zip(given, PARAMETERS.get(ours, ()), strict=False)]
        found.append((ours, *numbers, 0.0)[:3] if numbers else ours)
    return [tuple(found[start : start + each]) for start in range(0, len(found), each)]
