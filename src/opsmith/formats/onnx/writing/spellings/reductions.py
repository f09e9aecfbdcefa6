"""Operators that work along axes."""

from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast
from opsmith.formats.onnx.writing.nodes import spelt_as, vector
from opsmith.formats.spelling import TargetNode, rewrites, spells
from opsmith.ir import dims
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.types import INT64, is_float
from opsmith.ops.cumulative import CumProd, CumSum
from opsmith.ops.reduce import Max, Mean, Min, Prod, Reduction, Sum
from opsmith.ops.sizes import scalar_size
from opsmith.ops.softmax import LogSoftmax, Softmax
from opsmith.ops.sorting import TopK


@rewrites("onnx", Sum, Mean, Prod, Max, Min)
def plain_reduction(op: Reduction, x: Value) -> Value | None:
    """In ONNX no axes mean all of them, and a mean of integers may overflow."""
    if not (axes := op.reduced_axes(x.rank)):
        return x
    if isinstance(op, Mean) and not is_float(x.dtype):
        count = dims.maximum(dims.product(x.shape[axis] for axis in axes), 1)
        return cast(Sum(axes=axes, keepdims=op.keepdims)(cast(x, INT64)) / scalar_size(count), x.dtype)
    if not op.keepdims and x.rank > 3 and sorted(axes) == [*range(1, x.rank - 1)]:
        return op.replace(keepdims=True)(x)  # so that a transpose to channels-last can pass it; a reshape follows
    return None


@spells("onnx", Sum, Mean, Prod, Max, Min)
def reduction(node: Node) -> list[TargetNode]:
    op: Any = node.op
    x = node.inputs[0]
    axes = sorted(op.reduced_axes(x.rank))
    if type(op) is Mean and op.keepdims and axes == [2, 3] == [x.rank - 2, x.rank - 1] and x.dtype.itemsize < 8:
        return spelt_as(node, "GlobalAveragePool", x)
    return spelt_as(node, f"Reduce{op.kind}", x, axes=axes, keepdims=op.keepdims)


@spells("onnx", Softmax, LogSoftmax)
def softmax(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, op.kind, *node.inputs, axis=op.axis)


@spells("onnx", CumSum, CumProd)
def cumulative(node: Node) -> list[TargetNode]:
    op: Any = node.op
    axis = constant(np.array(op.axis, INT64))
    return spelt_as(node, op.kind, *node.inputs, axis, exclusive=op.exclusive, reverse=op.reverse)


@spells("onnx", TopK)
def top_k(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, "TopK", *node.inputs, vector([op.k]), axis=op.axis, largest=op.largest)
