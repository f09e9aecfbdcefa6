"""Quantized tensors as plain integers, with DequantizeLinear before each operator and QuantizeLinear after it."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from opsmith.formats.meanings.building import cast
from opsmith.formats.onnx.writing.nodes import Written, spelt_as
from opsmith.formats.onnx.writing.opsets import NEWEST, schema
from opsmith.formats.spelling import TargetNode, rewritings, spellings, spells
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, DType, TensorType
from opsmith.ops.activations import Clip, Relu
from opsmith.ops.functions import Round
from opsmith.ops.quantized.conversion import Dequantize, Quantize, relabelled
from opsmith.ops.quantized.movement import kept
from opsmith.ops.quantized.node import Quantized
from opsmith.passes.quantization import strip_quantization
from opsmith.passes.rewriting import rewrite


class Conversion(Written, register=False):
    quantization: Quantization
    dtype: str  # of the result

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def permuted(self, order: tuple[int, ...]) -> Self:
        axis = self.quantization.axis
        return self if axis is None else self.replace(quantization=self.quantization.along(order[axis]))


class QuantizeLinear(Conversion, register=False):
    pass


class DequantizeLinear(Conversion, register=False):
    dtype: str = "float32"


@spells("onnx", QuantizeLinear, DequantizeLinear)
def _conversion(node: Node) -> list[TargetNode]:
    op, (x,), (y,) = node.op, node.inputs, node.outputs
    assert isinstance(op, Conversion)
    q, dtype = op.quantization, y.dtype if isinstance(op, QuantizeLinear) else x.dtype
    shape = () if q.axis is None else (-1,)
    operands = [constant(np.array(q.scales, FLOAT32).reshape(shape))]
    if dtype != INT32:
        operands.append(constant(np.array(q.zero_points).astype(dtype).reshape(shape)))
    return spelt_as(node, op.kind, x, *operands, axis=q.axis)


def paired(graph: Graph) -> Graph:
    """Subgraphs are left to the caller."""
    reals: dict[tuple[Value, Quantization], Value] = {}

    def real(x: Value, quantization: Quantization | None) -> Value:
        if quantization is None:
            return x
        if (x, quantization) not in reals:
            reals[x, quantization] = _dequantized(relabelled(x, None), quantization)
        return reals[x, quantization]

    def rule(node: Node, _: object) -> Value | None:
        op = node.op
        if isinstance(op, Dequantize):
            return real(node.inputs[0], op.quantization)
        if isinstance(op, Quantize):
            return relabelled(_quantized(node.inputs[0], node.outputs[0].dtype, op.quantization), op.quantization)
        if not isinstance(op, Quantized) or _stays_in_integers(op, node.inputs):
            return None
        operands = list(zip(node.inputs, op.inputs, strict=True))
        if op.op.quantizes == "product" and node.inputs[0].dtype.itemsize == 1:
            operands[1] = _unsigned(*operands[1])
        y = op.op(*(real(*operand) for operand in operands))
        return y if op.output is None else relabelled(_clipped(op, op.output, y), op.output)

    return strip_quantization(rewrite(graph, rule))


def repaired(graph: Graph) -> Graph:
    """Runtimes fuse an operator only with pairs right beside it, so a transpose or reshape gets a pair of its own.

    So do a max pool and a view in front of an output: from opset 21, ONNX Runtime fails on an int8 pair of its own.
    """
    again: dict[Value, Value] = {}

    def after_views(x: Value) -> Value:
        source = _before_views(x, through_pools=True).node
        if x not in again and source and source is not x.node and isinstance(op := source.op, DequantizeLinear):
            steps = source.inputs[0]
            if op.quantization.axis is None and steps.dtype.itemsize == 1:
                again[x] = op(QuantizeLinear(quantization=op.quantization, dtype=steps.dtype.name)(x))
        return again.get(x, x)

    def rounded_first(x: Value, op: QuantizeLinear) -> Value:
        if x.node and x.node.op.view:
            return x.node.with_inputs([rounded_first(x.node.inputs[0], op)]).outputs[0]
        return DequantizeLinear(quantization=op.quantization)(op(x))

    def rule(node: Node, _: object) -> Sequence[Value] | None:
        op, inputs = node.op, node.inputs
        if isinstance(op, QuantizeLinear):
            # Transposes that have cancelled leave their pairs behind.
            if inputs[0].node and inputs[0].node.op == DequantizeLinear(quantization=op.quantization):
                steps = inputs[0].node.inputs
                if steps[0].dtype == op.dtype:
                    return steps
            source = _before_views(inputs[0]).node
            is_apart = source and source is not inputs[0].node and not isinstance(source.op, DequantizeLinear)
            if is_apart and op.quantization.axis is None and node.outputs[0].dtype.itemsize == 1:
                inputs = (rounded_first(inputs[0], op),)
        elif not op.view:
            inputs = tuple(map(after_views, inputs))
        return None if inputs == node.inputs else node.with_inputs(inputs).outputs

    graph = rewrite(graph, rule)
    outputs = {name: after_views(y) for name, y in graph.outputs.items()}
    return Graph(graph.inputs, outputs, graph.name, graph.sizes, rules=graph.rules, metadata=graph.metadata)


def _unsigned(weight: Value, quantization: Quantization | None) -> tuple[Value, Quantization | None]:
    """The same real values. On x86 without VNNI, ONNX Runtime's sums of products with int8 weights saturate."""
    if weight.data is None or weight.dtype != np.int8 or quantization is None:
        return weight, quantization
    shifted = Quantization(quantization.scales, np.add(quantization.zero_points, 128), quantization.axis)
    return constant(weight.data.view(np.uint8) ^ np.uint8(128), weight.name), shifted


def _before_views(x: Value, through_pools: bool = False) -> Value:
    while x.node and (x.node.op.view or (through_pools and x.node.op.kind == "MaxPool" and x.dtype == FLOAT32)):
        x = x.node.inputs[0]
    return x


def _stays_in_integers(op: Quantized, inputs: Sequence[Value]) -> bool:
    """Float32 cannot carry wide integers through a move. And an operator that ONNX lacks may yet be a table."""
    types = [x.type.with_quantization(q) for x, q in zip(inputs, op.inputs, strict=True)]
    is_wide_move = np.dtype(op.dtype).itemsize > 2 and op.output is not None and kept(op.op, types) == op.output
    cls = type(op.op)
    is_standard = schema(vars(cls).get("source_names", {}).get("onnx", ""), NEWEST) is not None
    return is_wide_move or not (is_standard or op.op.compose or ("onnx", cls) in spellings.keys() | rewritings.keys())


def _clipped(op: Quantized, output: Quantization, y: Value) -> Value:
    """The output's integers. Where saturating does not do the clipping already, a node of its own does."""
    dtype = np.dtype(op.dtype)
    if op.bounds == (np.iinfo(dtype).min, np.iinfo(dtype).max):
        return _quantized(y, dtype, output)
    if dtype.itemsize == 1:  # rounding first changes nothing, and lets the operator fuse with its pairs
        y = _dequantized(_quantized(y, dtype, output), output)
    return _quantized(
        (Relu() if (op.low, op.high) == (0, np.inf) else Clip(low=op.low, high=op.high))(y), dtype, output
    )


def _quantized(x: Value, dtype: DType, quantization: Quantization) -> Value:
    x = cast(x, FLOAT32)
    if dtype.itemsize <= 2:
        return QuantizeLinear(quantization=quantization, dtype=dtype.name)(x)
    (scales, zeros), limits = quantization.arrays(x.rank), np.iinfo(dtype)
    steps = Round()(cast(x / scales, FLOAT64)) + zeros.astype(FLOAT64)
    return cast(Clip(low=max(limits.min, -(2**62)), high=min(limits.max, 2**62))(steps), dtype)


def _dequantized(x: Value, quantization: Quantization) -> Value:
    """DequantizeLinear takes no int64, and no zero point with int32."""
    if x.data is not None and x.dtype.itemsize > 4 and (x.data == x.data.astype(INT32)).all():
        x = constant(x.data.astype(INT32), x.name)
    if x.dtype.itemsize <= 2 or (x.dtype == INT32 and not any(quantization.zero_points)):
        return DequantizeLinear(quantization=quantization)(x)
    return Dequantize(quantization=quantization).compose(x)
