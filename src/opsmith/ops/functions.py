"""Roots, powers, logarithms and rounding."""

import math

import numpy as np

from opsmith import lang
from opsmith.ir.types import NUMBERS, Array, is_float
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise


def erf(x: Array) -> Array:
    """NumPy has none."""
    return np.fromiter(map(math.erf, x.astype(np.float64).ravel().tolist()), np.float64, x.size).reshape(x.shape)


class Sqrt(Elementwise):
    """The square root."""

    source_names = {"onnx": "Sqrt"}
    quantizes = "float"

    def reference(self, x: Array) -> Array:
        return np.sqrt(x)

    def formula(self, x: Traced) -> Traced:
        return lang.sqrt(x)


class Rsqrt(Elementwise):
    """1 / sqrt(x)."""

    quantizes = "float"

    def reference(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def formula(self, x: Traced) -> Traced:
        return 1 / lang.sqrt(x)


class Reciprocal(Elementwise):
    """1 / x."""

    source_names = {"onnx": "Reciprocal"}

    def reference(self, x: Array) -> Array:
        return 1 / x

    def formula(self, x: Traced) -> Traced:
        return 1 / x


class Exp(Elementwise):
    """e to the power x."""

    source_names = {"onnx": "Exp"}
    quantizes = "float"

    def reference(self, x: Array) -> Array:
        return np.exp(x)

    def formula(self, x: Traced) -> Traced:
        return lang.exp(x)


class Log(Elementwise):
    """The natural logarithm."""

    source_names = {"onnx": "Log"}
    quantizes = "float"

    def reference(self, x: Array) -> Array:
        return np.log(x)

    def formula(self, x: Traced) -> Traced:
        return lang.log(x)


class Expm1(Elementwise):
    """exp(x) - 1, accurate near zero."""

    source_names = {"onnx": "Expm1"}

    def reference(self, x: Array) -> Array:
        return np.expm1(x)

    def formula(self, x: Traced) -> Traced:
        return lang.expm1(x)


class Log1p(Elementwise):
    """log(1 + x), accurate near zero."""

    source_names = {"onnx": "Log1p"}

    def reference(self, x: Array) -> Array:
        return np.log1p(x)

    def formula(self, x: Traced) -> Traced:
        return lang.log1p(x)


class Pow(Elementwise):
    """a to the power b. Integers wrap, and their negative powers round towards zero."""

    dtypes = NUMBERS

    def reference(self, a: Array, b: Array) -> Array:
        if is_float(a.dtype):
            return np.power(a, b)
        return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(abs(a) == 1, np.power(a, b & 1), 0))

    def formula(self, a: Traced, b: Traced) -> Traced:
        if is_float(a.dtype):
            return lang.power(a, b)
        lanes = max(a.lanes, b.lanes)
        total, square = lang.var(lang.constant(1, a.dtype, lanes)), lang.var(a)
        for bit in lang.loop(8 * a.dtype.itemsize):
            total.value = lang.where((b >> bit.astype(b.dtype)) & 1 == 1, total.value * square.value, total.value)
            square.value *= square.value
        return lang.where((b >= 0) | (abs(a) == 1), total.value, 0)


class Erf(Elementwise):
    """The error function."""

    source_names = {"onnx": "Erf"}

    def reference(self, x: Array) -> Array:
        return erf(x)

    def formula(self, x: Traced) -> Traced:
        return lang.erf(x)


class Floor(Elementwise):
    """Round down."""

    source_names = {"onnx": "Floor"}
    quantizes = "exact"

    def reference(self, x: Array) -> Array:
        return np.floor(x)

    def formula(self, x: Traced) -> Traced:
        return lang.floor(x)


class Ceil(Elementwise):
    """Round up."""

    source_names = {"onnx": "Ceil"}
    quantizes = "exact"

    def reference(self, x: Array) -> Array:
        return np.ceil(x)

    def formula(self, x: Traced) -> Traced:
        return lang.ceil(x)


class Round(Elementwise):
    """Round to the nearest whole number, ties to even."""

    source_names = {"onnx": "Round"}
    quantizes = "exact"

    def reference(self, x: Array) -> Array:
        return np.rint(x)

    def formula(self, x: Traced) -> Traced:
        return lang.rint(x)
