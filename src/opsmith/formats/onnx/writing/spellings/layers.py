"""Norms, attention, Einsum and spectra."""

import math
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.onnx.writing.nodes import number, result, standard
from opsmith.formats.spelling import rewrites
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.layout import inverse
from opsmith.ir.types import FLOAT64, normalize_axes
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.attention import Attention
from opsmith.ops.einsum import Einsum
from opsmith.ops.fourier import Dft
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Where
from opsmith.ops.normalization import BatchNorm, Standardize
from opsmith.ops.pad import Pad
from opsmith.ops.rms_norm import RMSNorm
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.views import Expand


@rewrites("onnx", BatchNorm)
def batch_norm(op: BatchNorm, x: Value, *statistics: Value) -> Value:
    if x.rank < 2 or (axis := x.type.axis(op.axis)) == 0:
        raise UnsupportedError("statistics along the first axis")
    order = (0, axis, *(other for other in range(1, x.rank) if other != axis))
    x = transposed(x, order)
    return transposed(standard("BatchNormalization", [x, *statistics], x.type, epsilon=op.epsilon), inverse(order))


@rewrites("onnx", Standardize)
def standardize(op: Standardize, x: Value) -> Value:
    """With a scale of one, which a product after it replaces (see `fusions.py`)."""
    axes = sorted(normalize_axes(op.axes, x.rank))
    others = [axis for axis in range(x.rank) if axis not in axes]
    if x.dtype == FLOAT64 or not axes:  # ONNX takes the statistics in float32
        raise UnsupportedError(f"{x.type}")
    if len(others) == 2 and others[0] == 0 and (len(axes) > 1 or others != [0, 1]):
        x = transposed(x, others + axes)
        inputs = [x, *(filled(x.shape[1:2], neutral, x.dtype) for neutral in (1, 0))]
        y = standard("InstanceNormalization", inputs, x.type, epsilon=op.epsilon)
        return transposed(y, inverse((*others, *axes)))
    if axes[0] != len(others):
        raise UnsupportedError("axes that are not the last")
    inputs = [x, filled(x.shape[axes[0] :], 1, x.dtype)]
    return standard("LayerNormalization", inputs, x.type, axis=axes[0] - x.rank, epsilon=op.epsilon)


@rewrites("onnx", RMSNorm)
def rms_norm(op: RMSNorm, x: Value, weight: Value) -> Value:
    if x.dtype == FLOAT64:
        raise UnsupportedError(f"{x.type}")
    return standard("RMSNormalization", [x, weight], x.type, epsilon=op.epsilon)


@rewrites("onnx", Attention)
def attention(op: Attention, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
    if q.dtype == FLOAT64 or op.masked_rows != "zeros" or (op.scale is not None and op.scale <= 0):
        raise UnsupportedError("a variant that runtimes lack")
    y, batch, queries, keys = result(op, q, k, v, mask), q.shape[:-3], q.shape[-2], k.shape[-2]
    is_causal = (op.ahead, op.offset, op.before) == (0, 0, None)
    if not is_causal and (op.ahead, op.before) != (None, None):
        distance = Arange(length=keys)() - (Arange(length=queries)() + op.offset)[:, None]
        mask = number(0, q) if mask is None else mask
        mask = mask if op.ahead is None else Where()(distance > op.ahead, -math.inf, mask)
        mask = mask if op.before is None else Where()(distance < -op.before, -math.inf, mask)
    if mask is not None:
        # ONNX pads a short mask, and runtimes broadcast one only over the batch and the heads.
        mask = reshaped(mask, (1,) * (q.rank - mask.rank) + mask.shape)
        whole = (*(mask.shape[:-3] if dims.product(mask.shape[:-3]) == 1 else batch), mask.shape[-3], queries, keys)
        mask = mask if mask.shape == whole else Expand(shape=whole)(mask)
    inputs = [reshaped(x, (dims.product(x.shape[:-3]), *x.shape[-3:])) for x in (q, k, v, mask) if x is not None]
    settings: dict[str, Any] = {"scale": op.scale, "softcap": op.softcap or None, "is_causal": is_causal or None}
    return standard("Attention", inputs, y.with_shape((dims.product(batch), *y.shape[-3:])), **settings)


@rewrites("onnx", Einsum)
def einsum(op: Einsum, *operands: Value) -> None:
    """ONNX's does not broadcast."""
    terms = op.equation.replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, object] = {}
    for term, x in zip(terms, operands, strict=True):
        before, dots, after = term.partition("...")
        end = x.rank - len(after)
        found = [*zip(before, x.shape, strict=False), *zip(after, x.shape[end:], strict=True)]
        if any(
            sizes.setdefault(label, size) != size
            for label, size in [*found, *[(dots, x.shape[len(before) : end])] * bool(dots)]
        ):
            raise UnsupportedError("operands that broadcast")


@rewrites("onnx", Dft)
def dft(op: Dft, x: Value) -> Value:
    """Up to opset 20 the first axis is a batch."""
    y, axis = result(op, x), x.type.axis(op.axis)
    if op.inverse and op.onesided:  # runtimes lack it, so the other half of the spectrum is mirrored in
        steps, length = Arange(length=op.length)(), scalar_size(op.length)
        missing = dims.maximum(op.length // 2 + 1 - x.shape[axis], 0)
        added = {axis: missing, x.rank - 1: 2 - x.shape[-1]}
        x = Pad(pads=tuple((0, added.get(other, 0)) for other in range(x.rank)))(x)
        signs = Where()((2 * steps > length)[:, None], np.array([1, -1], x.dtype), 1)
        whole = Gather(axis=axis)(x, Minimum()(steps, length - steps))
        whole = whole * reshaped(signs, (op.length, *[1] * (x.rank - 2 - axis), 2))
        return op.replace(onesided=False)(whole)[..., :1]
    if axis == 0:
        x, y, axis = x[None], y.with_shape((1, *y.shape)), 1
    return standard("DFT", [x, scalar_size(op.length)], y, axis=axis, inverse=op.inverse, onesided=op.onesided)
