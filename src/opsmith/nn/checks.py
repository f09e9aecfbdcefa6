"""Checks of what the built-in layers are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value


def shape_of(x: Any) -> Shape:
    if not isinstance(x, np.ndarray | Value):
        raise Error(f"the input must be an array or a graph value, not {type(x).__name__}")
    return x.shape


def check_channels_first(x: Any, spatial_axes: int) -> None:
    if len(shape_of(x)) != spatial_axes + 2:
        space = "length" if spatial_axes == 1 else "height, width"
        raise Error(f"the input must be (batch, channels, {space}), but is {dims.show(x.shape)}")


def per_axis(name: str, given: int | Sequence[int], count: int, least: int = 1) -> tuple[int, ...]:
    """One number for each spatial axis, where a single number serves them all."""
    numbers: Any = given if isinstance(given, tuple | list) else (given,) * count
    if len(numbers) != count or not all(isinstance(n, int | np.integer) and n >= least for n in numbers):
        raise Error(f"{name} must be an integer from {least} up, or {count} of them, not {given!r}")
    return tuple(map(int, numbers))
