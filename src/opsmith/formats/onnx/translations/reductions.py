"""Reductions and global pooling."""

import math
from collections.abc import Callable

import numpy as np

from opsmith.formats.building import cast, power, reshaped, widened
from opsmith.formats.onnx.operands import integers, with_rank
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


@translates("onnx", *_PLAIN)
def plain(node: SourceNode) -> Value:
    return _reducer(node, _PLAIN[node.kind])(node.input(0))


@translates("onnx", "ReduceL1")
def reduce_l1(node: SourceNode) -> Value:
    return _reducer(node, Sum)(Abs()(node.input(0)))


@translates("onnx", "ReduceSumSquare")
def reduce_sum_square(node: SourceNode) -> Value:
    x = node.input(0)
    return cast(_reducer(node, Sum)(power(widened(x), 2)), x.dtype)


@translates("onnx", "ReduceL2")
def reduce_l2(node: SourceNode) -> Value:
    x = node.input(0)
    return cast(power(_reducer(node, Sum)(power(_real(x), 2)), 0.5), x.dtype)


@translates("onnx", "ReduceLogSum")
def reduce_log_sum(node: SourceNode) -> Value:
    x = node.input(0)
    return cast(Log()(_reducer(node, Sum)(_real(x))), x.dtype)


@translates("onnx", "ReduceLogSumExp")
def reduce_log_sum_exp(node: SourceNode) -> Value:
    x = _real(node.input(0))
    peak = Max(axes=_axes(node), keepdims=True)(x) if _axes(node) else x
    peak = Where()(Less()(Abs()(peak), math.inf), peak, 0)  # taking away an infinity would give NaN
    total = _reducer(node, Sum)(Exp()(x - peak))
    return cast(Log()(total) + reshaped(peak, total.shape), node.input(0).dtype)


@translates("onnx", "GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: SourceNode) -> Value:
    return _over_space(with_rank(node, 0, 3), Max if node.kind == "GlobalMaxPool" else Mean)


@translates("onnx", "GlobalLpPool")
def global_lp_pool(node: SourceNode) -> Value:
    x, order = with_rank(node, 0, 3), node.attribute("p", 2)
    if order < 1:
        raise Error(f"p must be positive, not {order}")
    return cast(power(_over_space(power(Abs()(_real(x)), order), Sum), 1 / order), x.dtype)


def _axes(node: SourceNode) -> tuple[int, ...]:
    rank, is_noop = node.input(0).rank, node.attribute("noop_with_empty_axes", 0)
    return normalize_axes(integers(node, "axes", 1) or range(0 if is_noop else rank), rank)


def _reducer(node: SourceNode, op: type[Reduction]) -> Callable[[Value], Value]:
    axes, keepdims = _axes(node), node.attribute("keepdims", 1)
    return op(axes=axes, keepdims=keepdims) if axes else lambda x: x


def _over_space(x: Value, op: type[Reduction]) -> Value:
    return op(axes=tuple(range(2, x.rank)), keepdims=True)(x)


def _real(x: Value) -> Value:
    return widened(x) if is_float(x.dtype) else cast(x, np.dtype(np.float64))
