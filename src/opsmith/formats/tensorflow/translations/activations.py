"""Activations and normalisation."""

import math

from opsmith.formats.meanings import formulas
from opsmith.formats.meanings.building import cast, reshaped, widened
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import is_float
from opsmith.ops.activations import Clip, Elu, LeakyRelu, Relu, Sigmoid, Softplus, Tanh
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.normalization import BatchNorm
from opsmith.ops.reduce import Mean
from opsmith.ops.softmax import LogSoftmax, Softmax

_PLAIN: dict[str, Operator] = {
    "Elu": Elu(),
    "LogSoftmax": LogSoftmax(),
    "Relu": Relu(),
    "Sigmoid": Sigmoid(),
    "Softmax": Softmax(),
    "Softplus": Softplus(),
    "Tanh": Tanh(),
}


@translates(*_PLAIN)
def plain(node: Source) -> Value:
    return _PLAIN[node.kind](node.input(0))


@translates("Relu6")
def relu6(node: Source) -> Value:
    x = node.input(0)
    return Clip(low=0, high=6)(x) if is_float(x.dtype) else Minimum()(Relu()(x), 6)


@translates("LeakyRelu")
def leaky_relu(node: Source) -> Value:
    return LeakyRelu(alpha=node.setting("alpha", float, 0.2))(node.input(0))


@translates("Selu")
def selu(node: Source) -> Value:
    return Elu(alpha=1.6732632423543772)(node.input(0)) * 1.0507009873554805


@translates("Softsign")
def softsign(node: Source) -> Value:
    return node.input(0) / (abs(node.input(0)) + 1)


@translates("BiasAdd", "BiasAddV1")
def bias_add(node: Source) -> Value:
    x, bias = node.input(0), node.ranked(1, 1)
    axis = x.type.axis(1 if node.is_channels_first else -1)
    conditions.require_equal(x.shape[axis], bias.shape[0], f"the bias {bias.type} does not fit axis {axis} of {x.type}")
    return x + reshaped(bias, (*bias.shape, *[1] * (x.rank - 1 - axis)))


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(node: Source) -> Results:
    """In training, which is the default, the batch's own statistics are used."""
    node.attribute("U", None)
    given, factor = node.image(0, 4, 5), node.setting("exponential_avg_factor", float, 1.0)
    x, old = widened(given), [node.input(3), node.input(4)]
    mean, variance = running = old
    if node.flag("is_training", True):
        average, count = Mean(axes=tuple(range(x.rank - 1))), dims.product(x.shape[:-1])
        mean = average(x)
        variance = average((x - mean) ** 2)
        running = [mean, variance * count / dims.maximum(count - 1, 1)]
        if factor != 1:
            running = [before * (1 - factor) + now * factor for before, now in zip(old, running, strict=True)]
    y = BatchNorm(epsilon=node.setting("epsilon", float, 1e-4))(x, node.input(1), node.input(2), mean, variance)
    return node.in_layout(cast(y, given.dtype)), *running


@translates("BatchNormWithGlobalNormalization")
def global_batch_norm(node: Source) -> Value:
    x, mean, variance, bias, scale = (node.input(position) for position in range(5))
    scale = scale if node.setting("scale_after_normalization", bool) else filled(scale.shape, 1, scale.dtype)
    return BatchNorm(epsilon=node.setting("variance_epsilon", float))(x, scale, bias, mean, variance)


@translates("LRN")
def lrn(node: Source) -> Value:
    alpha, bias, beta = (
        node.setting(*it) for it in (("alpha", float, 1.0), ("bias", float, 1.0), ("beta", float, 0.5))
    )
    if not all(map(math.isfinite, (alpha, bias, beta))):
        raise Error("alpha, bias and beta must be finite")
    return formulas.response_normalized(node.ranked(0, 4), node.setting("depth_radius", int, 5), alpha, bias, beta)
