"""Convolution, pooling and matrix products."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats.meanings import shapes, sliding
from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import reshaped, transposed
from opsmith.formats.meanings.indexing import sliced
from opsmith.formats.meanings.operands import pairs
from opsmith.formats.tensorflow.dilation import BLOCKS
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ops.conv import Conv
from opsmith.ops.einsum import Einsum
from opsmith.ops.gather import Gather
from opsmith.ops.matmul import MatMul
from opsmith.ops.pad import Pad
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.sizes import Arange


@translates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(node: Source) -> Value:
    rank = 5 if node.kind == "Conv3D" else 4
    weight, blocks = sliding.weight_of(node, rank), node.integers(BLOCKS, ())
    x = node.ranked(0, len(blocks) + 2) if blocks else node.image(0, rank)
    x, channels = x if x.rank == rank else x[:, None], dims.typical(weight.shape[-2])
    groups = max(x.shape[-1] // channels, 1) if isinstance(x.shape[-1], int) else 1
    if node.kind == "DepthwiseConv2dNative":
        weight, groups = reshaped(weight, (*weight.shape[:2], 1, -1)), channels
    if not isinstance(x.shape[-1], int):
        conditions.require_equal(x.shape[-1], channels, f"{x.type} must have the weight's {channels} channels")
        x = reshaped(x, (*x.shape[:-1], channels))
    op = Conv(groups=groups, **_window(node, x.shape, weight.shape[:-2], _strides(node, rank)))
    weight = transposed(weight, (rank - 1, *range(rank - 1)))
    return _dilated(node, op, blocks, x, weight) if blocks else node.in_layout(op(x, weight))


def _dilated(node: Source, op: Conv, blocks: Sequence[int], x: Value, weight: Value) -> Value:
    """The padding that only makes whole blocks is cropped again, so it is left out."""
    row = x.rank - 2 - len(blocks)
    pads, crops = ([(0, 0)] * row + list(pairs(node, n, len(blocks), what)) for n, what in ((2, "pads"), (3, "crops")))
    net = [(pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in zip(pads, crops, strict=True)]
    is_net = all(dims.is_nonnegative(amount) for pair in net for amount in pair)
    y: Value = op.replace(dilations=(*[1] * row, *blocks), pads=net if is_net else pads)(x, weight)
    for axis, (before, after) in enumerate([] if is_net else crops, 1):
        conditions.require_at_least(y.shape[axis], before + after, f"the crops cut more from axis {axis} than it has")
        y = sliced(y, axis, before, y.shape[axis] - after)
    return y[:, 0] if row else y


@translates("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(node: Source) -> Value:
    rank = 4 if node.kind == "Conv2DBackpropInput" else 5
    x, weight = node.image(2, rank), transposed(sliding.weight_of(node, rank), (rank - 2, *range(rank - 2), rank - 1))
    if node.input(0).shape == (rank - 2,):
        shape = [x.shape[0], *shapes.sizes(node.input(0), "the output's shape"), weight.shape[0]]
    else:
        shape = node.channels_last(sliding.output_shape(node.input(0), x, weight))
    forward = Conv(**_window(node, shape, weight.shape[1:-1], _strides(node, rank)))
    return node.in_layout(sliding.undone(forward, shape, x, weight, lambda op: op(x, weight)))


@translates("MaxPool", "MaxPoolV2", "MaxPool3D")
def max_pool(node: Source) -> Value:
    x, settings = _pool(node)
    return node.in_layout(MaxPool(**settings)(x))


@translates("AvgPool", "AvgPool3D")
def average_pool(node: Source) -> Value:
    x, settings = _pool(node)
    return node.in_layout(AveragePool(**settings)(x))


@translates("ExtractImagePatches")
def patches(node: Source) -> Value:
    """Each window becomes the channels of one cell."""
    x = node.ranked(0, 4)
    taps, strides, rates = (_spatial(node, name, 4, node.integers(name)) for name in ("ksizes", "strides", "rates"))
    reaches = [(count - 1) * rate + 1 for count, rate in zip(taps, rates, strict=True)]
    pads = sliding.pads_of(node.setting("padding", str), x.shape[1:3], strides, reaches)
    y = Pad(pads=((0, 0), *pads, (0, 0)))(x)
    for n in 1, 0:
        conditions.require_at_least(size := y.shape[n + 1], reaches[n], f"{x.type} is smaller than a patch")
        starts = Arange(length=(size - reaches[n]) // strides[n] + 1)() * strides[n]
        y = Gather(axis=n + 1)(y, starts[:, None] + Arange(length=taps[n])() * rates[n])
    y = y.swapaxes(2, 3)
    return reshaped(y, (*y.shape[:3], dims.product(y.shape[3:])))


@translates("MatMul")
def matmul(node: Source) -> Value:
    a, b = node.ranked(0, 2), node.ranked(1, 2)
    return MatMul()(a.T if node.flag("transpose_a") else a, b.T if node.flag("transpose_b") else b)


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(node: Source) -> Value:
    a, b = node.input(0), node.input(1)
    if min(a.rank, b.rank) < 2:
        raise Error("both inputs need at least 2 dimensions")
    if node.kind == "BatchMatMulV3" and a.dtype.itemsize == 1:
        raise UnsupportedError("8-bit integers")
    a, b = a.swapaxes(-1, -2) if node.flag("adj_x") else a, b.swapaxes(-1, -2) if node.flag("adj_y") else b
    return MatMul()(*aligned([a, b], own_axes=2))


@translates("Einsum")
def einsum(node: Source) -> Value:
    return Einsum(equation=node.setting("equation", str))(*node.all_inputs())


def _pool(node: Source) -> tuple[Value, dict[str, Any]]:
    x = node.image(0, 5 if node.kind.endswith("3D") else 4)
    taps, strides = (
        _spatial(node, name, x.rank, shapes.integers(node.input(n), name) if "V2" in node.kind else node.integers(name))
        for n, name in ((1, "ksize"), (2, "strides"))
    )
    return x, {"window": taps, **_window(node, x.shape, taps, strides)}


def _strides(node: Source, rank: int) -> list[int]:
    return _spatial(node, "strides", rank, node.integers("strides"))


def _spatial(node: Source, name: str, rank: int, given: Sequence[int]) -> list[int]:
    if len(given) != rank or not all(0 < amount <= sliding.LONGEST_STEP for amount in given):
        raise Error(f"{name} must be {rank} integers from 1 to {sliding.LONGEST_STEP}, not {list(given)}")
    batch, *space, channels = node.channels_last(given)
    if (batch, channels) != (1, 1):
        raise UnsupportedError(f"{name} along the batch or the channels")
    return space


def _window(node: Source, shape: Sequence[Dim], taps: Sequence[Dim], strides: Sequence[int]) -> dict[str, Any]:
    rank, padding, stated = len(shape), node.setting("padding", str), node.integers("explicit_paddings", ())
    dilations = _spatial(node, "dilations", rank, node.integers("dilations", (1,) * rank))
    if padding != "EXPLICIT":
        reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
        pads = sliding.pads_of(padding, shape[1:-1], strides, reaches)
        return {"strides": strides, "dilations": dilations, "pads": pads}
    each = node.channels_last(list(zip(stated[::2], stated[1::2], strict=False)))
    if len(stated) != 2 * rank or any((*each[0], *each[-1])):
        raise Error(f"explicit_paddings must be {rank} pairs, with none on the batch and channels, not {list(stated)}")
    return {"strides": strides, "dilations": dilations, "pads": each[1:-1]}
