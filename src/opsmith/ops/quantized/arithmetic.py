"""Arithmetic and rectifiers on integers. ONNX defines these by real values, so it needs few of them."""

import math
from typing import Any

import numpy as np

from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32
from opsmith.ops.activations import Clip, LeakyRelu, PRelu, Relu
from opsmith.ops.arithmetic import Abs, Add, Div, Maximum, Minimum, Mul, Sub
from opsmith.ops.concat import Concat
from opsmith.ops.logic import Where
from opsmith.ops.pool import MaxPool
from opsmith.ops.quantized import fixed
from opsmith.ops.quantized.conversion import Dequantize, Quantize, relabelled
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.quantized.operations import Identity, SquaredDifference
from opsmith.ops.quantized.scaling import SMALL, centred, finished, rescaled, tflite_parameters
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Min
from opsmith.ops.requantize import Requantize, fixed_point


@integer_form(Add, Sub, SquaredDifference)
def _sum(op: Add | Sub | SquaredDifference, node: Quantized, a: Value, b: Value) -> Value | None:
    """Both go to one fine scale first."""
    is_squared, is_wide = isinstance(op, SquaredDifference), node.dtype == "int16"
    if not (parameters := tflite_parameters(node, a, b)) or (is_squared and is_wide):
        return None
    qa, qb, output = parameters
    common, fineness = 2 * max(qa.scale, qb.scale), 2 ** (7 if is_squared else 15 if is_wide else 20)
    y = op(*(rescaled(centred(x, q) * fineness, q.scale / common) for x, q in ((a, qa), (b, qb))))
    step = (common / fineness) ** (1 + is_squared)
    return finished(node, y, step / output.scale) if step < output.scale else None


@integer_form(Add, Sub)
def _sum_by_shifts(op: Add | Sub, node: Quantized, a: Value, b: Value) -> Value | None:
    """For int16 whose scales are all powers of two, LiteRT rounds the finer input to the other's scale."""
    if not (parameters := tflite_parameters(node, a, b)) or (node.dtype, node.rounding) != ("int16", "litert"):
        return None
    qa, qb, output = parameters
    if (
        any(q.zero_point or math.frexp(q.scale)[0] != 0.5 for q in parameters)
        or max(qa.scale, qb.scale) != output.scale
    ):
        return None
    shifted = Requantize(dtype="int32", rounding="float64")
    return node.clamped(op(*(shifted(centred(x, q), np.array(q.scale / output.scale)) for x, q in ((a, qa), (b, qb)))))


@integer_form(Mul)
def _product(op: Mul, node: Quantized, a: Value, b: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, a, b)):
        return None
    qa, qb, output = parameters
    return finished(node, centred(a, qa) * centred(b, qb), qa.scale * qb.scale / output.scale)


@integer_form(Div)
def _quotient(op: Div, node: Quantized, a: Value, b: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, a, b)):
        return None
    qa, qb, output = parameters
    factors = fixed_point(qa.scale / (qb.scale * output.scale))
    return node.clamped(_divided(centred(a, qa), centred(b, qb), *factors) + output.zero_point)


@fixed.exact
def _divided(xp: Any, a: Any, b: Any, multiplier: Any, shift: Any) -> Any:
    """A zero divisor saturates, as it does in floats."""
    a = xp.where(b < 0, -a, a)
    inverse, bits = fixed.reciprocal(xp, xp.maximum(abs(b), 1))
    room = fixed.leading_zeros(a ^ (a >> 63)) - 1
    quotient = fixed.scaled(xp, fixed.times(a << room, inverse), multiplier, xp.clip(shift - bits - room, -62, 0))
    return xp.where(b == 0, a << 32, quotient)


@integer_form(Identity)
def _requantized(op: Identity, node: Quantized, x: Value) -> Value | None:
    given, output = node.inputs[0], node.output
    if not (given and output and node.is_per_tensor) or {node.dtype, x.dtype.name} - {*SMALL, "int32"}:
        return None
    if given.scale == output.scale and x.dtype.itemsize < 4 and node.dtype in SMALL:
        return node.clamped(centred(x, given) + output.zero_point)
    return None if node.scales_in_floats else finished(node, centred(x, given), given.scale / output.scale)


@integer_form(Relu, Clip)
def _clipped(op: Relu | Clip, node: Quantized, x: Value) -> Value | None:
    ends = (op.low, op.high) if isinstance(op, Clip) else (0, math.inf)
    if not (node.is_per_tensor and ends[0] <= ends[1]):
        return None
    low, high = np.clip(ends, node.low, node.high)
    node = node.replace(low=low, high=high)
    if node.is_like_output(x, node.inputs[0]):
        return node.clamped(x)
    if not (parameters := tflite_parameters(node, x)):
        return None
    given, output = parameters
    return finished(node, centred(x, given), given.scale / output.scale)


@integer_form(Abs)
def _absolute(op: Abs, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)):
        return None
    given, output = parameters
    return finished(node, abs(centred(x, given)), given.scale / output.scale)


@integer_form(LeakyRelu)
def _leaky(op: LeakyRelu, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or not math.isfinite(op.alpha):
        return None
    given, output = parameters
    steps = centred(x, given)
    leak = rescaled(steps, given.scale * abs(float(np.float32(op.alpha))) / output.scale)
    y = Where()(steps < 0, -leak if op.alpha < 0 else leak, rescaled(steps, given.scale / output.scale))
    return node.clamped(y + output.zero_point)


@integer_form(PRelu)
def _sloped(op: PRelu, node: Quantized, x: Value, slope: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or slope.dtype.name not in SMALL:
        return None
    given, slopes, output = parameters
    steps = centred(x, given)
    leak = finished(node, steps * centred(slope, slopes), given.scale * slopes.scale / output.scale)
    return Where()(steps < 0, leak, finished(node, steps, given.scale / output.scale))


@integer_form(Maximum, Minimum, Max, Min, MaxPool)
def _selected(op: Any, node: Quantized, *inputs: Value) -> Value | None:
    """Integers are in the order of their real values."""
    is_alike = node.is_per_tensor and all(map(node.is_like_output, inputs, node.inputs))
    return node.clamped(op(*inputs)) if is_alike else None


@integer_form(ArgMax, ArgMin)
def _found(op: ArgMax | ArgMin, node: Quantized, x: Value) -> Value | None:
    return op(x) if node.inputs[0] and node.inputs[0].axis is None else None


@integer_form(Concat)
def _joined(op: Concat, node: Quantized, *inputs: Value) -> Value | None:
    """Each part is converted by itself, and so can be written straight into its place."""
    output = node.output
    if not (output and node.is_per_tensor):
        return None

    def part(x: Value, given: Any) -> Value:
        if node.is_like_output(x, given):
            return node.clamped(x)
        if node.scales_in_floats:
            return node.rounded(Dequantize(quantization=given)(x))
        scale = np.float32(given.scale) * (1 / np.float32(output.scale))
        whole = Quantize(dtype=node.dtype, quantization=Quantization(1, output.zero_point))
        return node.clamped(relabelled(whole(x.astype(FLOAT32) * scale - np.float32(given.zero_point) * scale), None))

    return op(*map(part, inputs, node.inputs))
