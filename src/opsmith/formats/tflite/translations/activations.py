"""Activations and normalisation."""

from opsmith.formats.meanings import formulas
from opsmith.formats.meanings.steps import aligned
from opsmith.formats.tflite.nodes import Source, computes, means
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ops.activations import Clip, Elu, Gelu, HardSwish, LeakyRelu, PRelu, Relu, Sigmoid, Tanh
from opsmith.ops.quantized import L2Normalize, TemperedSoftmax
from opsmith.ops.softmax import LogSoftmax, Softmax

_PLAIN: dict[str, Operator] = {
    "ELU": Elu(),
    "HARD_SWISH": HardSwish(),
    "LOG_SOFTMAX": LogSoftmax(),
    "LOGISTIC": Sigmoid(),
    "RELU": Relu(),
    "RELU6": Clip(low=0, high=6),
    "RELU_0_TO_1": Clip(low=0, high=1),
    "RELU_N1_TO_1": Clip(low=-1, high=1),
    "TANH": Tanh(),
}


@means(*_PLAIN)
def plain(node: Source) -> Value:
    return node.computed(_PLAIN[node.kind], node.input(0))


@means("LEAKY_RELU")
def leaky_relu(node: Source) -> Value:
    return node.computed(LeakyRelu(alpha=node.finite("alpha")), node.input(0))


@computes("PRELU")
def prelu(node: Source) -> Value:
    return node.computed(PRelu(), *aligned([node.input(0), node.input(1)]))


@means("GELU")
def gelu(node: Source) -> Value:
    return node.computed(Gelu(approximate="tanh" if node.attribute("approximate") else "none"), node.input(0))


@means("SOFTMAX")
def softmax(node: Source) -> Value:
    beta = node.finite("beta")
    return (Softmax() if beta == 1 else TemperedSoftmax(beta=beta))(node.input(0))


@means("L2_NORMALIZATION")
def l2_normalization(node: Source) -> Value:
    return node.computed(L2Normalize(axis=-1), node.input(0))


@means("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Source) -> Value:
    settings = (node.finite(name) for name in ("alpha", "bias", "beta"))
    return formulas.response_normalized(node.ranked(0, 4), node.attribute("radius"), *settings)
