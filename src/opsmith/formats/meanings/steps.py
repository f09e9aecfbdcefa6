"""Arithmetic on the integers of quantized tensors, for operators that are defined by their integer steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import cast
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, INT32
from opsmith.ops.integer_products import IntegerMatMul
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.requantize import Requantize, factors


def stored(x: Value) -> Value:
    return reinterpreted(x, None)


def aligned(values: Sequence[Value], own_axes: int = 0) -> list[Value]:
    """`broadcasting.aligned`, keeping quantized tensors quantized."""
    pairs = zip(values, broadcasting.aligned(list(map(stored, values)), own_axes), strict=True)
    return [x if x.shape == y.shape else reinterpreted(y, x.type.quantization) for x, y in pairs]


def quantization(x: Value) -> Quantization:
    if x.type.quantization is None:
        raise Error(f"{x.name or 'a tensor'!r} ({x.type}) must be quantized, like the others")
    return x.type.quantization


def scale(x: Value) -> np.float32:
    """In float32, as LiteRT mostly works with it."""
    return FLOAT32.type(quantization(x).scale)


def zero(x: Value) -> Value:
    """The integer that stands for 0."""
    return constant(np.array(quantization(x).zero_point if x.type.quantization else 0, x.dtype))


def centred(x: Value) -> Value:
    return cast(stored(x), INT32) - quantization(x).zero_point


def sums(a: Value, b: Value, *bias: Value) -> Value:
    """The product of two quantized matrices, in int32."""
    return IntegerMatMul()(stored(a), stored(b), zero(a), zero(b), *map(stored, bias))


def rescaled(x: Value, factor: Any, dtype: DTypeLike = INT32, zero_point: int = 0) -> Value:
    name: Any = np.dtype(dtype).name
    return Requantize(dtype=name, zero_point=zero_point)(x, *factors(factor, "twice"))
