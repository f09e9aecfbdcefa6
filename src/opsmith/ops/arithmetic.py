"""Arithmetic, with broadcasting."""

import numpy as np

from opsmith import lang
from opsmith.ir.example import Example
from opsmith.ir.types import NUMBERS, STORABLE, Array, TensorType, is_float, widened, working_type
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise


class Arithmetic(Elementwise, register=False):
    dtypes = NUMBERS
    cheap = True


class Add(Arithmetic):
    """a + b."""

    source_names = {"onnx": "Add"}
    folds_dims = True
    quantizes = "rescale"
    usual_range = (-20, 20)

    def reference(self, a: Array, b: Array) -> Array:
        return a + b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a + b


class Sub(Arithmetic):
    """a - b."""

    folds_dims = True
    quantizes = "rescale"

    def reference(self, a: Array, b: Array) -> Array:
        return a - b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a - b


class Mul(Arithmetic):
    """a * b."""

    source_names = {"onnx": "Mul"}
    folds_dims = True
    quantizes = "rescale"

    def reference(self, a: Array, b: Array) -> Array:
        return a * b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return a * b


class Div(Arithmetic):
    """a / b. Integers round towards zero, and give 0 for a zero divisor."""

    source_names = {"onnx": "Div"}
    quantizes = "float"

    def reference(self, a: Array, b: Array) -> Array:
        return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b

    def formula(self, a: Traced, b: Traced) -> Traced:
        return lang.quotient(a, b)


class Mod(Arithmetic):
    """The remainder of a / b, with the sign of b; with `fmod`, that of a. Integers give 0 for a zero divisor."""

    fmod: bool = False

    source_names = {"onnx": "Mod"}
    cheap = False
    quantizes = "exact"

    def reference(self, a: Array, b: Array) -> Array:
        return (np.fmod if self.fmod else np.mod)(widened(a), widened(b))

    def formula(self, a: Traced, b: Traced) -> Traced:
        rest = lang.remainder(a, b)
        if self.fmod:
            return rest
        size = abs(rest)
        return lang.where(rest == 0, lang.where(b < 0, -size, size), lang.where((rest < 0) != (b < 0), rest + b, rest))


class Neg(Arithmetic):
    """-x."""

    source_names = {"onnx": "Neg"}
    folds_dims = True
    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        return -x

    def formula(self, x: Traced) -> Traced:
        return -x


class Abs(Arithmetic):
    """|x|."""

    source_names = {"onnx": "Abs"}
    quantizes = "rescale"
    usual_range = (0, 15)

    def reference(self, x: Array) -> Array:
        return np.abs(x)

    def formula(self, x: Traced) -> Traced:
        return abs(x)


class Sign(Arithmetic):
    """-1, 0 or 1."""

    source_names = {"onnx": "Sign"}
    quantizes = "exact"

    def reference(self, x: Array) -> Array:
        return np.sign(x)

    def formula(self, x: Traced) -> Traced:
        return lang.where(x == x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), x)


class Maximum(Arithmetic):
    """The larger of two; NaN if either is."""

    quantizes = "keep"

    def reference(self, a: Array, b: Array) -> Array:
        return np.maximum(a, b)

    def formula(self, a: Traced, b: Traced) -> Traced:
        return lang.maximum(a, b)


class Minimum(Arithmetic):
    """The smaller of two; NaN if either is."""

    quantizes = "keep"

    def reference(self, a: Array, b: Array) -> Array:
        return np.minimum(a, b)

    def formula(self, a: Traced, b: Traced) -> Traced:
        return lang.minimum(a, b)


class Cast(Arithmetic):
    """Convert to another element type. Floats lose their fraction."""

    dtype: str

    dtypes = STORABLE
    examples = [
        Example(("m", "n"), dtype="float32"),
        Example(("m", "n"), dtype="int64"),
        Example(("m", "n"), dtype="bool"),
        Example(("m", "n"), dtype="float16"),
    ]
    quantizes = "exact"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        # NumPy has no conversions between some of the narrow types.
        return x if x.dtype == self.dtype else x.astype(working_type(x.dtype), copy=False).astype(self.dtype)

    def formula(self, x: Traced) -> Traced:
        return x.astype(self.dtype)
