"""Small pieces of graph that many translations build. Each adds no node where it would change nothing."""

from collections.abc import Iterable

from opsmith.ir import conditions, dims
from opsmith.ir.control import Require
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, DType, is_float
from opsmith.ops.arithmetic import Cast
from opsmith.ops.functions import Pow, Reciprocal, Rsqrt, Sqrt
from opsmith.ops.sizes import scalar_size
from opsmith.ops.views import Reshape, Transpose

_HIGHEST_MULTIPLIED = 4  # each product rounds, so higher powers of floats go through `Pow`


def reshaped(x: Value, shape: Iterable[Dim]) -> Value:
    resolved = Reshape(shape=tuple(shape)).resolved(x.shape)
    return x if resolved == x.shape else Reshape(shape=resolved)(x)


def transposed(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else Transpose(order=order)(x)


def channels_last(x: Value) -> Value:
    return transposed(x, (0, *range(2, x.rank), 1))


def channels_first(x: Value) -> Value:
    return transposed(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def scalar(x: Value, what: str) -> Value:
    if x.type.size != 1:
        raise Error(f"{what} must be one number, not {x.type}")
    return reshaped(x, ())


def as_scalar(entry: Dim | Value) -> Value:
    return entry if isinstance(entry, Value) else scalar_size(entry)


def required(x: Value, truth: Dim, complaint: str) -> Value:
    """`x`, which the model will not compute unless `truth` is 1."""
    conditions.require_true(truth, complaint)  # it holds even if nothing reads `x`
    return x if truth == 1 else Require(truth=truth, complaint=complaint)(x)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(dtype=dtype.name)(x)


def widened(x: Value) -> Value:
    """Half-precision floats as float32, for work whose intermediate values would overflow them."""
    return cast(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def power(x: Value, exponent: float) -> Value:
    """x to a constant power. For integers, that is a whole number from 1 up."""
    if exponent >= 1 and float(exponent).is_integer() and (exponent <= _HIGHEST_MULTIPLIED or not is_float(x.dtype)):
        result = x
        for bit in f"{int(exponent):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result
    root = {0.5: Sqrt, -0.5: Rsqrt, -1.0: Reciprocal}.get(exponent)
    return root()(x) if root else Pow()(x, exponent)


def same_padding(size: Dim, stride: int, reach: Dim) -> Dim:
    """The padding, at both ends together, that makes the output ceil(size / stride) long."""
    total = (dims.ceil_divide(size, stride) - 1) * stride + reach - size
    # Clamping only where it can matter keeps a free output size in its simple form.
    return 0 if reach == 1 else total if dims.is_nonnegative(reach - stride) else dims.maximum(total, 0)
