"""Matrix products."""

from opsmith.formats.meanings import steps
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.meanings.steps import aligned
from opsmith.formats.tflite import hybrid
from opsmith.formats.tflite.nodes import Source, computes
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import (
    FullyConnected,
)


@computes("FULLY_CONNECTED")
def fully_connected(node: Source) -> Value:
    x, weight = node.input(0), node.ranked(1, 2)
    for variant in "shuffled_weights", "quant_spec":
        if node.attribute(variant):
            raise UnsupportedError(variant)
    bias, asymmetric = node.bias(2, x, weight), node.attribute("asymmetric_inputs")
    rows = x if node.attribute("keep_dims") else reshaped(x, (-1, weight.shape[1]))
    if hybrid.applies(rows, weight):
        return node.activated(sum(bias, hybrid.product(rows, weight.T, asymmetric=asymmetric)))
    return node.computed(FullyConnected(), rows, weight, *bias)


@computes("BATCH_MATMUL")
def batch_matmul(node: Source) -> Value:
    a, b, asymmetric = node.input(0), node.input(1), node.attribute("asymmetric_inputs")
    if min(a.rank, b.rank) < 2:
        raise Error("both inputs need at least 2 dimensions")
    a = a.swapaxes(-1, -2) if node.attribute("transpose_a") else a
    b = b.swapaxes(-1, -2) if node.attribute("transpose_b") else b
    a, b = aligned([a, b], own_axes=2)
    if hybrid.applies(a, b):
        return hybrid.product(a, b, asymmetric=asymmetric)
    if a.dtype.itemsize == 1 and node.dtype().itemsize == 4:  # the sums themselves
        return steps.sums(a, b)
    return node.computed(MatMul(), a, b)
