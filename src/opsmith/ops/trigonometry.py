"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

import numpy as np

from opsmith import lang
from opsmith.ir.types import Array
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise


class Sin(Elementwise):
    """The sine."""

    source_names = {"onnx": "Sin"}

    def reference(self, x: Array) -> Array:
        return np.sin(x)

    def formula(self, x: Traced) -> Traced:
        return lang.sin(x)


class Cos(Elementwise):
    """The cosine."""

    source_names = {"onnx": "Cos"}

    def reference(self, x: Array) -> Array:
        return np.cos(x)

    def formula(self, x: Traced) -> Traced:
        return lang.cos(x)


class Tan(Elementwise):
    """The tangent."""

    source_names = {"onnx": "Tan"}

    def reference(self, x: Array) -> Array:
        return np.tan(x)

    def formula(self, x: Traced) -> Traced:
        return lang.tan(x)


class Asin(Elementwise):
    """The inverse sine."""

    source_names = {"onnx": "Asin"}

    def reference(self, x: Array) -> Array:
        return np.arcsin(x)

    def formula(self, x: Traced) -> Traced:
        return lang.asin(x)


class Acos(Elementwise):
    """The inverse cosine."""

    source_names = {"onnx": "Acos"}

    def reference(self, x: Array) -> Array:
        return np.arccos(x)

    def formula(self, x: Traced) -> Traced:
        return lang.acos(x)


class Atan(Elementwise):
    """The inverse tangent."""

    source_names = {"onnx": "Atan"}

    def reference(self, x: Array) -> Array:
        return np.arctan(x)

    def formula(self, x: Traced) -> Traced:
        return lang.atan(x)


class Sinh(Elementwise):
    """The hyperbolic sine."""

    source_names = {"onnx": "Sinh"}

    def reference(self, x: Array) -> Array:
        return np.sinh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.sinh(x)


class Cosh(Elementwise):
    """The hyperbolic cosine."""

    source_names = {"onnx": "Cosh"}

    def reference(self, x: Array) -> Array:
        return np.cosh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.cosh(x)


class Asinh(Elementwise):
    """The inverse hyperbolic sine."""

    source_names = {"onnx": "Asinh"}

    def reference(self, x: Array) -> Array:
        return np.arcsinh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.asinh(x)


class Acosh(Elementwise):
    """The inverse hyperbolic cosine."""

    source_names = {"onnx": "Acosh"}

    def reference(self, x: Array) -> Array:
        return np.arccosh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.acosh(x)


class Atanh(Elementwise):
    """The inverse hyperbolic tangent."""

    source_names = {"onnx": "Atanh"}

    def reference(self, x: Array) -> Array:
        return np.arctanh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.atanh(x)
