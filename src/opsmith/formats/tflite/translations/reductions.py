"""Operators that combine elements along axes, or by segment."""

from typing import Any

from opsmith.formats.meanings import reducing, shapes
from opsmith.formats.meanings.building import cast, scalar
from opsmith.formats.meanings.operands import integer
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32
from opsmith.ops.cumulative import CumSum
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum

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
    x, reduction = node.input(0), _REDUCTIONS[node.kind]
    if reduction in (Max, Min):
        x = reinterpreted(x, node.result.label)
    return reducing.reduced(reduction, x, node.input(1), keep_dims=node.attribute("keep_dims"), apply=node.computed)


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
    count = None if node.kind == "SEGMENT_SUM" else shapes.size(scalar(node.input(2), "the number of segments"))
    return reducing.by_segment(_SEGMENTS[node.kind], node.input(0), node.input(1), count)
