"""Operators that work along axes."""

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped, transposed
from opsmith.formats.tflite.writing.builtins import Option, builtin, builtins, int_type, ints
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import INT16, UINT8, per_tensor, unwidened
from opsmith.formats.tflite.writing.kernels import WIDE_SOFTMAX
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.layout import inverse
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import BOOL, INT32, INT64, TensorType, is_float
from opsmith.ops.cumulative import CumProd, CumSum
from opsmith.ops.logic import Where
from opsmith.ops.quantized import L2Normalize, TemperedSoftmax
from opsmith.ops.reduce import ArgExtreme, ArgMax, ArgMin, Max, Mean, Min, Prod, Reduction, Sum
from opsmith.ops.sizes import Arange
from opsmith.ops.softmax import LogSoftmax, Softmax
from opsmith.ops.sorting import TopK

_KINDS = {Sum: "SUM", Mean: "MEAN", Prod: "REDUCE_PROD", Max: "REDUCE_MAX", Min: "REDUCE_MIN"}


@spells(*_KINDS, quantized=True)
def reduce(op: Reduction, call: Call, x: Value) -> Value:
    axes, kind = sorted(op.reduced_axes(x.rank)), _KINDS[type(op)]
    if all(x.shape[axis] == 1 for axis in axes):
        return reshaped(x, call.type.shape)
    if isinstance(op, Mean) and not (is_float(x.dtype) or x.type.quantization):
        total = Sum(axes=op.axes, keepdims=op.keepdims)(x if x.dtype.itemsize >= 4 else cast(x, INT32))
        return cast(total / dims.product(x.shape[axis] for axis in axes), x.dtype)
    if x.dtype == BOOL:
        kind = "REDUCE_ANY" if isinstance(op, Max) else "REDUCE_ALL"
    if isinstance(op, Prod) and call.type.quantization and not call.rounds_as_tflite:
        raise UnsupportedError("rounding after each factor")
    return (call.moved if isinstance(op, Max | Min) else call.computed)(kind, x, ints(axes), keep_dims=op.keepdims)


@spells(ArgMax, ArgMin, quantized=True)
def arg_extreme(op: ArgExtreme, call: Call, x: Value) -> Value:
    axis, kind = x.type.axis(op.axis), "ARG_MAX" if isinstance(op, ArgMax) else "ARG_MIN"
    if op.select_last_index:
        return x.shape[axis] - 1 - op.replace(select_last_index=False)(x[*[slice(None)] * axis, ::-1])
    x = builtin("CAST", [x], TensorType(INT32, x.shape)) if x.dtype == INT16 else x
    type = TensorType(INT64, x.shape[:axis] + x.shape[axis + 1 :])
    return reshaped(builtin(kind, [x, ints([axis])], type, dtype="int64"), call.type.shape)


@spells(Softmax, TemperedSoftmax, quantized=True)
def softmax(op: Softmax | TemperedSoftmax, call: Call, x: Value) -> Value:
    type, beta = call.type, getattr(op, "beta", 1.0)
    if type.quantization == WIDE_SOFTMAX and unwidened(x) is not x:
        x = unwidened(x)
    elif type.quantization:
        own = Quantization(2**-15) if x.dtype == INT16 else Quantization(2**-8, np.iinfo(x.dtype).min)
        if not per_tensor(x).scale * beta > 2**-26 or per_tensor(type).scale < own.scale / 2:
            raise UnsupportedError("a finer scale than its kernel has")
        type = type.with_quantization(own)
    return _along_last("SOFTMAX", x, op.axis, type, beta=beta)


@spells(LogSoftmax, quantized=True)
def log_softmax(op: LogSoftmax, call: Call, x: Value) -> Value:
    own = call.type.quantization and Quantization(1 / 16, np.iinfo(x.dtype).max)
    if own and not 1 / 32 <= per_tensor(call.type).scale <= own.scale:
        raise UnsupportedError("another range than its kernel has")
    return _along_last("LOG_SOFTMAX", x, op.axis, call.type.with_quantization(own))


@spells(L2Normalize, quantized=True)
def l2_normalize(op: L2Normalize, call: Call, x: Value) -> Value:
    own = call.type.quantization and Quantization(1 / 128, 128 if x.dtype == UINT8 else 0)
    if op.epsilon != L2Normalize.epsilon or (own and per_tensor(call.type).scale < own.scale / 2):
        raise UnsupportedError("another epsilon or scale than its kernel has")
    return _along_last("L2_NORMALIZATION", x, op.axis, call.type.with_quantization(own))


def _along_last(kind: str, x: Value, axis: int, type: TensorType, **options: Option) -> Value:
    order = _moving_last(x, axis)
    rows = transposed(x, order)
    return transposed(builtin(kind, [rows], type.with_shape(rows.shape), **options), inverse(order))


def _moving_last(x: Value, axis: int) -> list[int]:
    return sorted(range(x.rank), key=x.type.axis(axis).__eq__)


@spells(TopK)
def top_k(op: TopK, call: Call, x: Value) -> Results:
    def flipped(x: Value) -> Value:
        return x if op.largest else -x if is_float(x.dtype) else constant(~np.zeros((), x.dtype)) - x

    if x.dtype == BOOL:
        raise UnsupportedError("element type bool")
    order = _moving_last(x, op.axis)
    rows = flipped(transposed(x, order))
    shape = (*rows.shape[:-1], op.k)
    found, places = builtins(
        "TOPK_V2", [rows, call.sizes.scalar(op.k)], [rows.type.with_shape(shape), int_type(*shape)]
    )
    return [transposed(y, inverse(order)) for y in (flipped(found), cast(places, INT64))]


@spells(CumSum)
def cumsum(op: CumSum, call: Call, x: Value) -> Value:
    return call.computed("CUMSUM", x, ints(x.type.axis(op.axis)), exclusive=op.exclusive, reverse=op.reverse)


@spells(CumProd)
def cumprod(op: CumProd, call: Call, x: Value) -> Value:
    """Each result is the product of a masked copy of its line."""
    axis = x.type.axis(op.axis)
    lines = reshaped(x, (dims.product(x.shape[:axis]), 1, x.shape[axis], dims.product(x.shape[axis + 1 :])))
    places = Arange(length=x.shape[axis])() * (-1 if op.reverse else 1)
    counts = places[None, :, None] <= places[:, None, None] - int(op.exclusive)
    return reshaped(Prod(axes=(2,))(Where()(counts, lines, np.ones((), x.dtype))), x.shape)
