"""Convolutions and matrix products of bytes, with constant weights."""

import math
from collections.abc import Callable

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.integer_conv import copy_window
from opsmith.backends.cpu.kernels.integer_product import Row
from opsmith.backends.cpu.kernels.micro import plain_layers  # noqa: F401  (it registers first, and takes what is left)
from opsmith.backends.cpu.kernels.micro.byte_product import Constants, multiply
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.lang import Buffer, Index
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.windows import is_pointwise


def _applies(op: IntegerConv | IntegerMatMul, x: Value, weight: Value, x_zero: Value, *constants: Value) -> bool:
    are_bytes = x.dtype.itemsize == weight.dtype.itemsize == 1 and op.dtype == "int32"
    are_known = all(value.data is not None for value in (weight, x_zero, *constants))
    is_plain = x_zero.type.size == 1 and weight.type.size != 0 and (isinstance(op, IntegerConv) or weight.rank == 2)
    return lang.target().scalar_dot > 0 and are_bytes and are_known and is_plain


def _is_centred(op: IntegerConv | IntegerMatMul, x: Value, weight: Value, x_zero: Value, *constants: Value) -> bool:
    return _applies(op, x, weight, x_zero, *constants) and has_centred_weights(op, weight, constants[0])


def has_centred_weights(op: IntegerConv | IntegerMatMul, weight: Value, zero: Value) -> bool:
    """Whether each of these constant weights, less its zero point, fits int8."""
    weights, zeros = np.asarray(weight.data), np.ravel(np.asarray(zero.data)).astype(np.int32)
    lines = weights.reshape(len(weights), -1) if isinstance(op, IntegerConv) else weights.T
    return bool((lines.min(1) - zeros >= -128).all() and (lines.max(1) - zeros <= 127).all())


def _register(is_centred: bool, applies: Callable[..., bool]) -> None:
    """A kernel cannot see the values of its constants, so each case is a kernel of its own."""

    def constants(weight: Buffer, x_zero: Buffer, weight_zero: Buffer, bias: Buffer | None = None) -> Constants:
        return Constants(weight, weight_zero, x_zero, bias, is_centred)

    @tuned("cpu", IntegerConv, applies=applies, rows=lambda *_: (0,), takes_epilogue=True)
    def byte_conv(op: IntegerConv, y: Buffer, x: Buffer, *rest: Buffer) -> None:
        _convolve(op, y, x, constants(*rest))

    @tuned("cpu", IntegerMatMul, applies=applies, rows=lambda *_: (0,), takes_epilogue=True)
    def byte_matmul(op: IntegerMatMul, y: Buffer, a: Buffer, *rest: Buffer) -> None:
        given, matrix = constants(*rest), a.grouped(a.rank - 1, 1)
        depth = dims.typical(given.weight.shape[0])

        def gather(row: Index, _: Index, into: Row) -> None:
            into.copy(0, matrix.at(row), depth)

        multiply(y.grouped(y.rank - 1, 1), 1, depth, given, np.transpose, gather, matrix)


def _convolve(op: IntegerConv, y: Buffer, x: Buffer, constants: Constants) -> None:
    outputs, *window, inputs = map(dims.typical, constants.weight.shape)
    axes, pixels = op.window_axes(x.shape, window), y.shape[:-1]

    def gather(pixel: Index, group: Index, into: Row) -> None:
        image, *place = lang.unravel(pixel, pixels)
        copy_window(into, x.sliced(x.rank - 1, group * inputs, inputs).at(image), axes, place)

    matrix, depth = x.grouped(x.rank - 1, 1) if is_pointwise(axes) else None, math.prod(window) * inputs
    multiply(y.grouped(y.rank - 1, 1), op.groups, depth, constants, lambda w: w.reshape(outputs, -1), gather, matrix)


_register(False, _applies)
_register(True, _is_centred)
