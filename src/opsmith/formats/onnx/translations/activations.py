"""Activations that are composed of ours, or whose form changed between opsets."""

import math

import numpy as np

from opsmith.formats.building import reshaped, scalar
from opsmith.ir import dims
from opsmith.ir.graph import Results, Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import common_dtype, is_float
from opsmith.ops.activations import Clip, Elu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Abs, Maximum, Minimum
from opsmith.ops.logic import Greater, Where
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
