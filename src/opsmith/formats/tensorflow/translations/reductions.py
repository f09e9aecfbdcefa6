"""Operators that combine elements along axes, or by segment."""

from typing import Any

from opsmith.formats.meanings import reducing, shapes
from opsmith.formats.meanings.building import cast, scalar
from opsmith.formats.meanings.operands import integer
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ops.cumulative import CumProd, CumSum
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum

_REDUCTIONS: dict[str, type[Operator]] = {
    "Mean": Mean,
    "Sum": Sum,
    "Prod": Prod,
    "Max": Max,
    "Min": Min,
    "Any": Max,
    "All": Min,
}
_ALONG_ONE: dict[str, Any] = {"ArgMax": ArgMax, "ArgMin": ArgMin, "Cumsum": CumSum, "Cumprod": CumProd}
_SEGMENTS = {
    "SegmentSum": "add",
    "UnsortedSegmentSum": "add",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentMax": "max",
    "UnsortedSegmentMin": "min",
}


@translates(*_REDUCTIONS)
def reduce(node: Source) -> Value:
    return reducing.reduced(_REDUCTIONS[node.kind], node.input(0), node.input(1), keep_dims=node.flag("keep_dims"))


@translates("ArgMax", "ArgMin")
def arg_extreme(node: Source) -> Value:
    op = _ALONG_ONE[node.kind](axis=integer(node, 1, "an axis"), keepdims=False)
    return cast(op(node.input(0)), node.dtype("output_type", "int64"))


@translates("Cumsum", "Cumprod")
def cumulative(node: Source) -> Value:
    settings = {name: node.flag(name) for name in ("exclusive", "reverse")}
    return _ALONG_ONE[node.kind](axis=integer(node, 1, "an axis"), **settings)(node.input(0))


@translates(*_SEGMENTS)
def segments(node: Source) -> Value:
    count = None if node.kind == "SegmentSum" else shapes.size(scalar(node.input(2), "the number of segments"))
    return reducing.by_segment(_SEGMENTS[node.kind], node.input(0), node.input(1), count)
