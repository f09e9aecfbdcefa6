"""The schemes by name, and how a range of real values maps onto integers."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from opsmith.ir.quantization import Quantization

Range: TypeAlias = tuple[float, float]

# The product of two scales must still be a normal float32.
FINEST = 1e-18


@dataclass(frozen=True)
class Grid:
    """The integers of a tensor. If they are symmetric, the zero point is 0."""

    dtype: str
    is_symmetric: bool

    @property
    def bits(self) -> int:
        return int(np.iinfo(self.dtype).bits)

    def covering(self, low: float, high: float) -> Quantization:
        """The finest steps that reach from `low` to `high` and hit zero. As in Arm NN, no range at all is 0 to 1."""
        info, low, high = np.iinfo(self.dtype), min(low, 0), max(high, 0)
        high = high if high > low else 1
        if self.is_symmetric:
            return Quantization(max(max(-low, high) / info.max, FINEST))
        return self._from(low, max((high - low) / (info.max - info.min), FINEST))

    def dividing(self, low: float, high: float) -> Quantization:
        """For a fixed range, with its top one step short: so 0 to 1 has the steps of 1/256 that TFLite requires."""
        low, high = min(low, 0), max(high, 0)
        if self.is_symmetric:
            return Quantization(max(2 * max(-low, high) / 2**self.bits, FINEST))
        return self._from(low, max((high - low) / 2**self.bits, FINEST))

    def _from(self, low: float, scale: float) -> Quantization:
        info = np.iinfo(self.dtype)
        return Quantization(scale, min(info.min + round(-low / scale), info.max))


class Encoding(NamedTuple):
    """How one tensor is stored."""

    grid: Grid
    quantization: Quantization

    @property
    def dtype(self) -> str:
        return self.grid.dtype


INT8, INT16, UINT8 = Grid("int8", True), Grid("int16", True), Grid("uint8", False)

INTEGER_SCHEMES = {"qasymm_s8": Grid("int8", False), "qasymm_u8": UINT8, "qsymm_s8": INT8, "qsymm_s16": INT16}
WEIGHT_SCHEMES = {"float16": "float16", "bfloat16": "bfloat16", "weights8": "int8", "weights4": "int4"}
SCHEMES = (*INTEGER_SCHEMES, *WEIGHT_SCHEMES)
