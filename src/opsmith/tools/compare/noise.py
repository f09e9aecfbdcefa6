"""How far one tensor is from another, over all the samples."""

import math
from dataclasses import dataclass

import numpy as np

from opsmith.ir.types import Array


@dataclass
class Noise:
    signal: float = 0.0  # the sum of A's squares
    noise: float = 0.0  # the sum of the squared differences
    max_error: float = 0.0

    def add(self, a: Array, b: Array | None) -> None:
        """`b` is None if its shape is not `a`'s. Where both have NaN or the same infinity, as in a mask, they agree."""
        if b is None:
            self.noise = self.max_error = math.inf
            return
        with np.errstate(all="ignore"):
            x, y = a.astype(np.float64).ravel(), b.ravel()
            error = np.abs(x - y)
            if not np.isfinite(error).all():
                agree = (x == y) | (np.isnan(x) & np.isnan(y))
                error = np.where(agree, 0, np.nan_to_num(error, nan=math.inf, posinf=math.inf))
                x = np.where(np.isfinite(x), x, 0)
            # Not `@`: the threads of BLAS would go on spinning beside the model's.
            self.signal += float(np.einsum("i,i", x, x))
            self.noise += float(np.einsum("i,i", error, error))
        self.max_error = max(self.max_error, float(error.max(initial=0)))

    @property
    def snr_db(self) -> float:
        if not self.noise:
            return math.inf
        if not self.signal or math.isinf(self.noise):
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise))
