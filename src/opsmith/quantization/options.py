"""The choices that a user makes, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from opsmith.ir.errors import Error
from opsmith.quantization.ranges import METHODS
from opsmith.quantization.schemes import INTEGER_SCHEMES, SCHEMES, WEIGHT_SCHEMES, Grid, Range
from opsmith.quantization.weights import Storage


@dataclass(frozen=True)
class Options:
    scheme: str
    calibration: str
    percentile: float
    overrides: Mapping[str, Range]
    per_channel: bool
    equalize: bool
    correct_bias: bool
    budget: float | None
    full_integer: bool
    integer_io: bool

    def __post_init__(self) -> None:
        for name, given, known in ("scheme", self.scheme, SCHEMES), ("calibration", self.calibration, METHODS):
            if not isinstance(given, str) or given not in known:
                raise Error(f"{name} must be one of {', '.join(known)}, not {given!r:.60}")
        if not (_is_number(self.percentile) and 50 < self.percentile <= 100):
            raise Error(f"percentile must be above 50 and at most 100, not {self.percentile!r:.60}")
        if self.budget is not None and not (_is_number(self.budget) and 0 < self.budget <= 300):
            raise Error(f"budget is a signal to noise in dB, above 0 and at most 300, not {self.budget!r:.60}")
        if not isinstance(self.overrides, Mapping) or not all(isinstance(name, str) for name in self.overrides):
            raise Error(f"overrides must be a dict of (low, high) by tensor name, not {self.overrides!r:.60}")
        if not self.grid and (self.overrides or self.full_integer):
            subject = "ranges to override" if self.overrides else "integer tensors"
            raise Error(f"{self.scheme} changes only weights, so it has no {subject}")

    @property
    def grid(self) -> Grid | None:
        """That of computed tensors, unless they stay float."""
        return INTEGER_SCHEMES.get(self.scheme)

    @property
    def storage(self) -> Storage:
        """Every runtime's per-channel weights are int8. With one scale, uint8 models have uint8 weights."""
        is_unsigned = self.scheme == "qasymm_u8" and not self.per_channel
        return Storage(WEIGHT_SCHEMES.get(self.scheme, "uint8" if is_unsigned else "int8"), bool(self.per_channel))


def _is_number(given: object) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool)
