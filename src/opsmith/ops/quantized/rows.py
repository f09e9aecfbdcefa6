"""Softmax, normalization and reductions on integers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType, TensorType
from opsmith.lang.loops import Row
from opsmith.ops.quantized import fixed
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.quantized.operations import L2Normalize, TemperedSoftmax
from opsmith.ops.quantized.scaling import SMALL, centred, finished, finishing, tflite_parameters
from opsmith.ops.quantized.tables import polyline
from opsmith.ops.reduce import Element, Mean, Prod, Reduction, Sum
from opsmith.ops.requantize import Requantize, fixed_point
from opsmith.ops.sizes import scalar_size
from opsmith.ops.softmax import LogSoftmax, Softmax

_SHORT = Requantize(dtype="int32", rounding="short")


class _FromPeak(Operator, register=False):
    """Each element reads `terms`, which are summed along the axis, and `own`, at its distance below the largest.

    `summary` of the sum is worked out once for each row, and `result` takes that with an element's own entry.
    """

    axis: int
    dtype: str

    dtypes = SMALL
    takes_epilogue = True

    summary: ClassVar[Callable[..., Sequence[Any]]]
    result: ClassVar[Callable[..., Any]]

    def infer(self, x: TensorType, *tables: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array, terms: Array, own: Array, *tables: Array) -> Array:
        distance = x.max(self.axis, keepdims=True, initial=np.iinfo(x.dtype).min).astype(INT64) - x
        total = terms[distance].sum(self.axis, INT64, keepdims=True).clip(1, fixed.ONE)
        summary = self.summary(np, total, *(lambda at, table=table: table[at].astype(INT64) for table in tables))
        return self._clipped(np, self.result(own[distance].astype(INT64), *summary))

    def kernel(
        self, y: lang.Buffer, x: lang.Buffer, terms: lang.Buffer, own: lang.Buffer, *tables: lang.Buffer
    ) -> None:
        def reader(table: lang.Buffer) -> Callable[[lang.Traced], lang.Traced]:
            return lambda at: lang.pack([table[lang.index(at.lane(n))] for n in range(at.lanes)]).astype(INT64)

        for row in lang.rows(x, [self.axis], together=True):
            peak = row.fold(lang.maximum, lang.constant(np.iinfo(x.dtype).min, x.dtype), x.__getitem__).astype(INT32)

            def entry(place: lang.Place, table: lang.Buffer = terms, peak: lang.Traced = peak) -> lang.Traced:
                return reader(table)(peak - x[place].astype(INT32))

            total = lang.clip(row.fold(operator.add, lang.constant(0, INT64), entry), 1, fixed.ONE)
            summary = self.summary(lang, total, *map(reader, tables))
            for place in row.share():
                y[place] = self._clipped(lang, self.result(entry(place, own), *summary))

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self.replace(axis=order[self.axis])

    def _clipped(self, xp: Any, y: Any) -> Any:
        return xp.clip(y, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max).astype(self.dtype)


class IntegerSoftmax(_FromPeak, register=False):
    """The terms have 12 integer bits, and the own entries none. The output spans its type."""

    def summary(self, xp: Any, total: Any) -> Sequence[Any]:
        inverse, bits = fixed.reciprocal(xp, total)
        return inverse, bits + 12 - np.iinfo(self.dtype).bits

    def result(self, own: Any, inverse: Any, shift: Any) -> Any:
        return fixed.halved(fixed.times(own, inverse), shift) + np.iinfo(self.dtype).min


class IntegerLogSoftmax(_FromPeak, register=False):
    """The own entries are the distances, with 5 integer bits. The output is in sixteenths below its type's top."""

    def summary(self, xp: Any, total: Any) -> Sequence[Any]:
        return (fixed.logarithm(xp, total),)

    def result(self, own: Any, logarithm: Any) -> Any:
        return fixed.halved(own - logarithm, 22) + np.iinfo(self.dtype).max


class WideSoftmax(_FromPeak, register=False):
    """All is in steps of 2^-15. A last table holds 1 / (1 + x) for x from 0 to 1."""

    def summary(self, xp: Any, total: Any, inverses: Callable[[Any], Any]) -> Sequence[Any]:
        zeros = fixed.leading_zeros(total)
        return inverses(xp.minimum((((total << (zeros - 1)) + 2**13) >> 14) - 2**16, 2**16 - 1)), 31 - zeros

    def result(self, own: Any, inverse: Any, shift: Any) -> Any:
        return fixed.halved(own * inverse, shift)


@integer_form(Softmax, TemperedSoftmax)
def _softmax(op: Softmax | TemperedSoftmax, node: Quantized, x: Value) -> Value | None:
    given, output, beta = node.inputs[0], node.output, float(np.float32(getattr(op, "beta", 1)))
    if not (given and output and node.is_per_tensor and 0 < beta < math.inf) or node.scales_in_floats:
        return None
    if x.dtype.itemsize == 1 and node.dtype in SMALL:
        info = np.iinfo(node.dtype)
        if not _is_near(output, 2.0**-info.bits, info.min) or given.scale * beta <= 2**-26:
            return None
        powers = _powers(given.scale * beta)[1]
        return node.clamped(
            IntegerSoftmax(axis=op.axis, dtype=node.dtype)(x, *_int32(fixed.halved(powers, 12), powers))
        )
    if not (x.dtype == node.dtype == "int16" and _is_near(output, 2**-15, 0)):
        return None
    multiplier, shift = map(int, fixed_point(min(given.scale * beta, 16) / (10 / 65535)))
    positions = (fixed.scaled(np, -np.arange(2**16), multiplier, shift) + 2**16 - 1).clip(0)
    real = FLOAT32 if node.rounding == "micro" else FLOAT64
    powers = polyline(lambda x: np.exp(x, dtype=FLOAT64).astype(real), 10 / 65535, 32767, 2 / 65535, real)[positions]
    inverses = polyline(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535, real)
    return node.clamped(WideSoftmax(axis=op.axis, dtype=node.dtype)(x, powers, powers, inverses))


@integer_form(LogSoftmax)
def _log_softmax(op: LogSoftmax, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or node.dtype == "int16":
        return None
    given, output = parameters
    if not _is_near(output, 1 / 16, np.iinfo(node.dtype).max) or given.scale <= 2**-26:
        return None
    distances, powers = _powers(given.scale)
    tables = _int32(fixed.halved(powers, 12), distances)
    return node.clamped(IntegerLogSoftmax(axis=op.axis, dtype=node.dtype)(x, *tables))


def _powers(scale: float) -> tuple[Array, Array]:
    """For each distance below the peak, its real value with 5 integer bits, and the exponential of that."""
    multiplier, shift = map(int, fixed_point(min(scale * 2**26, fixed.ONE)))
    steps = np.arange(256)
    is_near = steps <= (31 << 26) >> shift
    reals = np.where(is_near, fixed.scaled(np, -steps * is_near, multiplier, shift), -fixed.ONE)
    return reals, np.where(is_near, fixed.exponential(reals, 5), 0)


def _int32(*tables: Array) -> list[Array]:
    return [table.astype(INT32) for table in tables]


def _is_near(quantization: Quantization, scale: float, zero_point: int) -> bool:
    return quantization.zero_point == zero_point and abs(quantization.scale / scale - 1) <= 1e-3


class IntegerSum(Reduction, register=False):
    """The sum of small integers, in int32."""

    dtypes = SMALL

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT32, super().infer(x).shape)

    def reference(self, x: Array) -> Array:
        return x.sum(self.axes, INT32, keepdims=self.keepdims)

    def reduce(self, row: Row, element: Element, dtype: DType) -> lang.Traced:
        return row.fold(operator.add, lang.constant(0, INT32), lambda place: element(place).astype(INT32))


@integer_form(Sum, Mean)
def _reduced(op: Sum | Mean, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)):
        return None
    given, output = parameters
    count = dims.product(x.shape[axis] for axis in op.reduced_axes(x.rank))
    if isinstance(count, int) and count << 8 * x.dtype.itemsize > 2**31:  # the sum might not fit
        return None
    total = IntegerSum(axes=op.axes, keepdims=op.keepdims)(x) - count * given.zero_point
    if isinstance(op, Sum):
        return finished(node, total, given.scale / output.scale)
    operands = scalar_size(dims.maximum(count, 1)), *fixed_point(given.scale / output.scale)
    return finishing(node)(total, _mean_multiplier(*operands).astype(INT32), _mean_shift(*operands).astype(INT32))


def _mean_bits(xp: Any, count: Any, shift: Any) -> Any:
    return xp.minimum(31 - fixed.leading_zeros(count), 31 + shift)


@fixed.exact
def _mean_multiplier(xp: Any, count: Any, multiplier: Any, shift: Any) -> Any:
    return (np.floor_divide if xp is np else lang.quotient)(multiplier << _mean_bits(xp, count, shift), count)


@fixed.exact
def _mean_shift(xp: Any, count: Any, multiplier: Any, shift: Any) -> Any:
    return shift - _mean_bits(xp, count, shift)


class IntegerProd(Operator, register=False):
    """The product along the last axis, in int32. It is scaled after each factor, so their order counts."""

    multiplier: int
    shift: int

    dtypes = ("int32",)

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape[:-1])

    def reference(self, x: Array) -> Array:
        total, factors = x[..., 0], (np.int32(self.multiplier), np.int32(self.shift))
        for position in range(1, x.shape[-1]):
            total = _SHORT.reference(total.astype(INT64) * x[..., position], *factors)  # type: ignore[arg-type]
        return total

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        for place in lang.grid(*y.shape):
            total, factors = lang.var(x[*place, 0]), [lang.constant(n, INT32) for n in (self.multiplier, self.shift)]
            for position in lang.loop(1, x.shape[-1]):
                total.value = _SHORT.formula(total.value.astype(INT64) * x[*place, position].astype(INT64), *factors)
            y[*place] = total.value


@integer_form(Prod)
def _multiplied(op: Prod, node: Quantized, x: Value) -> Value | None:
    axes = sorted(op.reduced_axes(x.rank))
    count = dims.product(x.shape[axis] for axis in axes)
    if not (parameters := tflite_parameters(node, x)) or not isinstance(count, int) or not count:
        return None
    (given, output), others = parameters, [axis for axis in range(x.rank) if axis not in axes]
    scale = given.scale / output.scale ** (1 / count)
    multiplier, shift = map(int, fixed_point(scale))
    rows = centred(x, given).transpose([*others, *axes]).reshape((*op.infer(x.type).shape, count))
    return finished(node, IntegerProd(multiplier=multiplier, shift=shift)(rows), scale, "short")


@integer_form(L2Normalize)
def _normalized(op: L2Normalize, node: Quantized, x: Value) -> Value | None:
    if not (parameters := tflite_parameters(node, x)) or node.dtype == "int16":
        return None
    given, output = parameters
    if not _is_near(output, 1 / 128, 128 if node.dtype == "uint8" else 0):
        return None
    steps = centred(x, given)
    total = Sum(axes=(op.axis,), keepdims=True)(steps * steps)
    multiplier, shift = _root_multiplier(total).astype(INT32), _root_shift(total).astype(INT32)
    if node.dtype == "uint8":
        return finishing(node)(steps * 128, multiplier, shift)
    return finishing(node)(steps, multiplier, shift + 7)


@fixed.exact
def _root_multiplier(xp: Any, x: Any) -> Any:
    return fixed.inverse_root(xp, x)[0]


@fixed.exact
def _root_shift(xp: Any, x: Any) -> Any:
    return fixed.inverse_root(xp, x)[1]
