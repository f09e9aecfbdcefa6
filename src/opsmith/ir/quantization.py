"""How the integers of a tensor stand for real numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opsmith.ir.errors import Error

QUANTIZABLE: tuple[str, ...] = ("int8", "uint8", "int16", "uint16", "int32", "int64")


@dataclass(frozen=True, init=False)
class Quantization:
    """An integer q stands for scale * (q - zero_point). With `axis`, each position along it has its own pair.

    Scales are rounded to float32, as model files hold them.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int | None = None) -> None:
        given, zeros = _numbers(scales, "iuf", "scales must be numbers"), _numbers(zero_points, "iu", _WHOLE)
        with np.errstate(over="ignore"):
            rounded = given.astype(np.float32)
        if (bad := given[~(np.isfinite(rounded) & (rounded > 0))]).size:
            raise Error(f"a scale must be finite and above zero in float32, not {bad[0]:g}")
        count = max(len(rounded), len(zeros))
        if not {len(rounded), len(zeros)} <= {1, count}:
            raise Error(f"{len(rounded)} scales cannot go with {len(zeros)} zero points")
        if count > 1 and not (isinstance(axis, int | np.integer) and axis >= 0):
            raise Error(f"{count} scales and zero points need an axis, counted from 0 up, not {axis!r}")
        scales, zero_points = (tuple(np.broadcast_to(array, count).tolist()) for array in (rounded, zeros))
        vars(self).update(scales=scales, zero_points=zero_points, axis=int(axis or 0) if count > 1 else None)

    @property
    def scale(self) -> float:
        """That of the whole tensor."""
        return self._only(self.scales)

    @property
    def zero_point(self) -> int:
        """That of the whole tensor."""
        return self._only(self.zero_points)

    def arrays(self, rank: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The scales and the zero points, in a shape that broadcasts to a tensor of this rank."""
        shape = () if self.axis is None else (-1, *[1] * (rank - 1 - self.axis))
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points, np.int64).reshape(shape)

    def along(self, axis: int | None) -> "Quantization":
        return Quantization(self.scales, self.zero_points, axis)

    def check(self, dtype: np.dtype[Any], shape: Sequence[object]) -> None:
        """Refuse a tensor that it cannot describe."""
        if dtype.name not in QUANTIZABLE:
            raise Error(f"a quantized tensor holds one of {', '.join(QUANTIZABLE)}, not {dtype.name}")
        for zero in (min(self.zero_points), max(self.zero_points)):
            if not np.iinfo(dtype).min <= zero <= np.iinfo(dtype).max:
                raise Error(f"the zero point {zero} is outside the range of {dtype.name}")
        if self.axis is not None and tuple(shape[self.axis : self.axis + 1]) != (len(self.scales),):
            sizes = ", ".join(map(str, shape))
            raise Error(f"{len(self.scales)} scales along axis {self.axis} do not fit the shape [{sizes}]")

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"

    def _only(self, numbers: Sequence[Any]) -> Any:
        if self.axis is not None:
            raise Error(f"one scale and zero point are needed for the whole tensor, but it has {self}")
        return numbers[0]


_WHOLE = "zero points must be integers"


def _numbers(given: ArrayLike, kinds: str, complaint: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in kinds or array.ndim > 1 or not array.size:
        raise Error(f"{complaint}, one or a list of them, not {given!r:.60}")
    return array.reshape(-1)
