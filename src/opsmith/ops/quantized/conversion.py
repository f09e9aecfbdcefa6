"""Between real values, quantized tensors and the plain integers that those hold."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from opsmith import lang
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import QUANTIZABLE, Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType, TensorType
from opsmith.lang import Traced
from opsmith.ops.elementwise import Elementwise

# Whose arithmetic to match: the reference kernels of LiteRT, TFLite Micro or Arm NN, or the ONNX specification.
Rounding = Literal["litert", "micro", "onnx", "armnn"]

_ROWS = Quantization([0.5, 0.031, 0.002], [0, -7, 100], axis=0)


class Unfolded(Operator, register=False):
    """A constant folded from it would lose its quantization, or be floats where a quantized node wants the integers."""

    @property
    def is_symbolic(self) -> bool:
        return True

    def sized(self, sizes: Mapping[str, int]) -> Self:
        return self


class Reinterpret(Unfolded, register=False):
    """The same integers under another quantization, or under none."""

    quantization: Quantization | None = None

    dtypes = QUANTIZABLE
    takes_quantized = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_quantization(self.quantization)

    def reference(self, x: Array) -> Array:
        return x

    def view(self, x: Layout) -> Layout:
        return x

    def inverse_view(self, y: Layout, x: TensorType) -> Layout:
        return y


def reinterpreted(x: Value, quantization: Quantization | None) -> Value:
    """The integers of `x` under this quantization; with None, as plain integers. A constant stays one."""
    if x.node and isinstance(x.node.op, Reinterpret) and x.node.inputs[0].type.quantization == quantization:
        inner = x.node.inputs[0]
        inner.name = inner.name or x.name  # it takes the place of a file's tensor
        return inner
    return relabelled(x, quantization)


def relabelled(x: Value, quantization: Quantization | None) -> Value:
    """`reinterpreted` for a `compose`, which may not look past its inputs."""
    if x.type.quantization == quantization:
        return x
    if x.data is None:
        return Reinterpret(quantization=quantization)(x)
    return Value(x.type.with_quantization(quantization), x.name, data=x.data, builder=x.builder)


class Quantize(Unfolded):
    """Round real values to the integers of a quantized tensor, saturating. NaN gives the zero point.

    Ties go away from zero, or for "onnx" to even.
    """

    dtype: str
    quantization: Quantization
    rounding: Literal["litert", "micro", "onnx", "armnn"] = "litert"

    examples = [
        Example(("m", "n"), dtype="uint8", quantization=Quantization(0.0173, 131)),
        Example((3, "n"), dtype="int8", quantization=_ROWS, rounding="onnx"),
        Example(("n",), dtype="int16", quantization=Quantization(2**-14)),
        Example(("n",), dtype="int32", quantization=Quantization(1e-9)),
    ]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape, self.quantization)

    def reference(self, x: Array) -> Array:
        return self._steps.reference(x.astype(FLOAT32), *self._operands(x.ndim))

    def compose(self, x: Value) -> Value:
        x = x if x.dtype == FLOAT32 else x.astype(FLOAT32)
        return relabelled(self._steps(x, *self._operands(x.rank)), self.quantization)

    @property
    def _steps(self) -> "_Steps":
        return _Steps(dtype=self.dtype, ties_to_even=self.rounding == "onnx")

    def _operands(self, rank: int) -> tuple[Array, Array]:
        scales, zeros = self.quantization.arrays(rank)
        return scales, zeros.astype(_roomy(np.dtype(self.dtype)))


class _Steps(Elementwise, register=False):
    """round(x / scale) + zero, saturated."""

    dtype: str
    ties_to_even: bool

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        steps = np.nan_to_num(x / scale).astype(FLOAT64)
        whole = np.rint(steps) if self.ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
        return np.clip(whole + zero, *self._limits).astype(self.dtype)

    def formula(self, x: Traced, scale: Traced, zero: Traced) -> Traced:
        exact, (low, high) = FLOAT32 if zero.dtype == INT32 else FLOAT64, self._limits
        steps = (x / scale).astype(exact)
        steps = lang.clip(lang.where(steps == steps, steps, 0), low - zero.astype(exact), high - zero.astype(exact))
        if self.ties_to_even:
            steps = lang.rint(steps)
        else:
            half = lang.constant(float(np.nextafter(exact.type(0.5), 0)), exact)  # so that the sum cannot round up
            steps += lang.where(steps < 0, -half, half)
        return (steps.astype(zero.dtype) + zero).astype(self.dtype)

    @property
    def _limits(self) -> tuple[float, float]:
        """Those of int64 are drawn in to where a float is exact."""
        info = np.iinfo(self.dtype)
        return float(max(info.min, -(2**62))), float(min(info.max, 2**62))


class Dequantize(Unfolded):
    """The real values of a quantized tensor, in float32. An array, which has no `quantization`, must be given one."""

    quantization: Quantization | None = None

    dtypes = QUANTIZABLE
    takes_quantized = True
    examples = [
        Example(("m", "n"), quantization=Quantization(0.0173, 31)),
        Example(TensorType("int8", (3, "n")), quantization=_ROWS),
    ]

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if not self.quantization and len(inputs) == 1 and isinstance(x := inputs[0], Value) and x.type.quantization:
            return self.replace(quantization=x.type.quantization)(x, out=out)
        return super().__call__(*inputs, out=out)

    def infer(self, x: TensorType) -> TensorType:
        if self.quantization is None:
            raise Error(f"{x} is not quantized, and no quantization is given")
        require_quantization(x, self.quantization)
        return TensorType(FLOAT32, x.shape)

    def reference(self, x: Array) -> Array:
        return self._real(x)

    def compose(self, x: Value) -> Value:
        return self._real(relabelled(x, None))

    def _real(self, x: Any) -> Any:
        assert self.quantization
        (scales, zeros), wide = self.quantization.arrays(x.ndim), _roomy(x.dtype)
        return (x.astype(wide) - zeros.astype(wide) if zeros.any() else x).astype(FLOAT32) * scales


def real(x: Value) -> Value:
    """`x`, dequantized if it is quantized."""
    return Dequantize()(x) if x.type.quantization else x


def require_quantization(x: TensorType, quantization: Quantization | None) -> None:
    """Plain integers are taken to have the quantization that an operator states for them."""
    if x.quantization not in (None, quantization):
        raise Error(f"{x} does not have the quantization that is stated for it ({quantization})")
    x.with_quantization(quantization)


def _roomy(dtype: DType) -> DType:
    """A type that holds the difference of any two integers of this one."""
    return INT32 if dtype.itemsize < 4 else INT64
