"""Reductions and normalisation."""

from typing import Any

from opsmith.formats.armnn.nodes import Source, copies, means
from opsmith.formats.meanings.building import cast, power, reshaped
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.functions import Rsqrt
from opsmith.ops.normalization import BatchNorm, Standardize
from opsmith.ops.pool import AveragePool
from opsmith.ops.quantized import TemperedSoftmax
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from opsmith.ops.softmax import LogSoftmax, Softmax

_REDUCTIONS: dict[str, Any] = {"Sum": Sum, "Max": Max, "Mean": Mean, "Min": Min, "Prod": Prod}


@means("Mean", "Reduce")
def reduce(node: Source) -> Value:
    x, settings = node.input(0), node.settings
    axes = tuple(sorted({x.type.axis(axis) for axis in settings.axes.tolist()})) or None
    return _REDUCTIONS[getattr(settings, "function", "Mean")](axes=axes, keepdims=settings.keep_dims)(x)


@copies("ArgMinMax")
def arg_extreme(node: Source) -> Value:
    if node.result.dtype.kind != "i" or node.result.label:
        raise Error(f"positions cannot be {node.result.info.type}")
    op = (ArgMax if node.settings.function == "Max" else ArgMin)(axis=node.settings.axis, keepdims=False)
    return cast(op(node.input(0)), node.result.dtype)


@means("Softmax")
def softmax(node: Source) -> Value:
    axis, beta = node.settings.axis, node.settings.beta
    return (Softmax(axis=axis) if beta == 1 else TemperedSoftmax(axis=axis, beta=beta))(node.input(0))


@means("LogSoftmax")
def log_softmax(node: Source) -> Value:
    x, beta = node.input(0), node.settings.beta
    return LogSoftmax(axis=node.settings.axis)(x if beta == 1 else x * beta)


@means("BatchNormalization")
def batch_norm(node: Source) -> Value:
    statistics = (reshaped(node.constant(name), (-1,)) for name in ("gamma", "beta", "mean", "variance"))
    op = BatchNorm(axis=1 if node.is_channels_first else -1, epsilon=node.settings.epsilon)
    return op(node.input(0), *statistics)


@means("InstanceNormalization")
def instance_norm(node: Source) -> Value:
    settings = node.settings
    op = Standardize(axes=(2, 3) if node.is_channels_first else (1, 2), epsilon=settings.epsilon)
    return op(node.ranked(0, 4)) * settings.gamma + settings.beta


@means("L2Normalization")
def l2_norm(node: Source) -> Value:
    """A tensor of fewer than four axes has the last of them."""
    x, axis = node.ranked(0, 1, 2, 3, 4), -3 if node.is_channels_first else -1
    squares = Sum(axes=(axis,), keepdims=True)(x * x) if x.rank >= -axis else x * x
    return x * Rsqrt()(Maximum()(squares, node.settings.epsilon))


@means("Normalization")
def local_response_norm(node: Source) -> Value:
    x, settings = node.image(), node.settings
    if settings.method != "LocalBrightness":
        raise UnsupportedError(f"the method {settings.method}, which no backend of Arm NN defines")
    squares = x * x if settings.region == "Within" else reshaped(x * x, (-1, 1, x.shape[3], 1))
    radii = [
        settings.size // 2 if not isinstance(n, int) else min(settings.size // 2, n - 1) for n in squares.shape[1:3]
    ]
    rows, columns = (2 * radius + 1 for radius in radii)
    mean = AveragePool(window=(rows, columns), pads=tuple((n, n) for n in radii), count_include_pad=True)
    scale = reshaped(mean(squares), x.shape) * (settings.alpha * rows * columns) + settings.k
    return node.laid_out(x * power(scale, -settings.beta))
