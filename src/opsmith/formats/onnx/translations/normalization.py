"""Normalisation."""

from opsmith.formats.meanings.building import cast, power, reshaped, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, DType
from opsmith.ops.arithmetic import Abs
from opsmith.ops.functions import Rsqrt
from opsmith.ops.logic import Equal, Where
from opsmith.ops.normalization import BatchNorm, Standardize
from opsmith.ops.pool import AveragePool
from opsmith.ops.reduce import Mean, Sum


@translates("onnx", "BatchNormalization")
def batch_normalization(node: SourceNode) -> Results:
    # Before there was an attribute for it, asking for the statistics as outputs meant training.
    if node.version < 14 and node.output_count > 1:
        raise UnsupportedError("training mode")
    x, epsilon, momentum = with_rank(node, 0, 2), node.attribute("epsilon", 1e-5), node.attribute("momentum", 0.9)
    wide, statistics = widened(x), [node.input(position) for position in range(1, 5)]
    statistics = [cast(vector, wide.dtype) for vector in statistics]
    running = []
    if node.attribute("training_mode", 0):
        mean = Mean(axes=(0, *range(2, x.rank)))
        measured = mean(wide), mean(power(wide - mean.replace(keepdims=True)(wide), 2))
        for position, batch in enumerate(measured, 2):
            running.append(cast(statistics[position] * momentum + batch * (1 - momentum), node.input(3).dtype))
            statistics[position] = batch
    if not node.attribute("spatial", 1) and statistics[0].rank > 1:
        # One statistic for each cell, and not for each channel.
        cells = dims.product(x.shape[1:])
        wide, statistics = reshaped(wide, (x.shape[0], cells)), [reshaped(array, (cells,)) for array in statistics]
    return [cast(reshaped(BatchNorm(axis=1, epsilon=epsilon)(wide, *statistics), x.shape), x.dtype), *running]


@translates("onnx", "InstanceNormalization")
def instance_normalization(node: SourceNode) -> Value:
    x = with_rank(node, 0, 3)
    standardize = Standardize(axes=tuple(range(2, x.rank)), epsilon=node.attribute("epsilon", 1e-5))
    return _scaled_along_axis_1(node, cast(standardize(widened(x)), x.dtype))


@translates("onnx", "GroupNormalization")
def group_normalization(node: SourceNode) -> Value:
    x, groups = with_rank(node, 0, 2), node.attribute("num_groups")
    batch, channels, *space = x.shape
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise Error(f"{channels} channels cannot be split into {groups} groups")
    rows = reshaped(_stashed(node, x), (batch, groups, channels // groups * dims.product(space)))
    rows = cast(Standardize(epsilon=node.attribute("epsilon", 1e-5))(rows), x.dtype)
    # Before opset 21 the scale and the bias have one value for each group.
    return reshaped(_scaled_along_axis_1(node, rows if node.version < 21 else reshaped(rows, x.shape)), x.shape)


@translates("onnx", "LayerNormalization")
def layer_normalization(node: SourceNode) -> Results:
    x, bias, epsilon = node.input(0), node.optional(2), node.attribute("epsilon", 1e-5)
    wide, axes = _stashed(node, x), tuple(range(x.type.axis(node.attribute("axis", -1)), x.rank))
    y = cast(Standardize(axes=axes, epsilon=epsilon)(wide), x.dtype) * node.input(1)
    mean = Mean(axes=axes, keepdims=True)
    statistics = mean(wide), Rsqrt()(mean(power(wide - mean(wide), 2)) + epsilon)
    return [y if bias is None else y + bias, *(cast(value, _stash_type(node)) for value in statistics)]


@translates("onnx", "LRN")
def local_response_normalization(node: SourceNode) -> Value:
    x, size = with_rank(node, 0, 2), node.attribute("size")
    if size < 1:
        raise Error(f"size must be positive, not {size}")
    wide = widened(x)
    # Seen as (batch, channels, cells), the channels are where a pooling expects its one spatial axis.
    pool = AveragePool(window=(size,), pads=(((size - 1) // 2, size // 2),), count_include_pad=True)
    energy = reshaped(pool(reshaped(wide * wide, (*x.shape[:2], dims.product(x.shape[2:])))), x.shape)
    base = energy * node.attribute("alpha", 1e-4) + node.attribute("bias", 1.0)
    return cast(wide * power(base, -node.attribute("beta", 0.75)), x.dtype)


@translates("onnx", "LpNormalization")
def lp_normalization(node: SourceNode) -> Value:
    x, order = node.input(0), node.attribute("p", 2)
    if order not in (1, 2):
        raise Error(f"p must be 1 or 2, not {order}")
    wide, total = widened(x), Sum(axes=(node.attribute("axis", -1),), keepdims=True)
    norm = total(Abs()(wide)) if order == 1 else power(total(wide * wide), 0.5)
    return cast(Where()(Equal()(norm, 0), 0, wide / norm), x.dtype)


def _stash_type(node: SourceNode) -> DType:
    return names.dtype(node.attribute("stash_type")) if "stash_type" in node.attributes else FLOAT32


def _stashed(node: SourceNode, x: Value) -> Value:
    """`x` in the precision that the node asks for its statistics, or a better one."""
    dtype = _stash_type(node)
    return widened(cast(x, dtype) if dtype.itemsize > x.dtype.itemsize else x)


def _scaled_along_axis_1(node: SourceNode, x: Value) -> Value:
    shape: list[Dim] = [x.shape[1], *[1] * (x.rank - 2)]
    scale, bias = (reshaped(with_rank(node, position, 1, 1), shape) for position in (1, 2))
    return x * scale + bias
