"""Convolution and pooling, channels first as in PyTorch.

The operators are channels-last. The transposes around them are views when eager, and cancel when compiled.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from opsmith import ops
from opsmith.ir.errors import Error, located
from opsmith.nn.checks import check_channels_first, per_axis
from opsmith.nn.module import Module
from opsmith.nn.parameter import Parameter

Sizes: TypeAlias = int | Sequence[int]


class _Windowed(Module):
    _spatial_axes: ClassVar[int] = 2

    def __init__(self, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> None:
        with located(type(self).__name__):
            self._window = per_axis("kernel_size", kernel_size, self._spatial_axes)
            self._attributes: dict[str, Any] = {
                "strides": per_axis("stride", stride, self._spatial_axes),
                "dilations": per_axis("dilation", dilation, self._spatial_axes),
                "pads": tuple((size, size) for size in per_axis("padding", padding, self._spatial_axes, least=0)),
            }

    def forward(self, x: Any) -> Any:
        check_channels_first(x, self._spatial_axes)
        y = self._slide(_channels_last(x))
        return y.transpose(0, y.ndim - 1, *range(1, y.ndim - 1))

    def _slide(self, x: Any) -> Any:
        raise NotImplementedError


class _Conv(_Windowed):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise Error(f"{type(self).__name__}: {in_channels} and {out_channels} channels make no {groups} groups")
        self._attributes["groups"] = groups
        self.weight = Parameter((out_channels, in_channels // groups, *self._window))
        self.bias = Parameter((out_channels,)) if bias else None

    def _slide(self, x: Any) -> Any:
        return ops.conv(x, _channels_last(self.weight), self.bias, **self._attributes)


class Conv1d(_Conv):
    """Convolution over (batch, channels, length)."""

    _spatial_axes = 1


class Conv2d(_Conv):
    """Convolution over (batch, channels, height, width)."""


class MaxPool2d(_Windowed):
    """The largest value in each window. By default the windows do not overlap."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        self._attributes["ceil_mode"] = ceil_mode

    def _slide(self, x: Any) -> Any:
        return ops.max_pool(x, window=self._window, **self._attributes)


class AvgPool2d(_Windowed):
    """The mean of each window. By default the windows do not overlap."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, 1)
        self._attributes |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}

    def _slide(self, x: Any) -> Any:
        return ops.average_pool(x, window=self._window, **self._attributes)


def _channels_last(x: Any) -> Any:
    return x.transpose(0, *range(2, x.ndim), 1)
