"""Activations that are composed of ours, or whose form changed between opsets."""

import math

import numpy as np

from opsmith.formats.meanings.building import reshaped, scalar
from opsmith.ir import dims
from opsmith.ir.graph import Node, Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import common_dtype, is_float, working_type
from opsmith.ops.activations import Clip, Elu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Abs, Cast, Maximum, Minimum
from opsmith.ops.functions import Exp, Log
from opsmith.ops.logic import Greater, Where
from opsmith.ops.reduce import Sum
from opsmith.ops.softmax import LogSoftmax, Softmax


@translates("onnx", "Clip")
def clip(node: SourceNode) -> Results:
    x = node.input(0)
    if node.version < 11:
        largest = float(np.finfo(np.float32).max)
        return Clip(low=node.attribute("min", -largest), high=node.attribute("max", largest))(x)
    given = {"low": node.optional(1), "high": node.optional(2)}
    bounds = {name: value for name, value in given.items() if value is not None}
    bounds = {name: scalar(value, "a bound") for name, value in bounds.items()}
    common_dtype(x.type, *(value.type for value in bounds.values()))
    numbers = {name: float(value.data) for name, value in bounds.items() if value.data is not None}
    if is_float(x.dtype) and len(numbers) == len(bounds):
        return Clip(low=numbers.get("low", -math.inf), high=numbers.get("high", math.inf))(x)
    for name, value in bounds.items():
        x = (Maximum if name == "low" else Minimum)()(x, value)
    return x


@translates("onnx", "Selu")
def selu(node: SourceNode) -> Results:
    alpha, gamma = node.attribute("alpha", 1.6732632423543772), node.attribute("gamma", 1.0507009873554805)
    return Elu(alpha=alpha)(node.input(0)) * gamma


@translates("onnx", "Celu")
def celu(node: SourceNode) -> Results:
    alpha = node.attribute("alpha", 1.0)
    return Elu()(node.input(0) / alpha) * alpha


@translates("onnx", "Softsign")
def softsign(node: SourceNode) -> Results:
    x = node.input(0)
    return x / (Abs()(x) + 1)


@translates("onnx", "Mish")
def mish(node: SourceNode) -> Results:
    x = node.input(0)
    return x * Tanh()(Softplus()(x))


@translates("onnx", "Swish")
def swish(node: SourceNode) -> Results:
    x, alpha = node.input(0), node.attribute("alpha", 1.0)
    return x * Sigmoid()(x if alpha == 1 else x * alpha)


@translates("onnx", "ThresholdedRelu")
def thresholded_relu(node: SourceNode) -> Results:
    x = node.input(0)
    return Where()(Greater()(x, node.attribute("alpha", 1.0)), x, 0)


@translates("onnx", "Softmax", "LogSoftmax")
def softmax(node: SourceNode) -> Results:
    x, op = node.input(0), Softmax if node.kind == "Softmax" else LogSoftmax
    if node.version >= 13:
        return op(axis=node.attribute("axis", -1))(x)
    # Before opset 13 it spans every axis from `axis` on.
    first = x.type.axis(node.attribute("axis", 1))
    spanned = [axis for axis in range(first, x.rank) if x.shape[axis] != 1] or [first]
    if len(spanned) == 1:
        return op(axis=spanned[0])(x)
    rows: Value = op(axis=-1)(reshaped(x, (*x.shape[:first], dims.product(x.shape[first:]))))
    return reshaped(rows, x.shape)


@translates("onnx", "Sub")
def sub(node: SourceNode) -> Results:
    """x - log(sum(exp(x))) is how LogSoftmax is written out, and that spelling loses results close to zero."""
    x, amount = node.input(0), node.input(1)
    steps: list[Operator] = []
    source = amount
    for kind in Log, Sum, Exp:
        while source.node and isinstance(source.node.op, Cast) and _only_changes_precision(source.node, x):
            source = source.node.inputs[0]
        if source.node and type(source.node.op) is kind:
            steps.append(source.node.op)
            source = source.node.inputs[0]
    match steps:
        case [_, Sum(axes=(axis,), keepdims=True), _] if source is x and amount.dtype == x.dtype:
            return LogSoftmax(axis=axis)(x)
    return x - amount


def _only_changes_precision(cast: Node, x: Value) -> bool:
    """As around a sum of halves."""
    return {cast.inputs[0].dtype, cast.outputs[0].dtype} <= {x.dtype, working_type(x.dtype)}
