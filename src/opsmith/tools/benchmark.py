"""Timing a model, and making up inputs to time it with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType

WARM_UP_SHARE = 0.2
MINIMUM_RUNS = 3


@dataclass(frozen=True)
class Latency:
    """Seconds per call."""

    runs: int
    minimum: float
    median: float
    percentile_90: float
    maximum: float


def measure(call: Callable[[], object], seconds: float) -> Latency:
    """Time `call` over and over for about `seconds`, after a warm-up that wakes threads and fills caches."""
    _repeat(call, seconds * WARM_UP_SHARE, at_least=1)
    times = sorted(_repeat(call, seconds, at_least=MINIMUM_RUNS))
    return Latency(len(times), times[0], median(times), times[math.ceil(0.9 * len(times)) - 1], times[-1])


def _repeat(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    times: list[float] = []
    first = end = perf_counter()
    while len(times) < at_least or end - first < seconds:
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
    return times


def sample_input(name: str, wanted: TensorType) -> Array:
    """Seeded values between 0 and 1. A free first dimension is taken for a batch, of one."""
    if not all(isinstance(size, int) for size in wanted.shape[1:]):
        raise Error(f"input {name!r} is {wanted}, and the time depends on its free sizes; fix them with --shape")
    shape = [size if isinstance(size, int) else 1 for size in wanted.shape]
    # Integers truncate to zero, which is valid wherever they serve as indices.
    return np.random.default_rng(0).random(shape, np.float32).astype(wanted.dtype)
