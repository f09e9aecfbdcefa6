"""The steps, weights and padding of sliding windows, as TensorFlow and its heirs define them."""

from collections.abc import Callable, Sequence

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import same_padding
from opsmith.formats.meanings.indexing import sliced
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.source import SourceNode
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.pad import Pad

LONGEST_STEP = 2**15  # of a stride or a dilation


def check_steps(strides: list[int], dilations: list[int]) -> None:
    if not all(0 < step <= LONGEST_STEP for step in (*strides, *dilations)):
        raise Error(f"strides {strides} and dilations {dilations} must be from 1 to {LONGEST_STEP}")


def weight_of(node: SourceNode, rank: int) -> Value:
    weight = node.ranked(1, rank)
    if not all(isinstance(size, int) and size for size in weight.shape):
        raise Error(f"the weight must have constant sizes above zero, but is {weight.type}")
    return weight


def padded_space(x: Value, pads: Sequence[tuple[Dim, Dim]], *value: Value) -> Value:
    """Of (batch, *space, channels)."""
    return Pad(pads=((0, 0), *pads, (0, 0)))(x, *value)


def pads_of(
    padding: str, space: Sequence[Dim], strides: Sequence[int], reaches: Sequence[Dim]
) -> tuple[tuple[Dim, Dim], ...]:
    if padding not in ("SAME", "VALID"):
        raise UnsupportedError(f"padding {padding}")
    totals = map(same_padding, space, strides, reaches) if padding == "SAME" else [0] * len(space)
    return tuple((total // 2, total - total // 2) for total in totals)


def output_shape(given: Value, x: Value, weight: Value) -> list[Dim]:
    """What a tensor gives as that of a transposed convolution."""
    shape = shapes.sizes(given, "the output's shape")
    if len(shape) != x.rank:
        raise Error(_misfit(shape, x, weight))
    return shape


def undone(
    forward: Conv, shape: Sequence[Dim], x: Value, weight: Value, apply: Callable[[ConvTranspose], Value]
) -> Value:
    """The transpose of the convolution that would take an output of `shape` to `x`."""
    complaint = _misfit(shape, x, weight)
    conditions.require_equal(shape[0], x.shape[0], complaint)
    conditions.require_equal(shape[-1], weight.shape[0], complaint)
    pads, extras, cuts = list[tuple[Dim, Dim]](), [], {}
    for number, axis in enumerate(forward.window_axes(tuple(shape), weight.shape[1:-1]), 1):
        conditions.require_equal(axis.count(), x.shape[number], complaint)
        surplus = (x.shape[number] - 1) * axis.stride + axis.reach - axis.before - axis.size
        if isinstance(surplus, int) and isinstance(axis.before, int):
            pads.append((axis.before, max(surplus, 0)))
            extras.append(max(-surplus, 0))
        else:
            pads.append((0, 0))
            extras.append(axis.stride - 1 if isinstance(axis.after, int) else max(axis.stride - axis.reach, 0))
            cuts[number] = axis
    op = ConvTranspose(
        strides=forward.strides, dilations=forward.dilations, pads=tuple(pads), output_padding=tuple(extras)
    )
    y = apply(op)
    for number, axis in cuts.items():
        y = sliced(y, number, axis.before, axis.before + axis.size)
    return y


def _misfit(shape: Sequence[Dim], x: Value, weight: Value) -> str:
    return f"the output's shape, {dims.show(shape)}, does not fit the input {x.type} and the weight {weight.type}"
