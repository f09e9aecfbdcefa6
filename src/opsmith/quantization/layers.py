"""Convolutions and matrix products with constant weights, seen alike."""

from dataclasses import dataclass

import numpy as np

from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized.operations import Affine
from opsmith.quantization import traits


@dataclass(frozen=True, eq=False)
class Layer:
    """A product's weight and bias. Whatever its own layout, the weight is held as (outputs, ..., inputs per group)."""

    node: Node
    weight: Array
    bias: Array | None

    @classmethod
    def of(cls, node: Node) -> "Layer | None":
        if traits.role(node.op) != "product" or (axis := traits.weights(node).get(1)) is None:
            return None
        (x, weight, *biases), is_matrix = node.inputs, node.inputs[1].rank == 2
        assert weight.data is not None
        if x.data is not None or x.dtype != FLOAT32 or not (axis == 0 or is_matrix) or not weight.data.size:
            return None
        if any(bias.data is None or bias.shape != (weight.shape[axis],) for bias in biases):
            return None
        return cls(node, weight.data.T if axis else weight.data, biases[0].data if biases else None)

    @property
    def x(self) -> Value:
        return self.node.inputs[0]

    @property
    def y(self) -> Value:
        return self.node.outputs[0]

    @property
    def axis(self) -> int:
        """That of the outputs, in the operator's own layout."""
        return traits.weights(self.node)[1]

    @property
    def name(self) -> str:
        return self.node.inputs[1].name

    @property
    def biased_op(self) -> Operator | None:
        """The operator that also takes a bias, if there is one."""
        op = Affine() if type(self.node.op) is MatMul else self.node.op
        return op if len(op.input_parameters()) > 2 else None

    @property
    def grouped(self) -> Array:
        """The weight as (groups, outputs per group, taps, inputs per group)."""
        channels, inputs = self.x.shape[-1], self.weight.shape[-1]
        groups = channels // inputs if isinstance(channels, int) else getattr(self.node.op, "groups", 1)
        return self.weight.reshape(groups, len(self.weight) // groups, -1, inputs)

    def with_outputs(self, gains: Array, offsets: Array | None = None) -> "Layer":
        """The layer that gives y * gains + offsets."""
        bias = None if self.bias is None else self.bias * gains
        bias = bias if offsets is None else offsets if bias is None else bias + offsets
        weight = self.weight * gains.reshape(-1, *[1] * (self.weight.ndim - 1)) if (gains != 1).any() else self.weight
        return Layer(self.node, weight, bias)

    def with_inputs(self, gains: Array) -> "Layer":
        """The layer that gives for x what this one gives for x * gains."""
        weight = self.grouped * gains.reshape(len(self.grouped), 1, 1, -1)
        return Layer(self.node, weight.reshape(self.weight.shape), self.bias)

    def own_layout(self, weight: Array) -> Array:
        return weight.T if self.axis else weight

    def applied(self, x: Value, weight: Value | None = None, bias: Value | None = None) -> Value:
        """A node of this layer. `weight` and `bias` stand in for its own."""
        if weight is None:
            weight = constant(self.own_layout(self.weight).astype(FLOAT32, copy=False), self.name)
        if bias is None and self.bias is not None:
            bias = constant(np.asarray(self.bias, FLOAT32), self.bias_name)
        op = self.node.op if bias is None else self.biased_op
        assert op
        result: Value = op(x, weight) if bias is None else op(x, weight, bias)
        return result

    @property
    def bias_name(self) -> str:
        return next((bias.name for bias in self.node.inputs[2:]), "")


def layers_of(graph: Graph) -> dict[Node, Layer]:
    return {node: layer for node in graph.nodes if (layer := Layer.of(node))}
