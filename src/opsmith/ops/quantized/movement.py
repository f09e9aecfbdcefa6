"""Operators that only move elements. Their results keep the quantization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.ir import dims
from opsmith.ir.control import Require
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import TensorType
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherElements, GatherND
from opsmith.ops.pad import Pad
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.resize import Resize
from opsmith.ops.views import Expand, Reshape, Slice, Transpose


def may_keep(op: Operator) -> bool:
    return type(op) in _RULES


def kept(op: Operator, inputs: Sequence[TensorType]) -> Quantization | None:
    """The quantization under which `op` gives its result by moving the inputs' integers, if there is one."""
    quantization, rule = inputs[0].quantization, _RULES.get(type(op))
    return rule(op, quantization, *inputs) if quantization and rule else None


def _whole(op: Operator, q: Quantization, *inputs: TensorType) -> Quantization | None:
    return q if q.axis is None else None


def _transposed(op: Transpose, q: Quantization, x: TensorType) -> Quantization:
    return q if q.axis is None else q.along(op.order.index(q.axis))


def _reshaped(op: Reshape, q: Quantization, x: TensorType) -> Quantization | None:
    if q.axis is None:
        return q
    shape, inner = op.resolved(x.shape), dims.product(x.shape[q.axis + 1 :])
    axes = (a for a, size in enumerate(shape) if size == len(q.scales) and dims.product(shape[a + 1 :]) == inner)
    return next(map(q.along, axes), None)


def _sliced(op: Slice, q: Quantization, x: TensorType) -> Quantization | None:
    if q.axis != x.axis(op.axis):
        return q
    part: Any = slice(op.start, op.stop, op.step)
    return None if op.symbols or not q.scales[part] else Quantization(q.scales[part], q.zero_points[part], q.axis)


def _expanded(op: Expand, q: Quantization, x: TensorType) -> Quantization:
    return q if q.axis is None else q.along(q.axis + max(len(op.shape) - x.rank, 0))


def _gathered(op: Gather, q: Quantization, x: TensorType, indices: TensorType) -> Quantization | None:
    if q.axis is None or q.axis < x.axis(op.axis):
        return q
    return None if q.axis == x.axis(op.axis) else q.along(q.axis + indices.rank - 1)


def _joined(op: Concat, q: Quantization, x: TensorType, *others: TensorType) -> Quantization | None:
    alike = all((other.dtype, other.quantization) == (x.dtype, q) for other in others)
    return q if alike and q.axis != x.axis(op.axis) else None


def _padded(op: Pad, q: Quantization, x: TensorType, value: TensorType | None = None) -> Quantization | None:
    return _whole(op, q) if value is None or (value.dtype, value.quantization) == (x.dtype, q) else None


def _resized(op: Resize, q: Quantization, *inputs: TensorType) -> Quantization | None:
    return _whole(op, q) if op.mode == "nearest" and len(inputs) < 3 else None


_RULES: dict[type[Operator], Callable[..., Quantization | None]] = {
    Transpose: _transposed, Reshape: _reshaped, Slice: _sliced, Expand: _expanded, Gather: _gathered, Concat: _joined,
    GatherElements: _whole, GatherND: _whole, Require: _whole, Pad: _padded, Resize: _resized,
}  # fmt: skip


@integer_form(*_RULES)
def _moved(op: Any, node: Quantized, *inputs: Value) -> Value | None:
    types = [x.type.with_quantization(q) for x, q in zip(inputs, node.inputs, strict=True)]
    if node.output is None or not node.is_like_output(inputs[0], kept(op, types)):
        return None
    if isinstance(op, Pad) and len(inputs) == 1:
        inputs += (constant(np.array(node.output.zero_point, node.dtype)),)
    return node.clamped(op(*inputs))
