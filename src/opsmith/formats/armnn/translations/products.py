"""Matrix products, and the weights and biases of all layers that have them."""

from collections.abc import Callable

import numpy as np

from opsmith.formats.armnn.nodes import Source, means
from opsmith.formats.limits import plausible
from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.formats.meanings.indexing import filled
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32
from opsmith.ops.determinant import Det
from opsmith.ops.gather import Gather
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import FullyConnected, reinterpreted


def weight_of(node: Source, rank: int, arranged: Callable[[Value], Value]) -> Value:
    """With the output channels first, where `arranged` puts them. Many scales are theirs, whatever the file says."""
    stored, tensor = node.parameter("weight", 1)
    if stored.rank != rank or not all(isinstance(size, int) and size for size in stored.shape):
        raise Error(f"the weight must have {rank} constant sizes above zero, but is {stored.type}")
    return reinterpreted(arranged(stored), tensor.quantization(axis=0))


def bias_of(node: Source, weight: Value) -> list[Value]:
    """Its real values, if there is one."""
    if not node.settings.has_bias:
        return []
    stored, tensor = node.parameter("bias", 2)
    own = tensor.quantization(axis=0)
    if stored.dtype.kind == "i" and stored.dtype.itemsize >= 4:
        own = own or summed(node.given[0].type.quantization, weight.type.quantization)
    return [node.like_input(reinterpreted(reshaped(stored, (-1,)), own))]


def summed(x: Quantization | None, weight: Quantization | None) -> Quantization | None:
    """That of the sums of products."""
    return Quantization(np.array(weight.scales, FLOAT32) * FLOAT32.type(x.scale), 0, 0) if x and weight else None


@means("FullyConnected")
def fully_connected(node: Source) -> Value:
    weight = weight_of(node, 2, lambda stored: stored if node.settings.is_transposed else stored.T)
    rows = reshaped(node.input(0), (-1, weight.shape[1]))
    return FullyConnected()(rows, node.like_input(weight), *bias_of(node, weight))


@means("BatchMatMul")
def batch_matmul(node: Source) -> Value:
    """With channels last, the matrices are on the two axes before the channels."""
    settings, operands = vars(node.settings), []
    for position, name in enumerate("xy"):
        x, is_last = node.input(position), settings[f"layout_{name}"].endswith("C")
        if x.rank < 2 + is_last:
            raise Error(f"input {position} needs at least {2 + is_last} dimensions")
        x = transposed(x, (*range(x.rank - 3), x.rank - 1, x.rank - 3, x.rank - 2)) if is_last else x
        if settings[f"transpose_{name}"]:
            x = x.swapaxes(-1, -2)
        elif settings[f"adjoint_{name}"]:
            x = _adjugate(x)
        operands.append(x)
    y: Value = MatMul()(*broadcasting.aligned(operands, own_axes=2))
    return (
        transposed(y, (*range(y.rank - 3), y.rank - 2, y.rank - 1, y.rank - 3))
        if settings["layout_x"][-1] == "C"
        else y
    )


def _adjugate(x: Value) -> Value:
    """What Arm NN calls the adjoint: the transposed matrix of cofactors."""
    size = x.shape[-1]
    if not isinstance(size, int) or x.shape[-2] != size:
        raise Error(f"only a square matrix of a fixed size has an adjoint, not {x.type}")
    if size < 2:
        return filled(x.shape, 1, x.dtype)
    plausible(x.type.with_shape((*x.shape, size, size)))
    numbers = np.arange(size)
    others = numbers[:-1] + (numbers[:-1] >= numbers[:, None])
    minors = Gather(axis=-1)(Gather(axis=-2)(x, others), others).swapaxes(-3, -2)
    return (Det()(minors) * (1 - (numbers + numbers[:, None]) % 2 * 2).astype(x.dtype)).swapaxes(-1, -2)
