"""What spellings are written with: the layers that one node becomes.

Nearly every layer computes on real values whatever its tensors' types are. So an operator has one spelling, which is
told the type of its result, and serves its quantized node too.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from opsmith.formats.armnn import schema
from opsmith.formats.spelling import TargetNode
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Node, Value, as_results, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32, TensorType, is_float
from opsmith.ops.quantized import Quantized
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.quantized.movement import kept
from opsmith.ops.views import Transpose

SAME = "Same"  # not a layer: its output is its input
LARGEST = float(np.finfo(FLOAT32).max)

_MOVES = "Concat", "Reshape", "Slice", "StridedSlice", "Transpose"  # which release 20.08 lacks for other types
_INTEGERS = "integers", INT32

Rule = Callable[..., Any]  # (layers, op, the first result's type, *inputs)
R = TypeVar("R", bound=Rule)

_rules: dict[type[Operator], tuple[Rule, str]] = {}


def spells(*operators: type[Operator], takes: str = "floats") -> Callable[[R], R]:
    """Beside floats, a rule may take "quantized" tensors, "integers" (int32) too, or "anything"."""

    def register(rule: R) -> R:
        _rules.update(dict.fromkeys(operators, (rule, takes)))
        return rule

    return register


def spelling(node: Node, *, is_old: bool) -> list[TargetNode]:
    op = node.op.op if isinstance(node.op, Quantized) else node.op
    if type(op) not in _rules:
        raise UnsupportedError("")
    (rule, takes), inputs, layers = _rules[type(op)], list(node.inputs), Layers(node, is_old=is_old)
    if node.symbols:
        raise UnsupportedError("a size that depends on the data")
    if isinstance(node.op, Quantized):
        if takes == "floats":
            raise UnsupportedError("")
        inputs = list(map(layers.relabelled, inputs, node.op.inputs))
    elif inputs and not (is_float(dtype := inputs[0].dtype) or takes == "anything" or (takes, dtype) == _INTEGERS):
        raise UnsupportedError(dtype.name)
    y = rule(layers, op, node.outputs[0].type, *inputs)
    if isinstance(node.op, Quantized) and node.op.output:
        y = layers.clamped(y, *node.op.bounds)
    pairs = zip(as_results(y), node.outputs, strict=True)
    return [*layers.made, *(TargetNode(SAME, [made], [own], origins=node.origins) for made, own in pairs)]


def sizes(x: Value | TensorType) -> tuple[int, ...]:
    return (x.type if isinstance(x, Value) else x).sized({})


def is_number(type: TensorType) -> bool:
    """Whether it is of a type that nearly all layers take: floats, or what may be quantized."""
    return is_float(type.dtype) or (type.dtype.kind != "b" and type.dtype.itemsize <= 2)


def check_type(type: TensorType) -> None:
    if type.dtype.name not in schema.DTYPES.values():
        raise UnsupportedError(type.dtype.name)
    if type.size == 0:
        raise UnsupportedError("an empty tensor")
    if math.prod(sizes(type)) * type.dtype.itemsize >= 2**32:
        raise UnsupportedError("a tensor of 4 GiB or more")


class Layers:
    """Those of one node. Each method adds none where it would change nothing, and works on a constant at once.

    A tensor of no axes, or of more than Arm NN has, is stored in another shape. Only a Reshape may touch the latter.
    """

    def __init__(self, node: Node, *, is_old: bool) -> None:
        self.is_old, self.made, self._origins = is_old, list[TargetNode](), node.origins

    def add(self, kind: str, inputs: Sequence[Value], result: TensorType, **fields: Any) -> Value:
        """`fields` are its settings, and as `Value`s the constants that it holds."""
        return self.add_several(kind, inputs, [result], **fields)[0]

    def add_several(
        self, kind: str, inputs: Sequence[Value], results: Sequence[TensorType], **fields: Any
    ) -> list[Value]:
        """One layer with several outputs."""
        result = results[0]
        for type in (*(x.type for x in inputs), *results):
            check_type(type)
            if type.rank > schema.MOST_AXES and kind != "Reshape":
                raise UnsupportedError(f"more than {schema.MOST_AXES} axes")
        if self.is_old and kind in _MOVES and not is_number(result) and (kind, result.dtype.kind) != ("Reshape", "i"):
            raise UnsupportedError(result.dtype.name)
        if any(isinstance(it, float) and LARGEST < abs(it) < math.inf for it in fields.values()):
            raise UnsupportedError("a number past float32")
        computed = [*results, *(x.type for x in inputs if x.data is None)]
        if any(it.quantization and (it.quantization.axis is not None or it.dtype.itemsize > 2) for it in computed):
            raise UnsupportedError("a computed tensor with many scales, or of more than 16 bits")
        self.made.append(TargetNode(kind, inputs, outputs := list(map(Value, results)), fields, self._origins))
        return outputs

    def require_new(self, variant: str = "") -> None:
        if self.is_old:
            raise UnsupportedError(variant)

    def reshaped(self, x: Value, shape: Sequence[Any]) -> Value:
        if tuple(shape) == x.shape:
            return x
        x = self.whole(x)
        if x.data is not None:
            return relabelled(constant(x.data.reshape(shape), x.name), x.type.quantization)
        return self.add("Reshape", [x], x.type.with_shape(shape))

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        order, shape = tuple(order), sizes(x)
        if x.data is not None:
            return relabelled(constant(x.data.transpose(order), x.name), kept(Transpose(order=order), [x.type]))
        result = [shape[axis] for axis in order]
        if order == tuple(range(x.rank)):
            return x
        if x.rank <= schema.MOST_AXES:
            return self.add("Transpose", [x], x.type.with_shape(result), order=order)
        # Bring the axes to their places from the front, those that stay together at once.
        left = real_axes = [axis for axis in range(x.rank) if shape[axis] != 1]
        ranks, placed = [real_axes.index(axis) for axis in order if axis in real_axes], 1
        for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]):
            moved = [real_axes[rank] for _, rank in run]
            start = left.index(moved[0])
            before, own, after = (
                math.prod(shape[axis] for axis in axes) for axes in (left[:start], moved, left[start + len(moved) :])
            )
            if start:
                x = self.transposed(self.reshaped(x, (placed, before, own, after)), (0, 2, 1, 3))
            left, placed = [axis for axis in left if axis not in moved], placed * own
        return self.reshaped(x, result)

    def around(self, x: Value, axis: int) -> Value:
        """As three axes: all before this one, this one, and all after it."""
        shape = sizes(x)
        return self.reshaped(x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))

    def activated(self, x: Value, function: str, a: float = 0, b: float = 0, result: TensorType | None = None) -> Value:
        return self.add("Activation", [self.whole(x)], result or x.type, function=function, a=a, b=b)

    def clamped(self, y: Value, low: int, high: int) -> Value:
        """A quantized tensor, kept between two of its integers."""
        own, limits = y.type.quantization, np.iinfo(y.dtype)
        if own is None or (low, high) == (limits.min, limits.max):
            return y
        if (low, high) == (own.zero_point, limits.max):
            return self.activated(y, "ReLu")
        return self.activated(y, "BoundedReLu", own.scale * (high - own.zero_point), own.scale * (low - own.zero_point))

    def relabelled(self, x: Value, quantization: Quantization | None) -> Value:
        """The same integers under another quantization. Plain ones are written with a scale of 1."""
        if x.data is not None or x.type.quantization == quantization:
            return relabelled(x, quantization)
        old, new = (it or Quantization(1) for it in (x.type.quantization, quantization))
        if old.axis is not None or new.axis is not None:
            raise UnsupportedError("a computed tensor with many scales")
        factor, term = new.scale / old.scale, new.scale * (old.zero_point - new.zero_point)
        return self.activated(x, "Linear", factor, term, x.type.with_quantization(quantization))

    def converted(self, x: Value, like: TensorType) -> Value:
        """The same real values, in that element type and quantization."""
        type = like.with_shape(x.shape)
        if x.type == type:
            return x
        return self.add("Quantize" if type.quantization else "Dequantize", [self.whole(x)], type)

    def whole(self, x: Value) -> Value:
        """Only a weight and a bias can have many scales."""
        if x.type.quantization and x.type.quantization.axis is not None:
            raise UnsupportedError("many scales")
        return x

    def require_alike(self, *types: TensorType) -> None:
        """One element type, and one scale each."""
        if len({(type.dtype, type.quantization is None) for type in types}) > 1:
            raise UnsupportedError("tensors of different types")
        if any(type.quantization and type.quantization.axis is not None for type in types):
            raise UnsupportedError("many scales")
