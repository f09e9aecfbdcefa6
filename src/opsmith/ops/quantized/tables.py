"""Functions of one input, as tables. Any element-wise operator has one for 8 bits, a user's too."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT64, Array, DType, TensorType
from opsmith.ops.activations import Gelu, HardSwish, Sigmoid, Tanh
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.functions import Exp, Log, Rsqrt, Sqrt
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized import fixed
from opsmith.ops.quantized.conversion import Dequantize
from opsmith.ops.quantized.node import Quantized, evaluated, integer_form
from opsmith.ops.quantized.scaling import tflite_parameters
from opsmith.ops.requantize import fixed_point

Function = Callable[[Array], Array]


@integer_form(Elementwise)
def _any_function(op: Elementwise, node: Quantized, x: Value, *others: Value) -> Value | None:
    if others or op.symbols or not node.is_per_tensor or x.dtype.itemsize > 1:
        return None
    if node.scales_in_floats:
        return Lookup()(x, evaluated(node.in_floats, _every(x)))
    assert node.output
    with np.errstate(all="ignore"):
        return _looked_up(node, x, _nearest(_in_float32(op)(_reals(node, x)) * (1 / np.float32(node.output.scale))))


@integer_form(Exp, Log, Rsqrt, Gelu)
def _interpolated(op: Elementwise, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or node.dtype != "int16" or parameters[1].zero_point:
        return None
    (given, output), function = parameters, _in_float32(op)
    if isinstance(op, Log | Rsqrt):
        function = _positive(function, np.float32(output.scale) * (32767 if isinstance(op, Rsqrt) else -32768))
    return _looked_up(node, x, polyline(function, given.scale, given.zero_point, output.scale))


def polyline(function: Function, scale: float, zero_point: int, output_scale: float, dtype: DType = FLOAT32) -> Array:
    """A function of int16, the lowest first, as 512 straight pieces, each raised by half of its error in the middle."""
    (first, last), (least, most) = (
        step * (np.array([-32768, 32767], dtype) - zero) for step, zero in ((scale, zero_point), (output_scale, 0))
    )
    with np.errstate(all="ignore"):
        step, gain = (last - first) / 512, 65536 / (most - least)
        corners = first + np.arange(513, dtype=dtype) * step
        heights, middles = function(corners) * gain, _nearest(function(corners[:-1] + step / 2) * gain)
        starts = _nearest(heights[:-1])
        errors = _nearest((heights[1:] + starts) / 2) - middles
        points = np.append(starts - _nearest(errors / 2), _nearest(function(last[None]) * gain))
    points = np.nan_to_num(points, nan=32767).clip(-32768, 32767).astype(INT64)
    slopes = np.diff(points).astype(np.int16).astype(INT64)
    return (points[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)).astype(np.int16).ravel()


@integer_form(Sqrt)
def _root(op: Sqrt, node: Quantized, x: Value) -> Value | None:
    """LiteRT rounds it down."""
    if not (parameters := tflite_parameters(node, x)):
        return None
    return _looked_up(node, x, np.floor(np.sqrt(_reals(node, x).clip(0)) / np.float32(parameters[1].scale)))


@integer_form(Rsqrt)
def _inverse_root(op: Rsqrt, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or node.dtype == "int16":
        return None
    (given, output), steps = parameters, _every(x).astype(INT64) - parameters[0].zero_point
    multiplier, shift = fixed.inverse_root(np, steps.clip(1))
    roots = fixed.scaled(np, np.int64(1), multiplier, shift + 20)
    multiplier, shift = fixed_point(1 / float(np.sqrt(np.float32(given.scale)) * np.float32(output.scale)))
    return _looked_up(node, x, np.where(steps > 0, fixed.scaled(np, roots, int(multiplier), int(shift) - 20), 2**16))


@integer_form(HardSwish)
def _hard_swish(op: HardSwish, node: Quantized, x: Value) -> Value | None:
    """TFLite computes it in 16-bit fixed point."""
    if not (parameters := tflite_parameters(node, x)) or node.dtype == "int16":
        return None
    given, output = parameters

    def times(y: Array, scale: np.float32) -> tuple[Array, int]:
        multiplier, shift = map(int, fixed_point(scale))
        y = (y << max(shift - 1, 0)).clip(-32768, 32767)
        return (y * min((multiplier + 2**15) >> 16, 32767) + 2**14) >> 15, shift

    fine = (_every(x).astype(INT64) - given.zero_point) << 7
    line, line_shift = times(fine, np.float32(given.scale / 128 / output.scale))
    gate, gate_shift = times(fine, np.float32(given.scale * 256 / 3))
    if line_shift > 0:
        return None
    gate = (2 * gate).clip(-32768, 32767) if gate_shift > 0 else fixed.halved(gate, -gate_shift)
    return _looked_up(node, x, fixed.halved(np.trunc(((gate + 2**15) >> 1) * line / 2**15).astype(INT64), -line_shift))


@integer_form(Sigmoid, Tanh)
def _squashed(op: Sigmoid | Tanh, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)):
        return None
    (given, output), is_tanh = parameters, isinstance(op, Tanh)
    steps = _every(x).astype(INT64) - given.zero_point
    if node.dtype == "int16" and (output, given.zero_point) == (Quantization(2**-15), 0) and given.scale < 4:
        return _looked_up(node, x, squashed_int16(steps, given.scale, is_tanh=is_tanh))
    usual = Quantization(2**-7) if is_tanh else Quantization(2**-8, -128)
    if (node.rounding, node.dtype, output) != ("micro", "int8", usual):
        return None
    multiplier, shift = map(int, fixed_point(min(given.scale, 7.5) * 2**27))
    size = fixed.scaled(np, -abs(steps).clip(0, (15 << 27 >> max(shift, 0)) + 1), multiplier, shift).clip(-fixed.ONE)
    if is_tanh:
        whole = fixed.doubled(np, fixed.two_over_one_plus(np, fixed.exponential(size, 5)) - fixed.number(1, 2), 2)
        return _looked_up(node, x, np.sign(steps) * fixed.halved(whole, 24))
    whole = fixed.one_over_one_plus(np, fixed.exponential(size, 4))
    return _looked_up(node, x, fixed.halved(np.where(steps < 0, fixed.ONE - whole, whole), 23))


def squashed_int16(steps: Array, scale: float, *, is_tanh: bool) -> Array:
    """Both functions are read, in steps of 2^-15, from the straight pieces of one sigmoid."""
    exponent = round(math.log2(scale))
    if abs(math.log2(scale) - exponent) < 1e-3 and exponent in ((-12, -11) if is_tanh else (-12,)):
        scale = 2.0**exponent
    shift = next(shift for shift in range(32) if shift == 31 or scale * 3 * 2 ** (12 + shift) > 32767 / 2)
    position = (steps * int(scale * 3 * 2 ** (12 + shift)) + (1 << shift >> 1)) >> shift
    bits = 8 if is_tanh else 9
    piece, within = np.divmod(abs(position), 1 << bits)
    corners = _sigmoid_corners()
    left, right = corners[piece.clip(0, 254)], corners[piece.clip(0, 254) + 1]
    height = np.where(piece < 255, (left << bits) + within * (right - left), 0xFFFF00 if is_tanh else 0x7FFF << 10)
    if is_tanh:
        return np.where(position >= 0, height - 2**23 + 128, 2**23 - height + 127) >> 8
    return np.where(position >= 0, height + 512, 2**25 - height + 511) >> 10


def _sigmoid_corners() -> Array:
    """sigmoid(n / 24) in 16 bits, raised to centre the error of the straight pieces between them."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + part) / 24)) for part in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(INT64)


def _in_float32(op: Elementwise) -> Function:
    """The function as C computes it: in float32, with library functions that round correctly."""

    def library(function: Callable[..., Any], x: Array) -> Array:
        return function(x.astype(FLOAT64)).astype(FLOAT32)

    if type(op) is Sigmoid:
        return lambda x: 1 / (1 + library(np.exp, -x))
    if type(op) is Log:
        return lambda x: library(np.log, x.clip(0))
    if type(op) is Rsqrt:
        return op.reference
    if type(op) is Gelu and op.approximate == "none":
        return lambda x: 0.5 * x * library(np.vectorize(math.erfc), x * -math.sqrt(0.5))
    if type(op) is Gelu:
        return lambda x: 0.5 * x * (1 + library(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    wide = FLOAT64 if "float64" in op.dtypes else FLOAT32
    return lambda x: op.evaluate([x.astype(wide)], [TensorType.of(x)])[0]


def _positive(function: Function, otherwise: Any) -> Function:
    return lambda x: np.where(x > 0, function(x), otherwise)


def _every(x: Value) -> Array:
    """Each integer of its type, the lowest first."""
    return np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1).astype(x.dtype)


def _reals(node: Quantized, x: Value) -> Array:
    return Dequantize(quantization=node.inputs[0]).reference(_every(x))


def _nearest(x: Array) -> Array:
    """Ties go away from zero."""
    return np.trunc(x.astype(FLOAT64) + np.copysign(0.5, x)).astype(x.dtype)


def _looked_up(node: Quantized, x: Value, steps: Array) -> Value:
    """`steps` are from the output's zero point."""
    assert node.output
    table = np.nan_to_num(steps.astype(FLOAT64)).clip(-(2**60), 2**60).astype(INT64) + node.output.zero_point
    return Lookup()(x, table.clip(*node.bounds).astype(node.dtype))
