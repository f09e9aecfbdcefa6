"""What ONNX Runtime's quantizer and optimizer write. Most are a standard operator between the two conversions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import channels_first, channels_last, transposed
from opsmith.formats.onnx.extensions import Ints, extension, plus, shaped
from opsmith.formats.onnx.operands import with_rank
from opsmith.formats.onnx.translations.integer_products import folded, product, product_scale, requantized
from opsmith.formats.onnx.translations.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    quantize_linear,
)
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value, as_results, constant
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, DType

_PREFIX = "com.microsoft.QLinear"
_OPSET = 13
_MOST_INPUTS = 2**31

extension("com.microsoft.QuantizeLinear", 3, axis=int)(quantize_linear)
extension("com.microsoft.DequantizeLinear", 3, axis=int)(dequantize_linear)


@extension(f"{_PREFIX}Add", 8)
@extension(f"{_PREFIX}Mul", 8)
def binary(node: SourceNode) -> Value:
    return _rounded(
        node, _standard(node, broadcasting.aligned([_real(node, 0), _real(node, 3)])), 6, node.input(0).dtype
    )


@extension(f"{_PREFIX}Where", 9)
def where(node: SourceNode) -> Value:
    inputs = broadcasting.aligned([node.input(0), _real(node, 1), _real(node, 4)])
    return _rounded(node, _standard(node, inputs), 7, node.input(1).dtype)


@extension(f"{_PREFIX}Sigmoid", 5)
@extension(f"{_PREFIX}LeakyRelu", 5, alpha=float)
@extension(f"{_PREFIX}Softmax", 5, axis=int, opset=int)
def unary(node: SourceNode) -> Value:
    if node.kind.endswith("Softmax"):
        node = replace(node, attributes={"axis": -1, **node.attributes})
    return _rounded(node, _standard(node, [_real(node, 0)], node.attribute("opset", _OPSET)), 3, node.input(0).dtype)


@extension(f"{_PREFIX}GlobalAveragePool", 5, channels_last=int)
@extension(
    f"{_PREFIX}AveragePool",
    5,
    auto_pad=str,
    **dict.fromkeys(("ceil_mode", "channels_last", "count_include_pad"), int),
    **dict.fromkeys(("kernel_shape", "pads", "strides", "dilations"), Ints),
)
def pool(node: SourceNode) -> Value:
    dtype, x = with_rank(node, 0, 3).dtype, _real(node, 0)
    if node.attribute("channels_last", 0):
        return _rounded(node, channels_last(_standard(node, [channels_first(x)])), 3, dtype)
    return _rounded(node, _standard(node, [x]), 3, dtype)


@extension(f"{_PREFIX}Concat", _MOST_INPUTS, axis=int)
def concat(node: SourceNode) -> Value:
    if len(node.inputs) < 5 or len(node.inputs) % 3 != 2:
        raise Error(f"it takes a scale and a zero point, and then three inputs for each part; not {len(node.inputs)}")
    parts = [_real(node, position) for position in range(2, len(node.inputs), 3)]
    return _rounded(node, _standard(node, parts), 0, node.input(2).dtype)


@extension("com.microsoft.QGemm", 9, alpha=float, transA=int, transB=int)
def gemm(node: SourceNode) -> Value:
    a, b = (
        transposed(with_rank(node, position, 2, 2), (1, 0) if node.attribute(f"trans{name}", 0) else (0, 1))
        for position, name in ((0, "A"), (3, "B"))
    )
    bias, scale = shaped(node, 6, 0, 1, 2), node.optional(7)
    if scale is not None and node.attribute("alpha", 1.0) == 1:
        y = folded(node, lambda a, b, *term: plus(a @ b, *term) if term else a @ b, a, b, 1, bias, scale, node.input(8))
        if y is not None:
            return y
    total = product(a, node.optional(2), b, node.optional(5), bias)
    factor = product_scale(a, node.input(1) * node.attribute("alpha", 1.0), b, node.input(4))
    if scale is None:
        return total.astype(FLOAT32) * factor
    return requantized(total, factor, scale, node.input(8))


@extension("com.microsoft.MatMulIntegerToFloat", 7)
def matmul_to_float(node: SourceNode) -> Value:
    a, b, a_scale, b_scale = map(node.input, range(4))
    total = product(a, node.optional(4), b, node.optional(5))
    y = total.astype(FLOAT32) * product_scale(a, a_scale, b, b_scale)
    return plus(y if a_scale.dtype == FLOAT32 else y.astype(a_scale.dtype), shaped(node, 6, 1))


@extension("com.microsoft.DynamicQuantizeMatMul", 5)
def dynamic_matmul(node: SourceNode) -> Results:
    a, scale, zero = as_results(dynamic_quantize_linear(node))
    inputs = a, node.input(1), scale, node.input(2), zero, node.optional(3), node.optional(4)
    return matmul_to_float(replace(node, inputs=inputs))


def _standard(node: SourceNode, inputs: Sequence[Value], version: int = _OPSET) -> Value:
    kind = node.kind.removeprefix(_PREFIX)
    return as_results(registry.translations["onnx", kind](replace(node, kind=kind, version=version, inputs=inputs)))[0]


def _real(node: SourceNode, position: int) -> Value:
    """The input that has its scale and its zero point after it."""
    return _converted(dequantize_linear, node.input(position), node.input(position + 1), node.optional(position + 2))


def _rounded(node: SourceNode, y: Value, position: int, dtype: DType) -> Value:
    """`position` is that of the output's scale."""
    zero = node.optional(position + 1)
    return _converted(quantize_linear, y, node.input(position), constant(np.zeros((), dtype)) if zero is None else zero)


def _converted(translation: registry.Translation, x: Value, scale: Value, zero: Value | None) -> Value:
    for parameter in (scale, zero):
        if parameter is not None and parameter.type.size != 1:
            raise Error(f"a scale or a zero point must be one number, not {parameter.type}")
    return as_results(translation(SourceNode("", _OPSET, {}, [x, scale, zero], 1)))[0]
