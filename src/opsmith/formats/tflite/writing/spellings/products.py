"""Matrix products."""

from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings.building import reshaped
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.tflite.writing import integers, kernels
from opsmith.formats.tflite.writing.builtins import Option, builtin, made_by, stored_weights
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import INT16, UINT8
from opsmith.ir import conditions
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, TensorType, is_float
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import FullyConnected
from opsmith.ops.quantized.operations import Affine
from opsmith.ops.reduce import Sum
from opsmith.ops.views import Expand


def weighted(x: Value, weight: Value, bias: Value | None, type: TensorType) -> tuple[Value, Value, dict[str, Option]]:
    """The weights and the bias as the kernel for `x` takes them, and the options that go with those."""
    if x.type.quantization or type.quantization:
        weight = integers.weights(x, weight)
    bias = integers.bias_for(x, weight, bias)
    return weight, bias, {"bias_type": "int32"} if (x.dtype, bias.dtype) == (INT16, INT32) else {}


@spells(FullyConnected, quantized=True)
def fully_connected(op: object, call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if not all(isinstance(size, int) and size for size in weight.shape):
        raise UnsupportedError("weights whose sizes are free or zero")
    given = weight.type.quantization
    if given and x.dtype == weight.dtype == INT16 and given.axis is None and not given.zero_point:  # no other layer can
        return call.computed("FULLY_CONNECTED", x, weight, integers.bias_for(x, weight, bias), keep_dims=x.rank != 2)
    weight, bias, options = weighted(x, weight, bias, call.type)
    return call.computed("FULLY_CONNECTED", x, weight, bias, keep_dims=x.rank != 2, **options)


@spells(Affine, quantized=True)
def affine(op: Affine, call: Call, a: Value, b: Value, bias: Value) -> Value:
    if not call.type.quantization:
        return a @ b + bias
    if b.data is None or b.rank != 2 or bias.type.size not in (1, b.shape[1]) or bias.shape[-1:] not in _ends(b):
        raise UnsupportedError("a term that is no bias")
    return fully_connected(op, call, a, b.T, bias)


def _ends(b: Value) -> Sequence[tuple[object, ...]]:
    return (), (1,), b.shape[1:]


@spells(MatMul, quantized=True)
def matmul(op: MatMul, call: Call, a: Value, b: Value) -> Value:
    given, shape = b.type.quantization, call.type.shape
    if a.shape[-1] == 0 and not call.type.quantization:  # XNNPACK stops at an empty sum
        return filled(shape, 0, a.dtype)
    if not (is_float(a.dtype) or call.type.quantization):
        return _summed(a, b, call)
    # FULLY_CONNECTED rounds otherwise, so it is not used where BATCH_MATMUL gives the very integers.
    is_exact = given and given.axis is None and a.dtype == b.dtype != UINT8 and call.rounds_as_tflite
    if b.rank == 2 and b.type.size != 0 and stored_weights(b) is not None and not is_exact:
        return fully_connected(op, call, a, b.T)
    if call.type.quantization:
        a, b = (integers.operand(x, call.type.dtype, 0) for x in (a, b))
    a, b = a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b
    batch = conditions.broadcast(a.shape[:-2], b.shape[:-2])
    if len(batch) + 2 > kernels.MOST_AXES["BATCH_MATMUL"]:
        a, b = (reshaped(Expand(shape=(*batch, 1, 1))(x), (-1, *x.shape[-2:])) for x in (a, b))
        batch = a.shape[:1]
    type, swapped = call.type.with_shape((*batch, a.shape[-2], b.shape[-1])), _before_swap(b)
    y = builtin("BATCH_MATMUL", [a, b if swapped is None else swapped], type, transpose_b=swapped is not None)
    return reshaped(y, shape)


def _before_swap(x: Value) -> Value | None:
    """What `x` is with its last two axes swapped, if that is there already."""
    node = made_by(x, "TRANSPOSE")
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return node.inputs[0] if node and np.array_equal(node.inputs[1].data, swap) else None  # type: ignore[arg-type]


def _summed(a: Value, b: Value, call: Call) -> Value:
    """No kernel multiplies matrices of plain integers."""
    a, b = a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b
    return reshaped(Sum(axes=(-2,))(a[..., None] * b[..., None, :, :]), call.type.shape)
