"""Layers that treat each element alone."""

import math

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import power
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32
from opsmith.ops.activations import Clip, Elu, LeakyRelu, PRelu, Relu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Abs
from opsmith.ops.functions import Exp, Log

_PLAIN: dict[str, Operator] = {
    "AbsVal": Abs(),
    "BNLL": Softplus(),
    "ReLU6": Clip(low=0, high=6),
    "Sigmoid": Sigmoid(),
    "TanH": Tanh(),
}


@means(*_PLAIN)
def plain(node: Source) -> Value:
    return _PLAIN[node.kind](node.input(0))


@means("ReLU")
def relu(node: Source) -> Value:
    slope = node.number("negative_slope", 0)
    return (LeakyRelu(alpha=slope) if slope else Relu())(node.input(0))


@means("PReLU")
def prelu(node: Source) -> Value:
    x = node.with_axes(0, 2)
    slope = node.weight(0, 1 if node.attribute("channel_shared", False) else x.shape[1])
    return PRelu()(x, slope.reshape(-1, *[1] * (x.rank - 2)))


@means("ELU")
def elu(node: Source) -> Value:
    return Elu(alpha=node.number("alpha", 1))(node.input(0))


@means("Clip")
def clip(node: Source) -> Value:
    return Clip(low=node.attribute("min"), high=node.attribute("max"))(node.input(0))


@means("Swish")
def swish(node: Source) -> Value:
    return node.input(0) * Sigmoid()(scaled(node.input(0), node.number("beta", 1)))


@means("Threshold")
def threshold(node: Source) -> Value:
    return (node.input(0) > node.number("threshold", 0)).astype(FLOAT32)


@means("Dropout")
def dropout(node: Source) -> Value:
    """Faster R-CNN's fork can leave the scaling to inference."""
    ratio = node.number("dropout_ratio", 0.5)
    return scaled(node.input(0), 1 if node.attribute("scale_train", True) else 1 - ratio)


@means("Power")
def power_of(node: Source) -> Value:
    return power(_affine(node), node.number("power", 1))


@means("Exp")
def exp(node: Source) -> Value:
    return Exp()(scaled(_affine(node), _log_of_base(node)))


@means("Log")
def log(node: Source) -> Value:
    return scaled(Log()(_affine(node)), 1 / _log_of_base(node))


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _affine(node: Source) -> Value:
    y, shift = scaled(node.input(0), node.number("scale", 1)), node.number("shift", 0)
    return y + shift if shift else y


def _log_of_base(node: Source) -> float:
    base = node.number("base", -1)
    if base <= 0 and base != -1:
        raise Error(f"base must be above 0, or -1 for e, not {base}")
    return 1 if base == -1 else math.log(base)
