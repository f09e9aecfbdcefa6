"""What ONNX Runtime's optimizers fuse, other than attention."""

import math

import numpy as np
import pytest

import opsmith
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import Builder, check, load, single
from tests.support import integers, normal, pick

MICROSOFT = {"domain": "com.microsoft"}


def sometimes(rng, array):
    return pick(rng, [None, array])


@pytest.mark.parametrize(
    ("kind", "has_bias", "options"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelus(rng, kind, has_bias, options):
    check(single(kind, 3 * normal(rng, 2, 5, 19), *[normal(rng, 19)] * has_bias, **options, **MICROSOFT))


def test_diffusion_layers(rng):
    """ONNX Runtime only runs these on a GPU."""
    x, bias, skip = normal(rng, 2, 3, 10), normal(rng, 10), normal(rng, 2, 3, 10)
    check(single("BiasAdd", x, bias, skip, **MICROSOFT), expected=[x + bias + skip])
    value, gate = np.split(x + bias, 2, -1)
    expected = value * gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    check(single("BiasSplitGelu", x, bias, **MICROSOFT), expected=[expected.astype(np.float32)])


@pytest.mark.seeds(5)
@pytest.mark.parametrize("kind", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalization(rng, kind):
    shape, builder = (*integers(rng, 1, 4, 2), rng.integers(5, 40).item()), Builder()
    x, skip = builder.input(normal(rng, *shape), ("b", *shape[1:])), normal(rng, *pick(rng, [shape, shape[1:]]))
    terms = [sometimes(rng, normal(rng, shape[2])) for _ in range(1 if "Simplified" in kind else 2)]
    options = pick(rng, [{}, {"epsilon": 0.5}])
    builder.node(kind, x, builder.input(skip), normal(rng, shape[2]), *terms, outputs=4, **options, **MICROSOFT)
    check(builder)


@pytest.mark.seeds(3)
@pytest.mark.parametrize(("kind", "opset"), [("SimplifiedLayerNormalization", 14), ("RMSNormalization", 23)])
def test_rms_normalization(rng, seed, kind, opset):
    x, axis = normal(rng, *integers(rng, 2, 9, 3)), (-1, 1, 2)[seed % 3]
    options = pick(rng, [{}, {"epsilon": 0.5}])
    check(single(kind, x, normal(rng, *x.shape[axis:]), opset=opset, axis=axis, outputs=1 + (opset < 23), **options))


@pytest.mark.seeds(5)
def test_embed_layer_normalization(rng):
    (batch, length), builder, has_segments = integers(rng, 1, 5, 2), Builder(), rng.random() < 0.5
    words, segments, positions = (rng.integers(0, n, (batch, length), np.int32) for n in (11, 2, 7))
    mask = (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype(np.int32)
    builder.EmbedLayerNormalization(
        builder.input(words, ("b", "n")),
        builder.input(segments, ("b", "n")) if has_segments else None,
        normal(rng, 11, 20),
        normal(rng, 7, 20),
        normal(rng, 2, 20) if has_segments else None,
        normal(rng, 20),
        normal(rng, 20),
        sometimes(rng, mask),
        sometimes(rng, pick(rng, [positions, positions[:1]])),
        outputs=3,
        **MICROSOFT,
    )
    check(builder)


@pytest.mark.seeds(8)
def test_fused_matmul(rng):
    (rows, depth, columns), batch, builder = integers(rng, 2, 9, 3), integers(rng, 2, 3, rng.integers(1, 3)), Builder()
    options = {name: rng.integers(2).item() for name in ("transA", "transB", "transBatchA", "transBatchB")}

    def operand(letter, *matrix):
        x = normal(rng, *batch, *matrix[:: -1 if options[f"trans{letter}"] else 1])
        return builder.input(np.moveaxis(x, -2, 0).copy() if options[f"transBatch{letter}"] else x)

    a, b = operand("A", rows, depth), operand("B", depth, columns)
    builder.FusedMatMul(a, b, alpha=pick(rng, [1.0, 0.25]), **options, **MICROSOFT)
    check(builder)


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Softsign", {}),
        ("LeakyRelu", {"activation_alpha": 0.3}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 0.3, "activation_gamma": 0.7}),
    ],
)
def test_fused_gemm(rng, activation, options):
    operands = normal(rng, 3, 7), normal(rng, 5, 7), normal(rng, 5)
    check(single("FusedGemm", *operands, transB=1, alpha=0.5, beta=2.0, activation=activation, **options, **MICROSOFT))


@pytest.mark.parametrize(
    ("activation", "parameters", "has_bias", "has_skip"),
    [
        ("Relu", [], False, True),
        ("Sigmoid", [], True, False),
        ("LeakyRelu", [0.3], True, True),
        ("Clip", [-0.5, 2.0], False, False),
        ("HardSigmoid", [0.3, 0.4], True, False),
    ],
)
def test_fused_conv(rng, activation, parameters, has_bias, has_skip):
    terms = normal(rng, 6) if has_bias else None, normal(rng, 2, 6, 3, 6) if has_skip else None
    options = {"group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]} | (
        {"activation_params": parameters} if parameters else {}
    )
    x, weight = normal(rng, 2, 4, 6, 7), normal(rng, 6, 2, 3, 2)
    check(single("FusedConv", x, weight, *terms, activation=activation, **options, **MICROSOFT))


@pytest.mark.seeds(9)
def test_matmul_n_bits(rng, seed):
    (depth, width), block, bits = integers(rng, 5, 90, 2), pick(rng, [16, 32]), (4, 8, 2)[seed % 3]
    blocks = -(-depth // block)
    weights = rng.integers(0, 256, (width, blocks, block * bits // 8), np.uint8)
    scales = normal(rng, width, blocks) / 2 ** (bits + 2)
    zero_points = sometimes(rng, rng.integers(0, 256, (width, -(-blocks * bits // 8)), np.uint8))
    if bits == 4 and seed % 2:
        zero_points = normal(rng, width, blocks) + 8
    operands = normal(rng, 2, 3, depth), weights, scales, zero_points, None, sometimes(rng, normal(rng, width))
    check(single("MatMulNBits", *operands, K=depth, N=width, bits=bits, block_size=block, **MICROSOFT))


ONES, BYTES = np.ones((2, 16), np.float32), np.ones((2, 1, 8), np.uint8)
BLOCKS = {"K": 16, "N": 2, "block_size": 16}


@pytest.mark.parametrize(
    ("kind", "operands", "options", "error", "message"),
    [
        ("Gelu", [ONES, ONES], {}, UnsupportedError, "input 1"),
        ("BiasGelu", [ONES, ONES], {}, opsmith.Error, "input 1 must have 1 dimensions"),
        ("QuickGelu", [ONES], {"alpha": "one"}, opsmith.Error, "'alpha' must be one float"),
        ("SkipLayerNormalization", [ONES, ONES], {}, opsmith.Error, "input 2 is missing"),
        ("FusedGemm", [ONES, ONES.T], {"activation": "Softmax"}, UnsupportedError, "activation='Softmax'"),
        ("FusedConv", [ONES[None], ONES[None]], {"strides": [0.5]}, opsmith.Error, "'strides' must be a list of ints"),
        ("MatMulNBits", [ONES, BYTES, ONES[:, 0]], BLOCKS | {"bits": 3}, UnsupportedError, "bits=3"),
        ("MatMulNBits", [ONES, BYTES, ONES[:, 0]], BLOCKS | {"N": 2**40}, opsmith.Error, "cannot be reshaped"),
        ("MatMulNBits", [ONES, BYTES, ONES[:, 0]], BLOCKS | {"block_size": 0}, opsmith.Error, "must be positive"),
    ],
)
def test_what_cannot_be_run_is_named(kind, operands, options, error, message):
    with pytest.raises(error, match=message):
        load(single(kind, *operands, **options, **MICROSOFT))


@pytest.mark.parametrize("shape", [(1, 1), (5, 3, 3), (2, 1, 17, 17)])
def test_inverse(rng, shape):
    x = normal(rng, *shape) + np.roll(np.eye(shape[-1], dtype=np.float32), 1, 0) * 9  # every step swaps rows
    check(single("Inverse", x, **MICROSOFT))
