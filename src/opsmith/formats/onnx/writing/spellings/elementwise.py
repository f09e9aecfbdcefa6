"""Element-wise operators whose names or details differ."""

import math
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.writing.nodes import number, result, spelt_as, standard
from opsmith.formats.spelling import TargetNode, rewrites, spells
from opsmith.ir.graph import Node, Value
from opsmith.ir.types import is_float
from opsmith.ops.activations import Clip, PRelu, Relu, Tanh
from opsmith.ops.arithmetic import Cast, Div, Maximum, Minimum, Mod, Sub
from opsmith.ops.bits import BitCast, BitwiseXor, LeftShift, RightShift
from opsmith.ops.functions import Exp, Expm1, Log, Log1p, Pow, Reciprocal, Rsqrt, Sqrt
from opsmith.ops.logic import Equal, LogicalXor, Where
from opsmith.ops.quantized.operations import Identity, SquaredDifference

_NAMES = {Sub: "Sub", Maximum: "Max", Minimum: "Min", Pow: "Pow"}


@spells("onnx", *_NAMES)
def renamed(node: Node) -> list[TargetNode]:
    op: Any = node.op
    return spelt_as(node, _NAMES[type(op)], *node.inputs)


@spells("onnx", Clip)
def clip(node: Node) -> list[TargetNode]:
    op: Any = node.op
    bounds = (None if math.isinf(it) and it * sign > 0 else it for it, sign in ((op.low, -1), (op.high, 1)))
    x = node.inputs[0]
    return spelt_as(node, "Clip", x, *(None if bound is None else number(bound, x) for bound in bounds))


@spells("onnx", Cast)
def cast_(node: Node) -> list[TargetNode]:
    dtype = node.outputs[0].dtype
    saturate = 0 if dtype.name.startswith("float8") else None
    return spelt_as(node, "Cast", *node.inputs, to=names.code(dtype), saturate=saturate)


@spells("onnx", BitCast)
def bit_cast(node: Node) -> list[TargetNode]:
    (x,), (y,) = node.inputs, node.outputs
    wraps = x.dtype.kind in "iub" and y.dtype.kind in "iub"
    return spelt_as(node, "Cast" if wraps else "BitCast", x, to=names.code(y.dtype))


@rewrites("onnx", Cast, BitCast, Identity)
def unchanged(op: Cast | BitCast | Identity, x: Value) -> Value | None:
    return x if isinstance(op, Identity) or x.dtype.name == op.dtype else None


@rewrites("onnx", Relu)
def relu(op: Relu, x: Value) -> Value | None:
    return None if is_float(x.dtype) else Maximum()(x, 0)


@rewrites("onnx", PRelu)
def prelu(op: PRelu, x: Value, slope: Value) -> Value | None:
    """In ONNX only the slope broadcasts."""
    is_plain = is_float(x.dtype) and op.infer(x.type, slope.type) == x.type
    return None if is_plain else Where()(x < 0, x * slope, x)


@rewrites("onnx", Div, Mod)
def division(op: Div | Mod, a: Value, b: Value) -> Value | None:
    """Runtimes stop at an integer divisor of zero. For floats, ONNX has only the remainder with the sign of `a`."""
    if not is_float(a.dtype) and (b.data is None or not b.data.all()):
        is_zero, fmod = Equal()(b, 0), op.fmod if isinstance(op, Mod) else None
        return Where()(is_zero, 0, standard(op.kind, [a, Where()(is_zero, 1, b)], result(op, a, b), fmod=fmod))
    if isinstance(op, Div) or op.fmod or not is_float(a.dtype):
        return None
    rest = Mod(fmod=True)(a, b)
    return Where()(~Equal()(rest, 0) & LogicalXor()(rest < 0, b < 0), rest + b, rest)


@rewrites("onnx", Rsqrt)
def rsqrt(op: Rsqrt, x: Value) -> Value:
    return Reciprocal()(Sqrt()(x))


@rewrites("onnx", Expm1)
def expm1(op: Expm1, x: Value) -> Value:
    """The same value, with no subtraction to lose a small one."""
    wide = widened(x)
    return cast(Tanh()(wide / 2) * (Exp()(wide) + 1), x.dtype)


@rewrites("onnx", Log1p)
def log1p(op: Log1p, x: Value) -> Value:
    """The second factor undoes the rounding of 1 + x."""
    wide = widened(x)
    total = wide + 1
    corrected = Log()(total) * Where()(abs(wide) < 1, wide / (total - 1), 1)
    return cast(Where()(Equal()(total, 1), wide, corrected), x.dtype)


@rewrites("onnx", SquaredDifference)
def squared_difference(op: SquaredDifference, a: Value, b: Value) -> Value:
    return (a - b) ** 2


@rewrites("onnx", LeftShift, RightShift)
def shift(op: LeftShift | RightShift, x: Value, count: Value) -> Value | None:
    """BitShift takes unsigned integers, and counts below their width."""
    bits, unsigned = 8 * x.dtype.itemsize, np.dtype(np.uint64 if x.dtype.itemsize > 4 else np.uint32)

    def shifted(y: Value, direction: str) -> Value:
        operands = [cast(y, unsigned), cast(Minimum()(Maximum()(count, 0), bits - 1), unsigned)]
        moved = cast(standard("BitShift", operands, result(op, *operands), direction=direction), x.dtype)
        if count.data is not None and ((count.data >= 0) & (count.data < bits)).all():
            return moved
        return Where()((count >= 0) & (count < bits), moved, 0)

    if isinstance(op, LeftShift):
        return shifted(x, "LEFT")
    if x.dtype.kind == "u":
        return shifted(x, "RIGHT")
    signs = -cast(x < 0, x.dtype)  # all ones or all zeros, so a negative number is shifted as its complement
    return BitwiseXor()(shifted(BitwiseXor()(x, signs), "RIGHT"), signs)
