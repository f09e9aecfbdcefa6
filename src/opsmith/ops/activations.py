"""Activation functions. NaN passes through all of them."""

import math
from typing import Literal

import numpy as np

from opsmith import lang
from opsmith.ir.example import Example
from opsmith.ir.types import NUMBERS, Array, TensorType, widened
from opsmith.lang import Traced
from opsmith.lang.maths import gelu
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.functions import erf


class Relu(Elementwise):
    """max(x, 0)."""

    source_names = {"onnx": "Relu"}
    dtypes = NUMBERS
    cheap = True
    quantizes = "rescale"
    usual_range = (0, 15)

    def reference(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def formula(self, x: Traced) -> Traced:
        return lang.maximum(x, 0)

    def keeps_gains(self, x: TensorType) -> bool:
        return True


class Clip(Elementwise):
    """min(max(x, low), high)."""

    low: float = -math.inf
    high: float = math.inf

    cheap = True
    examples = [Example(("m", "n"), low=-0.5, high=1.0), Example(("n",), low=0.0)]
    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high)

    def formula(self, x: Traced) -> Traced:
        return lang.clip(x, self.low, self.high)

    @property
    def usual_range(self) -> tuple[float, float]:
        return self.low if self.low > -math.inf else -15, self.high if self.high < math.inf else 15


class LeakyRelu(Elementwise):
    """x, times alpha where it is negative."""

    alpha: float = 0.01

    source_names = {"onnx": "LeakyRelu"}
    cheap = True
    quantizes = "rescale"
    usual_range = (-5, 15)

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)

    def formula(self, x: Traced) -> Traced:
        return lang.where(x < 0, x * self.alpha, x)

    def keeps_gains(self, x: TensorType) -> bool:
        return True


class PRelu(Elementwise):
    """x, times a learned slope where it is negative."""

    source_names = {"onnx": "PRelu"}
    dtypes = NUMBERS
    cheap = True
    quantizes = "rescale"

    def reference(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)

    def formula(self, x: Traced, slope: Traced) -> Traced:
        return lang.where(x < 0, x * slope, x)

    def keeps_gains(self, x: TensorType, slope: TensorType) -> bool:
        return slope.rank <= x.rank and slope.shape[-1:] in ((), (1,), x.shape[-1:])


class Elu(Elementwise):
    """x, or alpha * (exp(x) - 1) where it is negative."""

    alpha: float = 1.0

    source_names = {"onnx": "Elu"}
    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)

    def formula(self, x: Traced) -> Traced:
        return lang.where(x < 0, self.alpha * (lang.exp(x) - 1), x)


class Sigmoid(Elementwise):
    """1 / (1 + exp(-x))."""

    source_names = {"onnx": "Sigmoid"}
    fixed_range = (0, 1)

    def reference(self, x: Array) -> Array:
        return np.exp(-np.logaddexp(0, -x.astype(np.float64)))

    def formula(self, x: Traced) -> Traced:
        return lang.sigmoid(x)


class HardSigmoid(Elementwise):
    """alpha * x + beta, clipped to 0..1."""

    alpha: float = 0.2
    beta: float = 0.5

    source_names = {"onnx": "HardSigmoid"}
    cheap = True
    fixed_range = (0, 1)

    def reference(self, x: Array) -> Array:
        return np.clip(self.alpha * widened(x) + self.beta, 0, 1)

    def formula(self, x: Traced) -> Traced:
        return lang.clip(lang.fma(x, self.alpha, self.beta), 0, 1)


class HardSwish(Elementwise):
    """x * clip(x / 6 + 1 / 2, 0, 1)."""

    source_names = {"onnx": "HardSwish"}
    cheap = True
    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        return x * np.clip(widened(x) / 6 + 0.5, 0, 1)

    def formula(self, x: Traced) -> Traced:
        return x * lang.clip(lang.fma(x, 1 / 6, 0.5), 0, 1)


class Tanh(Elementwise):
    """The hyperbolic tangent."""

    source_names = {"onnx": "Tanh"}
    fixed_range = (-1, 1)

    def reference(self, x: Array) -> Array:
        return np.tanh(x)

    def formula(self, x: Traced) -> Traced:
        return lang.tanh(x)


class Softplus(Elementwise):
    """log(1 + exp(x))."""

    source_names = {"onnx": "Softplus"}
    quantizes = "rescale"
    usual_range = (0, 15)

    def reference(self, x: Array) -> Array:
        return np.logaddexp(0, widened(x))

    def formula(self, x: Traced) -> Traced:
        return lang.maximum(x, 0) + lang.log1p(lang.exp(-abs(x)))


class Gelu(Elementwise):
    """x times the standard normal distribution function, exactly or by its tanh approximation."""

    approximate: Literal["none", "tanh"] = "none"

    source_names = {"onnx": "Gelu"}
    quantizes = "rescale"

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.approximate == "tanh":
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))

    def formula(self, x: Traced) -> Traced:
        if self.approximate == "tanh":
            scale = -2 * math.sqrt(2 / math.pi)  # as a sigmoid, since 1 + tanh cancels in the tail
            return x / (1 + lang.exp(x * lang.fma(x * x, scale * 0.044715, scale)))
        return gelu(x)
