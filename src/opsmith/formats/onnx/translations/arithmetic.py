"""Element-wise arithmetic and Gemm."""

import functools
import math
import operator

from opsmith.formats.meanings.building import cast, power, reshaped, transposed, widened
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT64, INT64, is_float
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import LeftShift, RightShift
from opsmith.ops.functions import Pow
from opsmith.ops.logic import Equal
from opsmith.ops.matmul import MatMul


@translates("onnx", "Sum", "Mean", "Max", "Min")
def variadic(node: SourceNode) -> Value:
    combine = {"Max": Maximum(), "Min": Minimum()}.get(node.kind, operator.add)
    first, others = node.input(0), node.all_inputs()[1:]
    if node.kind == "Mean":
        return cast(functools.reduce(combine, map(widened, others), widened(first)) / (1 + len(others)), first.dtype)
    return functools.reduce(combine, others, first)


@translates("onnx", "Pow")
def pow_(node: SourceNode) -> Value:
    x, exponent = node.input(0), node.input(1)
    if exponent.data is not None and exponent.data.size == 1:
        number = exponent.data.item()
        if is_float(x.dtype) or (number >= 1 and float(number).is_integer()):
            return reshaped(cast(power(widened(x), number), x.dtype), conditions.broadcast(x.shape, exponent.shape))
    if not is_float(x.dtype) and not is_float(exponent.dtype):
        wide = x.dtype if x.dtype == exponent.dtype else INT64
        return cast(Pow()(cast(x, wide), cast(exponent, wide)), x.dtype)
    base = widened(x) if is_float(x.dtype) else cast(x, FLOAT64)
    return cast(Pow()(base, cast(exponent, base.dtype)), x.dtype)


@translates("onnx", "BitShift")
def bit_shift(node: SourceNode) -> Value:
    if (direction := node.attribute("direction")) not in ("LEFT", "RIGHT"):
        raise Error(f"direction must be LEFT or RIGHT, not {direction!r}")
    return (LeftShift if direction == "LEFT" else RightShift)()(node.input(0), node.input(1))


@translates("onnx", "IsNaN")
def is_nan(node: SourceNode) -> Value:
    x = widened(node.input(0))
    return ~Equal()(x, x)


@translates("onnx", "IsInf")
def is_inf(node: SourceNode) -> Value:
    x = widened(node.input(0))
    # Nothing equals NaN.
    high = math.inf if node.attribute("detect_positive", 1) else math.nan
    low = -math.inf if node.attribute("detect_negative", 1) else math.nan
    return Equal()(x, high) | Equal()(x, low)


@translates("onnx", "Gemm")
def gemm(node: SourceNode) -> Value:
    a = with_rank(node, 0, 2, 2) if node.version < 29 else with_rank(node, 0, 1)
    b, c = with_rank(node, 1, 2, 2), node.optional(2)
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if node.attribute("transA", 0) and a.rank > 1:
        a = transposed(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
    b = transposed(b, (1, 0)) if node.attribute("transB", 0) else b
    product: Value = MatMul()(a, b)
    y = product if alpha == 1 else product * alpha
    if c is None or beta == 0:
        return y
    y = y + (c if beta == 1 else c * beta)
    if y.rank != product.rank or any(old == 1 and new != 1 for old, new in zip(product.shape, y.shape, strict=True)):
        raise Error(f"C is {c.type}, which does not broadcast to the product, {product.type}")
    return y
