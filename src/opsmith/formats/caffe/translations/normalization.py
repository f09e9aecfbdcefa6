"""Normalisation, by stored statistics or by a tensor's own."""

import numpy as np

from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import channels_first, channels_last, power, reshaped
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.functions import Rsqrt, Sqrt
from opsmith.ops.normalization import BatchNorm, Standardize
from opsmith.ops.pool import AveragePool
from opsmith.ops.reduce import Mean, Sum
from opsmith.ops.softmax import Softmax


@means("BatchNorm")
def batch_norm(node: Source) -> Value:
    """The statistics are sums, and the third blob their count; but NVIDIA's fork has means, a scale and a bias."""
    given, epsilon = node.with_axes(0, 1), node.number("eps", 1e-5)
    x = given if given.rank > 1 else given[:, None]
    channels, has_scale = x.shape[1], node.attribute("scale_bias", False)
    node.check_weight_count(5 if has_scale else 3)
    was_training = not node.file.is_text and node.layer.phase == "TRAIN"
    if node.attribute("use_global_stats", True) or was_training:
        mean, variance, count = node.weight(0, channels), node.weight(1, channels), node.weight(2)
        scale, bias = (node.weight(n, channels) if has_scale else np.full_like(mean, 4 - n) for n in (3, 4))
        with np.errstate(all="ignore"):
            factor = 1 if has_scale else 1 / count if count else count
            y = BatchNorm(axis=1, epsilon=epsilon)(x, scale, bias, mean * factor, variance * factor)
    elif has_scale:
        raise UnsupportedError("a scale of its own and use_global_stats false")
    else:
        y = Standardize(axes=(0, *range(2, x.rank)), epsilon=epsilon)(x)
    return reshaped(y, given.shape)


@means("LRN")
def local_response_normalization(node: Source) -> Value:
    x, size = channels_last(node.with_axes(0, 4, 4)), node.count("local_size", 5)
    region, offset = node.attribute("norm_region", "ACROSS_CHANNELS"), node.number("k", 1)
    if size % 2 == 0:
        raise Error(f"local_size must be odd, not {size}")
    pads = ((size // 2, size // 2),)
    if region == "ACROSS_CHANNELS":
        rows = reshaped(x * x, (dims.product(x.shape[:3]), x.shape[3], 1))
        energy = reshaped(AveragePool(window=(size,), pads=pads, count_include_pad=True)(rows), x.shape)
    elif region == "WITHIN_CHANNEL":  # here Caffe has no use for k
        energy, offset = AveragePool(window=(size, size), pads=pads * 2, count_include_pad=True)(x * x), 1
    else:
        raise UnsupportedError(f"norm_region {region}")
    return channels_first(x * power(energy * node.number("alpha", 1) + offset, -node.number("beta", 0.75)))


@means("MVN")
def mean_variance_normalization(node: Source) -> Value:
    x, epsilon = node.with_axes(0, 2), node.number("eps", 1e-9)
    mean = Mean(axes=tuple(range(1 if node.attribute("across_channels", False) else 2, x.rank)), keepdims=True)
    centred = x - mean(x)
    if not node.attribute("normalize_variance", True):
        return centred
    return centred / (Sqrt()(mean(centred * centred)) + epsilon)


@means("Normalize")
def normalize(node: Source) -> Value:
    x = node.with_axes(0, 2)
    total = Sum(axes=tuple(range(1, x.rank if node.attribute("across_spatial", True) else 2)), keepdims=True)
    scale = node.weight(0, 1 if node.attribute("channel_shared", True) else x.shape[1])
    return x * Rsqrt()(total(x * x) + node.number("eps", 1e-10)) * scale.reshape(-1, *[1] * (x.rank - 2))


@means("Softmax")
def softmax(node: Source) -> Value:
    return Softmax(axis=node.axis(node.input(0), 1))(node.input(0))
