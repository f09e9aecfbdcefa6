"""Reductions and global pooling."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opsmith.formats.meanings.axes import Axes
from opsmith.formats.meanings.building import cast, power, reshaped, widened
from opsmith.formats.onnx.operands import integers, late, with_rank
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import is_float, normalize_axes
from opsmith.ops.arithmetic import Abs
from opsmith.ops.functions import Exp, Log
from opsmith.ops.logic import Less, Where
from opsmith.ops.reduce import Max, Mean, Min, Prod, Reduction, Sum

_PLAIN = {"ReduceSum": Sum, "ReduceMean": Mean, "ReduceProd": Prod, "ReduceMax": Max, "ReduceMin": Min}


# Given a reduction's class, the function that applies it along the node's axes, and keeps them.
Along = Callable[[type[Reduction]], Callable[[Value], Value]]


def _l2(x: Value, along: Along) -> Value:
    return power(along(Sum)(power(_real(x), 2)), 0.5)


def _log_sum_exp(x: Value, along: Along) -> Value:
    x = _real(x)
    peak = along(Max)(x)
    peak = Where()(Less()(Abs()(peak), math.inf), peak, 0)  # taking away an infinity would give NaN
    return Log()(along(Sum)(Exp()(x - peak))) + peak


_COMPOSED: dict[str, Callable[[Value, Along], Value]] = {
    "ReduceL1": lambda x, along: along(Sum)(Abs()(x)),
    "ReduceL2": _l2,
    "ReduceSumSquare": lambda x, along: along(Sum)(power(widened(x), 2)),
    "ReduceLogSum": lambda x, along: Log()(along(Sum)(_real(x))),
    "ReduceLogSumExp": _log_sum_exp,
}


@translates("onnx", *_PLAIN, *_COMPOSED)
def reduce(node: SourceNode) -> Value:
    x, keepdims, is_noop = node.input(0), node.attribute("keepdims", 1), node.attribute("noop_with_empty_axes", 0)
    if (given := late(node, 1)) is None:
        axes = normalize_axes(integers(node, "axes", 1) or range(0 if is_noop else x.rank), x.rank)
        shape: Sequence[Dim] = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    else:
        # Each axis becomes two, one of them of size 1, and the second ones are reduced.
        chosen = Axes(given, x.rank)
        kept, gone = chosen.split(x.shape)
        axes, shape = tuple(range(1, 2 * x.rank, 2)), kept if keepdims else chosen.removed(x.shape)
        x = reshaped(x, (size for pair in zip(kept, gone, strict=True) for size in pair))

    def along(op: type[Reduction]) -> Callable[[Value], Value]:
        return op(axes=axes, keepdims=keepdims or node.kind in _COMPOSED) if axes else lambda x: x

    y = along(_PLAIN[node.kind])(x) if node.kind in _PLAIN else cast(_COMPOSED[node.kind](x, along), x.dtype)
    return reshaped(y, shape)


@translates("onnx", "GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: SourceNode) -> Value:
    return _over_space(with_rank(node, 0, 3), Max if node.kind == "GlobalMaxPool" else Mean)


@translates("onnx", "GlobalLpPool")
def global_lp_pool(node: SourceNode) -> Value:
    x, order = with_rank(node, 0, 3), node.attribute("p", 2)
    if order < 1:
        raise Error(f"p must be positive, not {order}")
    return cast(power(_over_space(power(Abs()(_real(x)), order), Sum), 1 / order), x.dtype)


def _over_space(x: Value, op: type[Reduction]) -> Value:
    return op(axes=tuple(range(2, x.rank)), keepdims=True)(x)


def _real(x: Value) -> Value:
    return widened(x) if is_float(x.dtype) else cast(x, np.dtype(np.float64))
