"""Operators that combine elements along axes, or by segment."""

from typing import Any

import numpy as np

from opsmith.formats import shapes
from opsmith.formats.axes import Axes
from opsmith.formats.building import cast, reshaped, scalar
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.formats.tflite.operands import integer
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.types import INT32, INT64, float_limits, is_float
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.cumulative import CumSum
from opsmith.ops.logic import Where
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from opsmith.ops.scatter import ScatterND
from opsmith.ops.views import Expand

_REDUCTIONS: dict[str, Any] = {
    "MEAN": Mean,
    "SUM": Sum,
    "REDUCE_PROD": Prod,
    "REDUCE_MAX": Max,
    "REDUCE_MIN": Min,
    "REDUCE_ANY": Max,
    "REDUCE_ALL": Min,
}
_SEGMENTS: dict[str, Any] = {
    "SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


@computes(*_REDUCTIONS)
def reduce(node: Source) -> Value:
    x, given, keep_dims = node.input(0), reshaped(node.input(1), (-1,)), node.attribute("keep_dims")
    reduction = _REDUCTIONS[node.kind]
    if reduction in (Max, Min):
        x = reinterpreted(x, node.result.label)
    if shapes.known(given) is not None:
        axes = sorted({x.type.axis(axis) for axis in shapes.integers(given, "axes")}) if x.rank else []
        return node.computed(reduction(axes=tuple(axes), keepdims=keep_dims), x)
    # Each axis becomes two, of which one has size 1, and the second of every pair is reduced.
    chosen = Axes(given, x.rank)
    kept, gone = chosen.split(x.shape)
    pairs = reshaped(x, (size for pair in zip(kept, gone, strict=True) for size in pair))
    y = node.computed(reduction(axes=tuple(range(1, 2 * x.rank, 2))), pairs)
    return y if keep_dims else reshaped(y, chosen.removed(x.shape))


@moves("ARG_MAX", "ARG_MIN")
def arg_extreme(node: Source) -> Value:
    x, op = node.input(0), ArgMax if node.kind == "ARG_MAX" else ArgMin
    x = cast(x, INT32) if x.dtype.kind == "b" else x
    return cast(op(axis=integer(node, 1, "an axis"), keepdims=False)(x), node.dtype())


@moves("CUMSUM")
def cumsum(node: Source) -> Value:
    exclusive, reverse = node.attribute("exclusive"), node.attribute("reverse")
    return CumSum(axis=integer(node, 1, "an axis"), exclusive=exclusive, reverse=reverse)(node.input(0))


@moves(*_SEGMENTS)
def segments(node: Source) -> Value:
    x, numbers, reduction = node.input(0), cast(node.input(1), INT64), _SEGMENTS[node.kind]
    complaint = f"the segments {numbers.type} must have the first sizes of {x.type}"
    if numbers.rank > x.rank:
        raise Error(complaint)
    for sizes in zip(numbers.shape, x.shape, strict=False):
        conditions.require_equal(*sizes, complaint)
    if node.kind != "SEGMENT_SUM":
        count = shapes.size(scalar(node.input(2), "the number of segments"))
    elif numbers.data is not None:
        count = int(numbers.data.max(initial=-1)) + 1
    else:
        count = measured(Maximum()(Max()(numbers), -1) + 1)
    limits = float_limits(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    start = constant(np.array({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype))
    # A negative number drops its element, here into a first row that is then cut away.
    rows = Expand(shape=(count + 1, *x.shape[numbers.rank :]))(start)
    return ScatterND(reduction=reduction)(rows, Where()(numbers < 0, 0, numbers + 1)[..., None], x)[1:]
