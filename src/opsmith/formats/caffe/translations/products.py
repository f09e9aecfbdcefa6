"""Layers that are a matrix of weights."""

import numpy as np

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import reshaped
from opsmith.ir import dims
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import INT64
from opsmith.ops.gather import Gather
from opsmith.ops.matmul import MatMul


@means("InnerProduct")
def inner_product(node: Source) -> Value:
    x, outputs = node.input(0), node.count("num_output")
    axis = node.axis(x, 1)
    inputs = dims.product(x.shape[axis:])
    weight = (
        node.weight(0, inputs, outputs) if node.attribute("transpose", False) else node.weight(0, outputs, inputs).T
    )
    y = MatMul()(reshaped(x, (*x.shape[:axis], len(weight))), np.ascontiguousarray(weight))
    return _biased(node, y)


@means("Embed")
def embed(node: Source) -> Value:
    outputs = node.count("num_output")
    y = Gather()(node.weight(0, node.count("input_dim"), outputs), node.input(0).astype(INT64))
    return _biased(node, y)


@means("Parameter", inputs=0)
def parameter(node: Source) -> Value:
    return constant(node.weight(0, *node.attribute("shape", ())))


def _biased(node: Source, y: Value) -> Value:
    biases = node.bias(1, y.shape[-1])
    return y + biases[0] if biases else y
