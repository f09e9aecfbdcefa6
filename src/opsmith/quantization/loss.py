"""How far a quantized model's outputs are from the float model's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from opsmith.ir.types import FLOAT64, Array, is_float


@dataclass(frozen=True)
class Loss:
    """At one output. For integers such as labels, the noise is the share of them that differ."""

    snr: float  # signal to noise, in dB
    largest_error: float
    top1_agreement: float | None  # for outputs of one or two axes: the share of rows that peak in the same place


def decibels(noise_ratio: float) -> float:
    return -10 * math.log10(noise_ratio) if noise_ratio else math.inf


class Tally:
    """Sums over pairs of expected and actual outputs."""

    def __init__(self, pairs: Iterable[tuple[Mapping[str, Array], Mapping[str, Array]]]) -> None:
        self._sums: defaultdict[str, _Sums] = defaultdict(_Sums)
        for expected, actual in pairs:
            for name, array in expected.items():
                if isinstance(array, np.ndarray):
                    self._sums[name].add(array, actual[name])

    def merge(self, other: "Tally") -> None:
        for name, sums in other._sums.items():
            self._sums[name].merge(sums)

    def losses(self) -> dict[str, Loss]:
        return {
            name: Loss(decibels(sums.ratio), sums.largest, sums.agreeing / sums.rows if sums.rows else None)
            for name, sums in self._sums.items()
        }

    def worst_ratio(self) -> float:
        """Of noise to signal."""
        return max((sums.ratio for sums in self._sums.values()), default=0)


@dataclass
class _Sums:
    signal: float = 0
    noise: float = 0
    largest: float = 0
    rows: int = 0
    agreeing: int = 0

    @property
    def ratio(self) -> float:
        return self.noise / self.signal if self.signal else math.inf if self.noise else 0

    def merge(self, other: "_Sums") -> None:
        self.signal, self.noise = self.signal + other.signal, self.noise + other.noise
        self.largest = max(self.largest, other.largest)
        self.rows, self.agreeing = self.rows + other.rows, self.agreeing + other.agreeing

    def add(self, expected: Array, actual: Array) -> None:
        is_real = is_float(expected.dtype)
        expected, actual = expected.astype(FLOAT64), actual.astype(FLOAT64)
        if expected.shape != actual.shape:  # such as another number of detections: those that are missing count as 0
            shape = np.maximum(expected.shape, actual.shape)
            expected, actual = (np.pad(x, [(0, n) for n in shape - x.shape]) for x in (expected, actual))
        if is_real and expected.ndim in (1, 2) and expected.shape[-1] > 1:
            same = expected.argmax(-1) == actual.argmax(-1)
            self.rows, self.agreeing = self.rows + same.size, self.agreeing + int(same.sum())
        counted = np.isfinite(expected)
        errors = np.nan_to_num(abs(expected[counted] - actual[counted]), nan=math.inf, posinf=math.inf)
        self.largest = max(self.largest, float(errors.max(initial=0)))
        with np.errstate(over="ignore"):
            self.signal += float(np.square(expected[counted]).sum()) if is_real else errors.size
            self.noise += float(np.square(errors).sum()) if is_real else int(np.count_nonzero(errors))
