"""Operators that combine elements along axes, or by segment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats import control, shapes
from opsmith.formats.axes import Axes
from opsmith.formats.building import cast, reshaped, scalar, transposed
from opsmith.formats.tflite import steps
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.formats.tflite.operands import integer
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32, INT64, TensorType, float_limits, is_float
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.cumulative import CumSum
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from opsmith.ops.requantize import Requantize, factors
from opsmith.ops.scatter import ScatterND
from opsmith.ops.sizes import scalar_size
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
        if reduction is Prod and x.type.quantization and node.result.label and axes:
            shape = Prod(axes=tuple(axes), keepdims=keep_dims).infer(TensorType(FLOAT32, x.shape)).shape
            if isinstance(count := dims.product(x.shape[axis] for axis in axes), int) and count:
                return reshaped(_running_product(x, axes, count, node.result.label), shape)
        return node.computed(reduction(axes=tuple(axes), keepdims=keep_dims), x)
    # Each axis becomes two, of which one has size 1, and the second of every pair is reduced.
    chosen = Axes(given, x.rank)
    kept, gone = chosen.split(x.shape)
    pairs = reshaped(x, (size for pair in zip(kept, gone, strict=True) for size in pair))
    y = node.computed(reduction(axes=tuple(range(1, 2 * x.rank, 2))), pairs)
    return y if keep_dims else reshaped(y, chosen.removed(x.shape))


def _running_product(x: Value, axes: Sequence[int], count: int, output: Quantization) -> Value:
    """LiteRT rounds after each factor, and gives each an equal share of the output's scale."""
    order = (*axes, *(axis for axis in range(x.rank) if axis not in axes))
    rows = reshaped(transposed(steps.centred(x), order), (count, -1))
    share = factors(steps.quantization(x).scale / output.scale ** (1 / count), "short")

    def iterate(done: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        product = cast(carried[0], INT64) * cast(Gather()(rows, scalar_size(done + 1)), INT64)
        return 1, [Requantize(dtype="int32", rounding="short")(product, *share)]

    (total,) = control.repeat(count - 1, 1, [rows[0]], iterate)
    dtype: Any = x.dtype.name
    return Requantize(dtype=dtype, rounding="short", zero_point=output.zero_point)(cast(total, INT64), *share)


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
