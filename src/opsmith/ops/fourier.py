"""The discrete Fourier transform. The last axis holds the real and the imaginary part, or the real part alone."""

import math
from collections.abc import Sequence

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value
from opsmith.ir.layout import inverse, replaced
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT64, Array, TensorType
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.concat import Concat
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.trigonometry import Cos, Sin

_MOST_STAGES = 48  # each at least halves what is left of the length
_LARGEST_FACTOR_SOUGHT = 256


class Dft(Operator):
    """The discrete Fourier transform along `axis`, of a signal cut or padded with zeros to `length`.

    With `onesided`, the signal is real and its spectrum has only the first `length // 2 + 1` entries.
    """

    length: Dim
    axis: int = -2
    inverse: bool = False
    onesided: bool = False

    examples = [
        Example(("b", "n", 2), length=dims.symbol("n") + 1),
        Example(("n", 3, 1), length=12, axis=0, onesided=True),
        Example((5, "n", 2), length=dims.symbol("n") + 2, inverse=True, onesided=True),
    ]

    def infer(self, x: TensorType) -> TensorType:
        if x.rank < 2 or x.shape[-1] not in (1, 2):
            raise Error(f"the last of at least 2 axes must have size 1 or 2, for real or complex numbers, unlike {x}")
        if (axis := x.axis(self.axis)) == x.rank - 1:
            raise Error("the last axis holds the parts of a number, and cannot be transformed")
        conditions.require_at_least(self.length, 1, "a transform's length must be at least 1")
        count = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        return x.with_shape((*replaced(x.shape, axis, count)[:-1], 1 if self.onesided and self.inverse else 2))

    def reference(self, x: Array) -> Array:
        axis, length = self.axis % x.ndim, dims.evaluate(self.length, {})
        signal = np.pad(_complex(x), [(0, length * (n == axis)) for n in range(x.ndim - 1)])
        if self.inverse and self.onesided:
            return np.fft.irfft(signal, length, axis)[..., None]
        spectrum = (np.fft.ifft if self.inverse else np.fft.fft)(signal, length, axis)
        spectrum = spectrum.take(range(length // 2 + 1), axis) if self.onesided else spectrum
        return np.stack([spectrum.real, spectrum.imag], -1)

    def compose(self, x: Value) -> Value:
        axis, length, result = x.type.axis(self.axis), self.length, self.infer(x.type)
        order = [*(n for n in range(x.rank - 1) if n != axis), axis, x.rank - 1]
        needed = length // 2 + 1 if self.inverse and self.onesided else length
        x = x.transpose(order)
        if x.shape[-2] != needed:
            missing = dims.maximum(needed - x.shape[-2], 0)
            x = Pad(pads=(*[(0, 0)] * (x.rank - 2), (0, missing), (0, 0)))(x)[..., :needed, :]
        size = scalar_size(length).astype(FLOAT64)
        angles = Arange(length=length)().astype(FLOAT64)[:, None] * (math.tau if self.inverse else -math.tau) / size
        op = _Stages(count=result.shape[axis], components=dims.typical(result.shape[-1]), divided=self.inverse)
        lines = x.reshape(dims.product(x.shape[:-2]), needed, x.shape[-1])
        y: Value = op(lines, Concat(axis=1)(Cos()(angles), Sin()(angles)))
        return y.reshape(*x.shape[:-2], *y.shape[1:]).transpose(inverse(order))

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return _flops(outputs[0], self.length)


def _complex(x: Array) -> Array:
    x = x.astype(FLOAT64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def _flops(result: TensorType, length: Dim) -> Dim:
    return 5 * result.size * dims.typical(length).bit_length()


class _Stages(Operator, register=False):
    """The first `count` entries of the transform of (lines, length, parts), given the powers of a root of unity.

    A result of one part is real: then only the first half of the input is given, and the rest is its mirror image.
    It is Stockham's algorithm with a stage for each prime factor, in float64, with a line in each lane.
    """

    count: Dim
    components: int
    divided: bool  # by the length: the inverse transform

    def infer(self, x: TensorType, roots: TensorType) -> TensorType:
        return x.with_shape((x.shape[0], self.count, self.components))

    def reference(self, x: Array, roots: Array) -> Array:
        whole = Dft(length=len(roots), inverse=self.divided, onesided=self.components == 1).reference(x)
        return whole[:, : dims.evaluate(self.count, {})]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return _flops(outputs[0], inputs[1].shape[0])

    def kernel(self, y: Buffer, x: Buffer, roots: Buffer) -> None:
        lines, length, width = x.shape[0], roots.shape[0], max(lang.target().lanes // 2, 1)
        for (task,) in lang.grid(dims.ceil_divide(lines, width)):
            for span in lang.spans(lines, width, (task, width)):
                work, lanes = lang.scratch((2, length, 2, span.lanes), FLOAT64, private=True), Span(0, span.lanes)
                self._load(work.at(0), x, span)
                result = work.at(_transform(work, roots))
                factor = 1 / lang.index(length).astype(FLOAT64) if self.divided else 1.0
                for entry in lang.loop(self.count):
                    for part in range(self.components):
                        y[span, entry, part] = (result[entry, part, lanes] * factor).astype(y.dtype)

    def _load(self, work: Buffer, x: Buffer, lines: Span) -> None:
        length, lanes = work.shape[0], Span(0, lines.lanes)
        for entry in lang.loop(length):
            source = entry.min(-entry + length) if self.components == 1 else entry
            work[entry, 0, lanes] = x[lines, source, 0].astype(FLOAT64)
            imaginary = x[lines, source, 1].astype(FLOAT64) if x.shape[2] == 2 else lang.constant(0.0, FLOAT64)
            work[entry, 1, lanes] = lang.where(source == entry, imaginary, -imaginary)


def _transform(work: Buffer, roots: Buffer) -> Index:
    """Each stage goes from one half of `work` to the other. Returns the half that has the result."""
    length = roots.shape[0]
    # A half holds (done, left): `left` transforms, each `done` long.
    half, done, left = (lang.var(lang.index(start).value()) for start in (0, 1, length))
    for _ in lang.loop(length.bit_length() if isinstance(length, int) else _MOST_STAGES):
        with lang.when(left.value > 1):
            old, new = work.at(lang.index(half.value)), work.at(lang.index(1 - half.value))
            radix = _smallest_factor(lang.index(left.value))
            rest = lang.index(left.value) // radix
            with lang.when(radix == 2):
                _even_stage(new, old, roots, lang.index(done.value), rest)
            with lang.when(radix > 2):
                _odd_stage(new, old, roots, lang.index(done.value), radix, rest)
            half.value, done.value, left.value = 1 - half.value, done.value * radix.value(), rest.value()
    return lang.index(half.value)


def _smallest_factor(number: Index) -> Index:
    factor = lang.var(lang.where((number.value() & 1) == 0, 2, number.value()))
    for trial in lang.loop(3, (lang.index(factor.value) // 3 + 1).min(_LARGEST_FACTOR_SOUGHT), 2):
        factor.value = lang.where(number % trial == 0, lang.minimum(factor.value, trial.value()), factor.value)
    return lang.index(factor.value)


def _turned(half: Buffer, entry: Index, root: Sequence[Traced]) -> tuple[Traced, Traced]:
    real, imaginary = (half[entry, part, Span(0, dims.typical(half.shape[2]))] for part in range(2))
    return lang.fma(real, root[0], -imaginary * root[1]), lang.fma(real, root[1], imaginary * root[0])


def _even_stage(new: Buffer, old: Buffer, roots: Buffer, done: Index, rest: Index) -> None:
    lanes = Span(0, dims.typical(old.shape[2]))
    for k in lang.loop(done):
        root = [roots[k * rest, part] for part in range(2)]
        for j in lang.loop(rest):
            for part, odd in enumerate(_turned(old, (2 * k + 1) * rest + j, root)):
                even = old[2 * k * rest + j, part, lanes]
                new[k * rest + j, part, lanes], new[(k + done) * rest + j, part, lanes] = even + odd, even - odd


def _odd_stage(new: Buffer, old: Buffer, roots: Buffer, done: Index, radix: Index, rest: Index) -> None:
    lanes, length = Span(0, dims.typical(old.shape[2])), lang.index(roots.shape[0]).value()
    for turn, k, j in lang.nested(radix, done, rest):
        first, step = k * radix * rest + j, (turn * done + k) * rest
        totals, power = [lang.var(old[first, part, lanes]) for part in range(2)], lang.var(lang.index(0).value())
        for term in lang.loop(1, radix):
            raised = power.value + step.value()
            power.value = lang.where(raised < length, raised, raised - length)
            root = [roots[lang.index(power.value), part] for part in range(2)]
            for total, value in zip(totals, _turned(old, first + term * rest, root), strict=True):
                total.value += value
        for part, total in enumerate(totals):
            new[step + j, part, lanes] = total.value
