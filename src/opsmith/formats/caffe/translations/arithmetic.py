"""Layers that combine tensors, or reduce one."""

import functools
import math
from collections.abc import Sequence

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.caffe.translations.activations import scaled
from opsmith.formats.meanings.building import reshaped
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32
from opsmith.ops.arithmetic import Add, Maximum, Mul
from opsmith.ops.concat import Concat
from opsmith.ops.reduce import ArgMax, Max, Mean, Sum
from opsmith.ops.sorting import TopK
from opsmith.ops.views import Slice

_COMBINATIONS: dict[str, Operator] = {"PROD": Mul(), "SUM": Add(), "MAX": Maximum()}


@means("Eltwise", inputs=math.inf)
def eltwise(node: Source) -> Value:
    first, inputs = node.input(0), node.all_inputs()
    operation, coefficients = node.attribute("operation", "SUM"), node.attribute("coeff", ())
    if operation not in _COMBINATIONS:
        raise UnsupportedError(f"operation {operation}")
    for x in inputs:
        complaint = f"its inputs must have one shape, but are {first.type} and {x.type}"
        for sizes in zip((first.rank, *first.shape), (x.rank, *x.shape), strict=False):
            conditions.require_equal(*sizes, complaint)
    if coefficients and (len(coefficients) != len(inputs) or operation == "PROD"):
        raise Error(f"only a sum has coefficients, one for each input, but {operation} has {list(coefficients)}")
    if coefficients and operation == "SUM":
        inputs = list(map(scaled, inputs, coefficients))
    return functools.reduce(_COMBINATIONS[operation], inputs)


@means("Scale", inputs=2)
def scale(node: Source) -> Value:
    x, (factor, axis) = node.input(0), _operand(node)
    biases = node.bias(2 - len(node.inputs), *factor.shape, default=False)
    y = x * _placed(factor, x, axis)
    return y + _placed(constant(biases[0]), x, axis) if biases else y


@means("Bias", inputs=2)
def bias(node: Source) -> Value:
    x, (term, axis) = node.input(0), _operand(node)
    return x + _placed(term, x, axis)


@means("Axpy", inputs=3)
def axpy(node: Source) -> Value:
    return _placed(node.input(0), node.input(1), 0) * node.input(1) + node.input(2)


@means("Reduction")
def reduction(node: Source) -> Value:
    x, operation = node.input(0), node.attribute("operation", "SUM")
    if operation not in ("SUM", "ASUM", "SUMSQ", "MEAN"):
        raise UnsupportedError(f"operation {operation}")
    terms = abs(x) if operation == "ASUM" else x * x if operation == "SUMSQ" else x
    total = (Mean if operation == "MEAN" else Sum)(axes=tuple(range(node.axis(x, 0), x.rank)))
    return scaled(total(terms), node.number("coeff", 1))


@means("ArgMax")
def argmax(node: Source) -> Value:
    x, count, wants_values = node.input(0), node.count("top_k", 1), node.attribute("out_max_val", False)
    if "axis" in node.attributes:
        values, positions = _largest(x, node.axis(x, 0), count)
        return values if wants_values else positions
    values, positions = _largest(reshaped(node.with_axes(0, 1), (x.shape[0], 1, dims.product(x.shape[1:]))), 2, count)
    y = Concat(axis=1)(positions, values) if wants_values else positions
    return reshaped(y, (*y.shape, *[1] * (x.rank - 3)))


def _largest(x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """Values and positions. Of equal values, the last comes first."""
    if count == 1:
        return Max(axes=(axis,), keepdims=True)(x), ArgMax(axis=axis, select_last_index=True)(x).astype(FLOAT32)
    values, positions = TopK(k=count, axis=axis)(Slice(axis=axis, step=-1)(x))
    return values, (-positions + (x.shape[axis] - 1)).astype(FLOAT32)


def _operand(node: Source) -> tuple[Value, int]:
    """The second bottom or else the first weights, and the axis at which they start."""
    x, count, given = node.input(0), node.attribute("num_axes", 1), node.optional(1)
    if (count if given is None else given.rank) == 0:
        node.attribute("axis", 0)
        return constant(node.weight(0)) if given is None else given, 0
    axis = node.axis(x, 1)
    if given is None and not -1 <= count <= x.rank - axis:
        raise Error(f"{x.type} has no {count} axes from axis {axis} on")
    return constant(node.weight(0, *x.shape[axis:][: None if count < 0 else count])) if given is None else given, axis


def _placed(operand: Value, x: Value, axis: int) -> Value:
    """Shaped to broadcast against `x`, from `axis` on."""
    complaint = f"{operand.type} does not fit {x.type} from axis {axis} on"
    if axis + operand.rank > x.rank:
        raise Error(complaint)
    for size, own in zip(operand.shape, x.shape[axis:], strict=False):
        if size != 1:
            conditions.require_equal(size, own, complaint)
    ones: Sequence[Dim] = [1] * (x.rank - axis - operand.rank)
    return reshaped(operand, (*operand.shape, *ones))
