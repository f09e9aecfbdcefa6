"""Normalisation layers. Parameters have PyTorch's names."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.nn.checks import check_channels_first, shape_of
from opsmith.nn.module import Module
from opsmith.nn.parameter import Parameter


class BatchNorm2d(Module):
    """Normalises each channel by its stored statistics."""

    ignored_weights = ("num_batches_tracked",)

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        self.eps = eps
        self.weight, self.bias, self.running_mean, self.running_var = (Parameter((num_features,)) for _ in range(4))

    def forward(self, x: Any) -> Any:
        check_channels_first(x, 2)
        return ops.batch_norm(x, self.weight, self.bias, self.running_mean, self.running_var, axis=1, epsilon=self.eps)


class LayerNorm(Module):
    """Zero mean and unit variance over the last axes, then `weight` and `bias`."""

    def __init__(self, normalized_shape: int | Sequence[int], eps: float = 1e-5, *, bias: bool = True) -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        self.eps = eps
        self.weight: Any = Parameter(shape)
        self.bias: Any = Parameter(shape) if bias else None

    def forward(self, x: Any) -> Any:
        given, wanted = shape_of(x), self.weight.shape
        # An axis of size 1 would otherwise broadcast against the weight.
        if len(given) < len(wanted) or any(
            isinstance(a, int) and a != b for a, b in zip(given[::-1], wanted[::-1], strict=False)
        ):
            raise Error(f"the input's shape must end in {dims.show(wanted)}, but is {dims.show(given)}")
        y = ops.mul(ops.standardize(x, axes=tuple(range(-len(wanted), 0)), epsilon=self.eps), self.weight)
        return y if self.bias is None else ops.add(y, self.bias)


class RMSNorm(Module):
    """`ops.rms_norm` over the last axis. The default `eps` is PyTorch's: the machine epsilon of float32."""

    def __init__(self, size: int, eps: float = 2**-23) -> None:
        self.eps = eps
        self.weight = Parameter((size,))

    def forward(self, x: Any) -> Any:
        return ops.rms_norm(x, self.weight, epsilon=self.eps)
