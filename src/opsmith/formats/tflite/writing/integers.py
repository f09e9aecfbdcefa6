"""Brings quantized tensors into the forms that TFLite's kernels ask for."""

import numpy as np

from opsmith.formats.tflite.writing.builtins import builtin, made_by
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType, TensorType
from opsmith.ops.quantized import Dequantize, Quantize

INT8, UINT8, INT16 = map(np.dtype, ("int8", "uint8", "int16"))
_FINER = 128  # 8-bit steps times this still fit 16 bits, whatever their zero point was


def labelled(array: Array, quantization: Quantization | None, name: str = "") -> Value:
    plain = constant(array)
    return Value(plain.type.with_quantization(quantization), name, data=plain.data)


def per_tensor(x: Value | TensorType) -> Quantization:
    quantization = (x.type if isinstance(x, Value) else x).quantization
    if quantization is None or quantization.axis is not None:
        raise UnsupportedError("scales along an axis" if quantization else "an input that is not quantized")
    return quantization


def retyped(type: TensorType, dtype: DType) -> TensorType:
    """The type with these integers that holds every value of a quantized one exactly."""
    if type.dtype == dtype or (given := type.quantization) is None:
        return type
    if type.dtype.itemsize != 1:
        raise UnsupportedError(f"element type {type.dtype.name}")
    if dtype == INT16:
        return TensorType(dtype, type.shape, Quantization(np.divide(given.scales, _FINER), 0, given.axis))
    zeros = np.add(given.zero_points, 128 if dtype == UINT8 else -128)
    return TensorType(dtype, type.shape, Quantization(given.scales, zeros, given.axis))


def requantized(x: Value, like: TensorType) -> Value:
    """The real values of `x` in the element type and quantization of `like`."""
    if (x.dtype, x.type.quantization) == (like.dtype, like.quantization):
        return x
    if x.data is not None and like.quantization:
        rounder = Quantize(dtype=like.dtype.name, quantization=like.quantization)
        return labelled(rounder.reference(reals(x)), like.quantization, x.name)
    if like.dtype not in (INT8, UINT8, INT16):
        raise UnsupportedError(f"element type {like.dtype.name}")
    if per_tensor(like) and (source := unshifted(x)) is not x:
        return requantized(source, like)
    if {x.dtype, like.dtype} == {UINT8, INT16}:  # no kernel does that in one step
        middle = retyped(x.type if x.dtype == UINT8 else like, INT8)
        x = builtin("QUANTIZE", [x], middle.with_shape(x.shape))
    return builtin("QUANTIZE", [x], like.with_shape(x.shape))


def unshifted(x: Value) -> Value:
    """What `x` was before a QUANTIZE that changed only the sign of its type."""
    source = node.inputs[0] if (node := made_by(x, "QUANTIZE")) else x
    is_shift = {source.dtype, x.dtype} == {INT8, UINT8} and retyped(source.type, x.dtype) == x.type
    return source if is_shift else x


def unwidened(x: Value) -> Value:
    """The int8 that `x` was before it became int16 with no loss, or else itself."""
    source = node.inputs[0] if (node := made_by(x, "QUANTIZE")) else x
    return source if source.dtype == INT8 and retyped(source.type, INT16) == x.type else x


def reals(x: Value) -> Array:
    assert x.data is not None
    return Dequantize(quantization=x.type.quantization).reference(x.data) if x.type.quantization else x.data


def operand(x: Value, dtype: DType, tolerance: float) -> Value:
    """An input with one scale, and of this type. A constant is quantized anew if no element moves by `tolerance`."""
    if x.data is None or (x.dtype == dtype and x.type.quantization and x.type.quantization.axis is None):
        if per_tensor(x) and x.dtype != dtype:
            raise UnsupportedError(f"both {x.dtype.name} and {dtype.name}")
        return x
    if x.type.quantization and x.type.quantization.axis is None and x.dtype.itemsize == 1:
        return requantized(x, retyped(x.type, dtype))
    values, limits = reals(x), np.iinfo(dtype)
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    scale = (max(-low, high) / limits.max if dtype == INT16 else (high - low) / 255) or 1
    if not np.finfo(FLOAT32).tiny < scale < np.finfo(FLOAT32).max:
        raise UnsupportedError("a constant that integers cannot hold")
    zero = 0 if dtype == INT16 else limits.min - round(low / scale)
    result = requantized(x, TensorType(dtype, x.shape, Quantization(scale, zero)))
    if abs(reals(result) - values).max(initial=0) > tolerance:
        raise UnsupportedError("a constant that integers cannot hold")
    return result


def reach(x: Value) -> float:
    """The largest size that its real values can have."""
    if x.data is not None:
        return float(abs(reals(x)).max(initial=0))
    given, limits = per_tensor(x), np.iinfo(x.dtype)
    return given.scale * max(limits.max - given.zero_point, given.zero_point - limits.min)


def weights(x: Value, weight: Value) -> Value:
    """Output channels come first. uint8 needs one scale, and the signed types need int8 with no zero point."""
    given, _ = weight.type.quantization, per_tensor(x)
    if given is None or given.axis not in (None, 0):
        raise UnsupportedError("weights that are not quantized by output channel")
    if x.dtype == UINT8:
        return requantized(weight, retyped(weight.type.with_quantization(per_tensor(weight)), UINT8))
    if weight.dtype == INT8 and not any(given.zero_points):
        return weight
    if weight.data is None:
        raise UnsupportedError("computed weights with a zero point")
    steps = weight.data.astype(INT64) - given.arrays(weight.rank)[1]
    if not np.array_equal(steps, steps.astype(INT8)):
        raise UnsupportedError("weights that are not symmetric in 8 bits")
    return labelled(steps.astype(INT8), Quantization(given.scales, 0, given.axis), weight.name)


def bias_for(x: Value, weight: Value, bias: Value | None) -> Value:
    """Zeros for none. With integers, it counts the steps of the sums."""
    channels = weight.type.sized({})[0]
    if not (x.type.quantization and weight.type.quantization):
        return constant(np.zeros(channels, x.dtype)) if bias is None else bias
    scales = x.type.quantization.scale * np.array(weight.type.quantization.scales)
    quantization = Quantization(scales.clip(np.finfo(FLOAT32).smallest_subnormal), 0, axis=0)
    dtype = INT32 if x.dtype != INT16 or (bias is not None and bias.dtype == INT32) else INT64
    if bias is None:
        return labelled(np.zeros(channels, dtype), quantization)
    if bias.data is None:
        raise UnsupportedError("a computed bias")
    steps = bias.data.astype(FLOAT64)
    if given := bias.type.quantization:
        own, zeros = given.arrays(bias.rank)
        ratio = own.ravel() / scales
        steps = (steps - zeros).ravel() * (1 if np.allclose(ratio, 1, rtol=1e-5, atol=0) else ratio)
    else:
        steps = steps.ravel() / scales
    if not (abs(steps) <= np.iinfo(dtype).max).all():
        raise UnsupportedError("a bias that overflows the sums")
    return labelled(np.broadcast_to(np.rint(steps).astype(dtype), channels), quantization, bias.name)
