"""Matrix products."""

import math

import numpy as np

from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import reshaped
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.nnapi.codes import Version
from opsmith.nnapi.forms import FLOATS, I32, REALS, S8, U8, Use, declare
from opsmith.nnapi.nodes import Source, means
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import FullyConnected


def version_for_scales(use: Use) -> Version | None:
    """Before 1.2, the factor from a sum to the output had to be below 1."""
    (x, weights, *_), (y,) = use.inputs, use.outputs
    is_magnified = x.type == U8 and np.float32(y.scale) <= np.float32(x.scale) * np.float32(weights.scale)
    return Version.V1_2 if is_magnified else None


def _fully_connected_rule(use: Use) -> Version | None:
    x, weights, bias = (operand.dimensions for operand in use.inputs[:3])
    if x and weights and bias:
        if weights[1] and math.prod(x) % weights[1]:
            raise Error(f"the input {list(x)} does not make rows of {weights[1]}")
        if weights[0] and bias[0] and weights[0] != bias[0]:
            raise Error(f"there are {weights[0]} units, but {bias[0]} biases")
    return version_for_scales(use)


declare("FULLY_CONNECTED", REALS, "x:T[2-4] weights:T[2] bias:bias[1] activation:fused", rule=_fully_connected_rule)
declare("BATCH_MATMUL", (*FLOATS, S8, I32), "a:T[2-4] b:T[2-4] transpose_a:bool transpose_b:bool")


@means("FULLY_CONNECTED")
def fully_connected(node: Source) -> Value:
    x, weights, bias = node.all_inputs()
    conditions.require_at_least(width := weights.shape[1], 1, "the weights are empty")
    return FullyConnected()(reshaped(x, (x.type.size // width, width)), weights, bias)


@means("BATCH_MATMUL")
def batch_matmul(node: Source) -> Value:
    pairs = zip(node.all_inputs(), ("transpose_a", "transpose_b"), strict=True)
    return MatMul()(*aligned([x.swapaxes(-1, -2) if node.attribute(name) else x for x, name in pairs], own_axes=2))
