"""Activations and normalisation."""

from collections.abc import Callable

from opsmith.formats.meanings import formulas
from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import reshaped
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.nnapi.codes import Version
from opsmith.nnapi.forms import FLOATS, REALS, U8, Use, declare
from opsmith.nnapi.nodes import Source, means
from opsmith.ops.activations import Clip, Elu, HardSwish, PRelu, Relu, Sigmoid, Tanh
from opsmith.ops.normalization import Standardize
from opsmith.ops.quantized import L2Normalize, TemperedSoftmax
from opsmith.ops.softmax import LogSoftmax, Softmax

_PLAIN: dict[str, Operator] = {
    "HARD_SWISH": HardSwish(),
    "LOGISTIC": Sigmoid(),
    "RELU": Relu(),
    "RELU1": Clip(low=-1, high=1),
    "RELU6": Clip(low=0, high=6),
    "TANH": Tanh(),
}


def _at_first(*ranks: int) -> Callable[[Use], Version | None]:
    """Other ranks came with 1.2."""
    return lambda use: None if len(use.inputs[0].dimensions) in ranks else Version.V1_2


declare("LOGISTIC RELU RELU1 RELU6", REALS, "x:T[1-4]")
declare("TANH", REALS, "x:T[1-4]", later={U8: Version.V1_2})
declare("HARD_SWISH", REALS, "x:T")
declare("ELU", FLOATS, "x:T alpha:real")
declare("PRELU", REALS, "x:T alpha:T")
declare("SOFTMAX", REALS, "x:T[1-4] beta:real |1.2 axis", rule=_at_first(0, 2, 4))
declare("LOG_SOFTMAX", FLOATS, "x:T beta:real axis")
declare("L2_NORMALIZATION", REALS, "x:T[1-4] |1.2 axis", later={U8: Version.V1_2}, rule=_at_first(4))
declare("INSTANCE_NORMALIZATION", FLOATS, "x:T[4] gamma:real beta:real epsilon:real nchw:layout")
declare(
    "LOCAL_RESPONSE_NORMALIZATION",
    FLOATS,
    "x:T[1-4] radius bias:real alpha:real beta:real |1.2 axis",
    rule=_at_first(4),
)


@means(*_PLAIN)
def plain(node: Source) -> Value:
    return _PLAIN[node.kind](node.input(0))


@means("ELU")
def elu(node: Source) -> Value:
    return Elu(alpha=node.finite("alpha"))(node.input(0))


@means("PRELU")
def prelu(node: Source) -> Value:
    return PRelu()(*aligned(node.all_inputs()))


@means("SOFTMAX")
def softmax(node: Source) -> Value:
    axis, beta = node.attribute("axis", -1), node.finite("beta")
    return (Softmax(axis=axis) if beta == 1 else TemperedSoftmax(axis=axis, beta=beta))(node.input(0))


@means("LOG_SOFTMAX")
def log_softmax(node: Source) -> Value:
    x, beta = node.input(0), node.finite("beta")
    return LogSoftmax(axis=node.attribute("axis"))(x if beta == 1 else x * beta)


@means("L2_NORMALIZATION")
def l2_normalization(node: Source) -> Value:
    return L2Normalize(axis=node.attribute("axis", -1))(node.input(0))


@means("INSTANCE_NORMALIZATION")
def instance_normalization(node: Source) -> Value:
    y = Standardize(axes=(1, 2), epsilon=node.finite("epsilon"))(node.input(0))
    return y * node.finite("gamma") + node.finite("beta")


@means("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Source) -> Value:
    axis = node.input(0).type.axis(node.attribute("axis", -1))
    x, settings = node.input(0).swapaxes(axis, -1), map(node.finite, ("alpha", "bias", "beta"))
    rows = reshaped(x, (1, 1, dims.product(x.shape[:-1]), x.shape[-1]))
    y = formulas.response_normalized(rows, node.attribute("radius"), *settings)
    return reshaped(y, x.shape).swapaxes(axis, -1)
