"""What ONNX Runtime's optimizers fuse, other than attention. Each is taken apart, for our own passes to fuse."""

from dataclasses import replace

import numpy as np

from opsmith.formats.meanings.building import cast, power, reshaped, transposed, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.extensions import Floats, Ints, extension, plus, refuse_other_than, shaped
from opsmith.formats.onnx.operands import with_rank
from opsmith.formats.onnx.translations.arithmetic import gemm
from opsmith.formats.onnx.translations.windows import conv
from opsmith.ir import dims, registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, as_results, constant
from opsmith.ir.source import SourceNode
from opsmith.ir.types import INT32
from opsmith.ops.activations import Gelu, Sigmoid
from opsmith.ops.functions import Rsqrt
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal
from opsmith.ops.normalization import Standardize
from opsmith.ops.reduce import Mean, Sum
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand

# The standard operators that may be fused, each with its attributes in the order that FusedConv lists them.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
_OPSET_WITH_ATTRIBUTES = 10  # later, Clip takes inputs


@extension("com.microsoft.Gelu", 1)
@extension("com.microsoft.BiasGelu", 2)
def gelu(node: SourceNode) -> Value:
    return Gelu()(plus(node.input(0), shaped(node, 1, 1)))


@extension("com.microsoft.FastGelu", 2)
def fast_gelu(node: SourceNode) -> Value:
    return Gelu(approximate="tanh")(plus(node.input(0), shaped(node, 1, 1)))


@extension("com.microsoft.QuickGelu", 1, alpha=float)
def quick_gelu(node: SourceNode) -> Value:
    x, alpha = node.input(0), node.attribute("alpha", 1.702)
    return x * Sigmoid()(x if alpha == 1 else x * alpha)


@extension("com.microsoft.BiasSplitGelu", 2)
def bias_split_gelu(node: SourceNode) -> Value:
    x = with_rank(node, 0, 3, 3) + with_rank(node, 1, 1, 1)
    halves = reshaped(x, (*x.shape[:2], 2, x.shape[2] // 2))
    return halves[:, :, 0] * Gelu()(halves[:, :, 1])


@extension("com.microsoft.BiasAdd", 3)
def bias_add(node: SourceNode) -> Value:
    return node.input(0) + with_rank(node, 1, 1, 1) + node.input(2)


@extension("com.microsoft.SkipLayerNormalization", 5, epsilon=float)
def skip_layer_normalization(node: SourceNode) -> Results:
    x, epsilon = _skipped(node, shaped(node, 4, 1)), node.attribute("epsilon", 1e-12)
    mean = Mean(axes=(-1,), keepdims=True)(widened(x))
    y = _layer_norm(x, with_rank(node, 2, 1, 1), shaped(node, 3, 1), epsilon)
    return [y, mean, _inverse_rms(widened(x) - mean, -1, epsilon), x]


@extension("com.microsoft.SkipSimplifiedLayerNormalization", 4, epsilon=float)
def skip_rms_normalization(node: SourceNode) -> Results:
    x = _skipped(node, shaped(node, 3, 1))
    factor = _inverse_rms(widened(x), -1, node.attribute("epsilon", 1e-12))
    no_mean = Expand(shape=factor.shape)(constant(np.zeros((), factor.dtype)))
    return [cast(widened(x) * factor, x.dtype) * with_rank(node, 2, 1, 1), no_mean, factor, x]


@registry.translates("onnx", "RMSNormalization")
@extension("SimplifiedLayerNormalization", 2, axis=int, epsilon=float, stash_type=int)
def rms_normalization(node: SourceNode) -> Results:
    x, scale, stash = node.input(0), node.input(1), names.dtype(node.attribute("stash_type", 1))
    wide = widened(cast(x, stash) if stash.itemsize > x.dtype.itemsize else x)
    factor = _inverse_rms(wide, node.attribute("axis", -1), node.attribute("epsilon", 1e-5))
    return [cast(wide * factor, scale.dtype) * scale, cast(factor, stash)]


@extension("com.microsoft.EmbedLayerNormalization", 9, epsilon=float, mask_index_type=int)
def embed_layer_normalization(node: SourceNode) -> Results:
    node.attribute("mask_index_type", 0)  # it only tells shape inference whether that output is there
    words, segments = with_rank(node, 0, 2, 2), shaped(node, 1, 2)
    mask, positions = shaped(node, 7, 2), shaped(node, 8, 2)
    x = Gather()(with_rank(node, 2, 2, 2), words)
    x = x + Gather()(with_rank(node, 3, 2, 2), Arange(length=words.shape[1])() if positions is None else positions)
    if segments is not None:
        x = x + Gather()(with_rank(node, 4, 2, 2), segments)
    if mask is None:
        lengths = Expand(shape=words.shape[:1])(constant(np.zeros((), INT32)))
    else:
        lengths = Sum(axes=(1,))(cast(Equal()(mask, 1), INT32))
    return [_layer_norm(x, with_rank(node, 5, 1, 1), shaped(node, 6, 1), node.attribute("epsilon", 1e-12)), lengths, x]


@extension("com.microsoft.FusedMatMul", 2, alpha=float, transA=int, transB=int, transBatchA=int, transBatchB=int)
def fused_matmul(node: SourceNode) -> Value:
    def operand(x: Value, letter: str) -> Value:
        if node.attribute(f"transBatch{letter}", 0) and x.rank > 2:
            x = transposed(x, (*range(1, x.rank - 1), 0, x.rank - 1))
        return x.swapaxes(-1, -2) if node.attribute(f"trans{letter}", 0) and x.rank > 1 else x

    y, alpha = operand(node.input(0), "A") @ operand(node.input(1), "B"), node.attribute("alpha", 1.0)
    return y if alpha == 1 else y * alpha


@extension(
    "com.microsoft.FusedGemm",
    3,
    **dict.fromkeys(("alpha", "beta", "activation_alpha", "activation_beta", "activation_gamma"), float),
    transA=int,
    transB=int,
    activation=str,
)
def fused_gemm(node: SourceNode) -> Results:
    given = [name for name in ("alpha", "beta", "gamma") if f"activation_{name}" in node.attributes]
    (y,) = as_results(gemm(node))
    return _activated(node, y, {name: node.attribute(f"activation_{name}") for name in given})


@extension(
    "com.microsoft.FusedConv",
    4,
    **dict.fromkeys(("kernel_shape", "strides", "dilations", "pads"), Ints),
    group=int,
    auto_pad=str,
    activation=str,
    activation_params=Floats,
)
def fused_conv(node: SourceNode) -> Results:
    (y,) = as_results(conv(replace(node, inputs=node.inputs[:3])))
    y = plus(y, node.optional(3))
    parameters = _ACTIVATIONS.get(node.attribute("activation", ""), ())
    return _activated(node, y, dict(zip(parameters, node.attribute("activation_params", ()), strict=False)))


@extension("com.microsoft.MatMulNBits", 6, K=int, N=int, bits=int, block_size=int, accuracy_level=int)
def matmul_n_bits(node: SourceNode) -> Value:
    """The weights become floats, once."""
    refuse_other_than(node, weight_prepacked=0)
    node.attribute("accuracy_level", 0)  # the least that will do
    x, zero_points = node.input(0), node.optional(3)
    depth, width, block, bits = *map(node.attribute, ("K", "N", "block_size")), node.attribute("bits", 4)
    if bits not in (2, 4, 8) or node.optional(4) is not None:
        raise UnsupportedError("g_idx" if bits in (2, 4, 8) else f"bits={bits}")
    if min(depth, width, block) < 1:
        raise Error(f"K, N and block_size must be positive, not {depth}, {width} and {block}")
    blocks = dims.ceil_divide(depth, block)
    steps = widened(cast(reshaped(_unpacked(node.input(1), bits), (width, blocks, block)), x.dtype))
    if zero_points is None:
        steps = steps - 2 ** (bits - 1)
    else:
        zero_points = _unpacked(zero_points, bits) if zero_points.dtype == np.uint8 else zero_points
        steps = steps - cast(reshaped(reshaped(zero_points, (width, -1))[:, :blocks], (width, blocks, 1)), steps.dtype)
    weights = cast(steps * widened(reshaped(node.input(2), (width, blocks, 1))), x.dtype)
    return plus(x @ reshaped(weights, (width, blocks * block))[:, :depth].T, shaped(node, 5, 1))


def _skipped(node: SourceNode, bias: Value | None) -> Value:
    return plus(with_rank(node, 0, 2), bias) + with_rank(node, 1, 2)


def _layer_norm(x: Value, scale: Value, shift: Value | None, epsilon: float) -> Value:
    return plus(cast(Standardize(epsilon=epsilon)(widened(x)), x.dtype) * scale, shift)


def _inverse_rms(x: Value, first_axis: int, epsilon: float) -> Value:
    return Rsqrt()(Mean(axes=tuple(range(x.type.axis(first_axis), x.rank)), keepdims=True)(power(x, 2)) + epsilon)


def _activated(node: SourceNode, x: Value, attributes: dict[str, float]) -> Results:
    if not (kind := node.attribute("activation", "")):
        return x
    if kind not in _ACTIVATIONS:
        raise UnsupportedError(f"activation={kind!r}")
    return registry.translations["onnx", kind](SourceNode(kind, _OPSET_WITH_ATTRIBUTES, attributes, [x], 1))


def _unpacked(packed: Value, bits: int) -> Value:
    """The numbers in each byte, from its low bits up."""
    if packed.dtype != np.uint8:
        raise Error(f"packed numbers must be uint8, not {packed.type}")
    if packed.data is None:
        raise UnsupportedError("packed weights that are not constant")
    return constant(packed.data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1))
