"""Random mixtures of the forms, of which Android's cases have only a few, against the definitions written as loops."""

from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Driver, Lifetime, Operand
from opsmith.nnapi import OperandType as Type
from tests.nnapi.sketches import single

BOUNDS = (-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)  # by fused activation
STEP = 0.125  # of every quantized image
TYPES = Type.TENSOR_FLOAT32, Type.TENSOR_FLOAT16, Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED
POOLS = {"MAX_POOL_2D": np.nanmax, "AVERAGE_POOL_2D": np.nanmean}


def stored(real, operand):
    """`real` is made of whole steps, or is a result."""
    if not operand.type.is_quantized:
        return real.astype(operand.type.dtype)
    scales = np.reshape(operand.channel_scales or operand.scale, (-1, 1, 1, 1)).swapaxes(0, operand.channel_dim)
    limits = np.iinfo(operand.type.dtype)
    return (np.round(real / scales) + operand.zero_point).clip(limits.min, limits.max).astype(operand.type.dtype)


def tensor(rng, type, shape=(), scale=STEP):
    if not type.is_quantized:
        return Operand(type, shape)
    return Operand(type, shape, scale, int(np.iinfo(type.dtype).min + rng.integers(90, 160)))


def fixed(operand, array):
    return replace(operand, lifetime=Lifetime.CONSTANT_REFERENCE, value=array.tobytes())


def windows(rng, x, taps, dilations, outside):
    """Random operands for the padding and the strides, and what they show: (n, y, x, tap y, tap x, channel)."""
    strides, reaches = rng.integers(1, 4, 2), (taps - 1) * dilations + 1
    if scheme := int(rng.integers(3)):
        totals = np.maximum((np.ceil(x.shape[1:3] / strides).astype(int) - 1) * strides + reaches - x.shape[1:3], 0)
        pads, operands = np.stack([totals // 2, totals - totals // 2], 1) * (scheme == 1), [scheme]
    else:
        pads = rng.integers(0, taps[:, None], (2, 2))
        operands = pads[::-1].ravel().tolist()
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=outside)
    views = np.lib.stride_tricks.sliding_window_view(padded, reaches, (1, 2))
    views = views[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return [*operands, *strides[::-1].tolist()], np.moveaxis(views, 3, 5)


def check(rng, name, type, x, operands, expected, last=()):
    activation, is_nchw = int(rng.integers(4)), bool(rng.integers(2))
    x, expected = (np.moveaxis(it, 3, 1) if is_nchw else it for it in (x, expected.clip(*BOUNDS[activation])))
    image = tensor(rng, type, x.shape)
    result = replace(image, dimensions=()) if name in POOLS else tensor(rng, type)
    model = single(name, image, *operands, activation, is_nchw, *last, outputs=[result])
    (y,) = Driver(backends=["cpu"], threads=1).prepare(model).run([np.ascontiguousarray(stored(x, image))])
    absolute, relative = (1, 0) if type.is_quantized else (1e-5, 5 * np.finfo(type.dtype).eps)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y.astype(float), stored(expected, result).astype(float), relative, absolute)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("type", TYPES, ids=lambda type: type.name)
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D"])
def test_convolutions(seed, name, type):
    rng = np.random.default_rng([seed, len(name), type])
    is_depthwise, is_grouped = name.startswith("DEPTHWISE"), name.startswith("GROUPED")
    groups, depth, width = (int(it) for it in rng.integers(1, 5, 3))
    groups, depth = groups if is_depthwise or is_grouped else 1, 1 if is_depthwise else depth
    taps, dilations = rng.integers(1, 4, 2), rng.integers(1, 2 if is_grouped else 3, 2)
    x = rng.integers(-40, 40, (2, *rng.integers(5, 10, 2), groups * depth)) * STEP
    is_per_channel = type.is_quantized and rng.random() < 0.5
    scales = 2.0 ** -(rng.integers(6, 10, groups * width) if is_per_channel else np.full(groups * width, 8))
    weights = rng.integers(-80, 80, (groups * width, *taps, depth)) * scales[:, None, None, None]
    sums = rng.integers(-500, 500, groups * width)

    operands, views = windows(rng, x, taps, dilations, outside=0)
    views = views.reshape(*views.shape[:5], groups, depth)
    expected = np.einsum("nyxijgc,goijc->nyxgo", views, weights.reshape(groups, width, *taps, depth))
    expected = expected.reshape(*views.shape[:3], -1) + sums * scales * STEP

    weights = weights.swapaxes(0, 3) if is_depthwise else weights
    filter = tensor(rng, type, weights.shape, scales[0])
    if is_per_channel:
        filter = Operand(Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, weights.shape)
        filter = replace(filter, channel_scales=tuple(scales), channel_dim=3 * is_depthwise)
    if type.is_quantized:
        bias = fixed(Operand(Type.TENSOR_INT32, sums.shape, scales[0] * STEP * (not is_per_channel)), np.int32(sums))
    else:
        bias = fixed(Operand(type, sums.shape), (sums * scales * STEP).astype(type.dtype))
    counts = [width] if is_depthwise else [groups] if is_grouped else []
    operands = [fixed(filter, stored(weights, filter)), bias, *operands, *counts]
    check(rng, name, type, x, operands, expected, () if is_grouped else dilations[::-1].tolist())


@pytest.mark.seeds(2)
@pytest.mark.parametrize("type", TYPES, ids=lambda type: type.name)
@pytest.mark.parametrize("name", POOLS)
def test_pooling_leaves_the_padding_out(seed, name, type):
    rng = np.random.default_rng([seed, len(name), type])
    x, taps = rng.integers(-80, 80, (2, *rng.integers(5, 10, 3))) * STEP, rng.integers(1, 5, 2)
    operands, views = windows(rng, x, taps, np.ones(2, int), outside=np.nan)
    check(rng, name, type, x, [*operands, *taps[::-1].tolist()], POOLS[name](views, axis=(3, 4)))
