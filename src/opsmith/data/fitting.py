"""Giving values the shape and type of a model's input, or saying why they cannot have them."""

import math

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType, TensorType, is_float
from opsmith.ops.quantized import Dequantize, Quantize


def conform(array: Array, wanted: TensorType) -> Array:
    """An array that has its own shape and type. Only its precision may change, or floats be quantized."""
    same_shape = fits(array.shape, wanted)
    if same_shape and wanted.quantization and is_float(array.dtype):
        return quantize(array, wanted)
    if not same_shape or _family(array.dtype) != _family(wanted.dtype):
        raise Error(f"holds {TensorType.of(array)}, but the input is {wanted}")
    return cast(array, wanted.dtype)


def fits(shape: tuple[int, ...], wanted: TensorType) -> bool:
    return len(shape) == wanted.rank and all(
        size == actual for size, actual in zip(wanted.shape, shape, strict=True) if isinstance(size, int)
    )


def quantize(array: Array, wanted: TensorType) -> Array:
    """Real values as the integers of a quantized input. Those beyond its range become its ends."""
    assert wanted.quantization
    if np.isnan(array).any():
        raise Error(f"holds NaN, which the input {wanted} cannot")
    op = Quantize(dtype=wanted.dtype.name, quantization=wanted.quantization)
    return op.evaluate([array], [wanted])[0]


def real_values(array: Array, type: TensorType) -> Array:
    return np.asarray(Dequantize(quantization=type.quantization).reference(array)) if type.quantization else array


def _family(dtype: DType) -> str:
    return "f" if is_float(dtype) else dtype.kind.replace("u", "i")


def cast(array: Array, dtype: DType) -> Array:
    """Like `astype`, but no value wraps round or overflows."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype, copy=False)
        lost = np.isinf(result) & np.isfinite(array) if is_float(dtype) else result != array
    if lost.any():
        raise Error(f"the value {array[lost][0]} does not fit in {dtype.name}")
    return result


def shape_for(count: int, wanted: TensorType) -> tuple[int, ...]:
    """The shape of `count` values that come without one. They can settle one free dimension."""
    fixed = [size for size in wanted.shape if isinstance(size, int)]
    free, step = wanted.rank - len(fixed), math.prod(fixed)
    if free > 1:
        raise Error(f"does not say its shape, and the input {wanted} has several free sizes; fix them with --shape")
    rest = count // step if free and step else 1
    if count != rest * step:
        raise Error(f"holds {count} values, but the input {wanted} takes {'a multiple of ' if free else ''}{step}")
    return tuple(size if isinstance(size, int) else rest for size in wanted.shape)
