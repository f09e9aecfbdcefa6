"""Convolution, over (batch, *space, channels) with weights of shape (outputs, *window, inputs per group)."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import replaced
from opsmith.ir.types import Array, TensorType, common_dtype, widened
from opsmith.ops.pad import Pad
from opsmith.ops.views import Expand, Reshape, Slice, Transpose
from opsmith.ops.windows import Axis, Windowed, output_space, shifted


class Convolution(Windowed, register=False):
    groups: int = 1

    def checked_axes(self, x: TensorType, weight: TensorType, bias: TensorType | None) -> list[Axis]:
        common_dtype(x, weight, bias)
        if weight.rank < 3 or not all(isinstance(size, int) and size for size in weight.shape):
            raise Error(f"the weight must have constant sizes above zero on at least 3 axes, but is {weight}")
        axes = self.window_axes(x.shape, weight.shape[1:-1])
        outputs, inputs = weight.shape[0], weight.shape[-1] * self.groups
        if self.groups < 1 or outputs % self.groups:
            raise Error(f"{outputs} output channels cannot be split into {self.groups} groups")
        complaint = f"the input has {x.shape[-1]} channels, but the weight with groups={self.groups} takes {inputs}"
        conditions.require_equal(x.shape[-1], inputs, complaint)
        if bias is not None and bias.shape != (outputs,):
            raise Error(f"the bias must have one value for each of {outputs} output channels, but is {bias}")
        return axes

    def mixed(self, cells: Array, weights: Array) -> Array:
        """One tap: cells (..., inputs) times weights (outputs, inputs per group)."""
        matrices = widened(weights).reshape(self.groups, -1, weights.shape[-1])
        if matrices.shape[1:] == (1, 1):
            return cells * matrices.ravel()
        rows = cells.reshape(-1, self.groups, weights.shape[-1]).swapaxes(0, 1)
        return (rows @ matrices.swapaxes(1, 2)).swapaxes(0, 1).reshape(*cells.shape[:-1], len(weights))


class Conv(Convolution):
    """Convolution of (batch, *space, channels) by (outputs, *window, inputs per group), with an optional bias."""

    examples = [
        Example(("b", "h", "w", 13), (19, 3, 2, 13), (19,), pads=((1, 1), (0, 1)), strides=(1, 2)),
        Example(("b", "w", 19), (19, 3, 1), groups=19, dilations=(2,), pads=((2, 2),)),
        Example((1, "h", 18, 32), (32, 3, 3, 32), pads=((1, 1), (1, 1))),
        Example((1, 93, 64), (64, 5, 64), dilations=(2,), pads=((4, 3),)),
        Example((2, 11, 35), (1, 3, 35), (1,), pads=((1, 0),)),
    ]
    quantizes = "product"
    weight_axes = {1: 0}

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        space = output_space(self.checked_axes(x, weight, bias))
        return x.with_shape((x.shape[0], *space, weight.shape[0]))

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        axes = self.window_axes(x.shape, weight.shape[1:-1])
        taps = shifted(widened(x), axes, output_space(axes), 0)
        y = functools.reduce(np.add, (self.mixed(cells, np.moveaxis(weight, 0, -2)[tap]) for tap, cells in taps))
        return y if bias is None else y + bias

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * dims.product(inputs[1].shape[1:])


class ConvTranspose(Convolution):
    """Transposed convolution, in the layouts of `conv`: each input cell adds a window to the output.

    `pads` are cut from that output, and `output_padding` cells are added at the end of each axis.
    """

    output_padding: tuple[int, ...] = ()

    examples = [
        Example(("b", "w", 4), (6, 3, 2), (6,), groups=2, strides=(2,), pads=((1, 0),), output_padding=(1,)),
        Example((1, "h", 5, 3), (2, 2, 3, 3), strides=(2, 1), dilations=(1, 2)),
    ]
    quantizes = "product"
    weight_axes = {1: 0}

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        space = self._space(self.checked_axes(x, weight, bias))
        return x.with_shape((x.shape[0], *space, weight.shape[0]))

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        axes: list[Any] = self.window_axes(x.shape, weight.shape[1:-1])
        space: Any = self._space(axes)
        full = [axis.before + size + axis.after for axis, size in zip(axes, space, strict=True)]
        y = np.zeros((len(x), *full, len(weight)), widened(x).dtype)
        for taps in np.ndindex(weight.shape[1:-1]):
            starts = [tap * axis.dilation for axis, tap in zip(axes, taps, strict=True)]
            cells = [slice(s, s + a.size * a.stride, a.stride) for a, s in zip(axes, starts, strict=True)]
            y[:, *cells] += self.mixed(widened(x), weight[:, *taps])
        y = y[:, *(slice(axis.before, axis.before + size) for axis, size in zip(axes, space, strict=True))]
        return y if bias is None else y + bias

    def compose(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        return self.in_phases(lambda conv, *operands: conv(*operands), x, weight, bias)

    def in_phases(self, convolve: Callable[..., Value], x: Value, weight: Value, bias: Value | None) -> Value:
        """Outputs that are equal modulo the stride see the same taps, so each such phase is a plain convolution.

        `convolve(conv, x, weight, *biases)` computes that.
        """
        axes = self.window_axes(x.shape, weight.shape[1:-1])
        rank, outputs, strides = len(axes), weight.shape[0], [axis.stride for axis in axes]
        # Without a stride there is one phase, and the convolution can do the dilating.
        dilations = [axis.dilation if axis.stride == 1 else 1 for axis in axes]
        for number, (axis, left) in enumerate(zip(axes, dilations, strict=True)):
            weight = _split_into_phases(weight, 1 + 2 * number, replace(axis, dilation=axis.dilation // left))
        # From (outputs, taps, phase, taps, phase, ..., inputs) to (groups, phases, outputs per group, taps, inputs).
        weight = Reshape(shape=(self.groups, outputs // self.groups, *weight.shape[1:]))(weight)
        weight = Transpose(order=(0, *range(3, 2 * rank + 2, 2), 1, *range(2, 2 * rank + 3, 2)))(weight)
        weight = Reshape(shape=(-1, *weight.shape[-rank - 1 :]))(weight)

        space = self._space(axes)
        counts = [dims.ceil_divide(axis.before + size, axis.stride) for axis, size in zip(axes, space, strict=True)]
        sizes = zip(weight.shape[1:], dilations, counts, axes, strict=False)
        pads = tuple(((taps - 1) * step, dims.maximum(count - axis.size, 0)) for taps, step, count, axis in sizes)
        phases = Expand(shape=(1, math.prod(strides), 1))
        biases = [] if bias is None else [phases(bias.reshape(self.groups, 1, -1)).reshape(-1)]
        y = convolve(Conv(groups=self.groups, dilations=tuple(dilations), pads=pads), x, weight, *biases)

        batch, *cells, _ = y.shape
        y = Reshape(shape=(batch, *cells, self.groups, *strides, outputs // self.groups))(y)
        interleaved = [axis for number in range(1, rank + 1) for axis in (number, rank + 1 + number)]
        y = Transpose(order=(0, *interleaved, rank + 1, 2 * rank + 2))(y)
        y = Reshape(shape=(batch, *map(math.prod, zip(cells, strides, strict=True)), outputs))(y)
        for number, (axis, size) in enumerate(zip(axes, space, strict=True), 1):
            y = Slice(axis=number, start=axis.before, stop=axis.before + size)(y)
        return y

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * dims.product(inputs[0].shape[:-1]) * inputs[1].size

    def _space(self, axes: Sequence[Axis]) -> Shape:
        extras = self.output_padding or (0,) * len(axes)
        if len(extras) != len(axes) or min(extras) < 0:
            raise Error(f"output_padding must be {len(axes)} integers from 0 up, not {list(extras)}")
        space = tuple(
            (a.size - 1) * a.stride + a.reach + e - a.before - a.after for a, e in zip(axes, extras, strict=True)
        )
        for axis, size in zip(axes, space, strict=True):
            conditions.require_at_least(axis.size, 1, "the input has an empty spatial axis")
            conditions.require_at_least(size, 1, "the pads leave no output")
        return space


def _split_into_phases(weight: Value, position: int, axis: Axis) -> Value:
    """Turn one axis of taps into two, (taps in reverse, phase), with zeros where a phase has no tap."""
    before, after = weight.shape[:position], weight.shape[position + 1 :]

    def padded(value: Value, where: int, amount: Dim) -> Value:
        return Pad(pads=tuple((0, n) for n in replaced((0,) * value.rank, where, amount)))(value)

    spread = padded(Reshape(shape=(*before, axis.taps, 1, *after))(weight), position + 1, axis.dilation - 1)
    dilated = Slice(axis=position, stop=axis.reach)(Reshape(shape=(*before, -1, *after))(spread))
    phases = Reshape(shape=(*before, -1, axis.stride, *after))(padded(dilated, position, -axis.reach % axis.stride))
    return Slice(axis=position, step=-1)(phases)
