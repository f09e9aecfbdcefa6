"""Finds the fastest tile and work-group sizes for a model's kernels on an OpenCL device.

The whole model runs on real inputs, and the device times each kernel. In each round every kernel tries its next
candidate, so one build serves them all.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opsmith.backends.interface import Backend
from opsmith.backends.opencl import OpenCLBackend
from opsmith.backends.opencl.tuning import Option, Settings, Tuning
from opsmith.ir.errors import Error, FallbackWarning
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array
from opsmith.runtime.model import Model

_MARGIN = 0.97  # A candidate must beat the best by more than the noise.


@dataclass
class Finding:
    """For one kernel, with the seconds of all its launches in a run."""

    settings: Settings
    default_seconds: float
    seconds: float


class _Round(Tuning):
    def __init__(self, kernels: Mapping[str, Settings]) -> None:
        super().__init__(kernels)
        self.offers: dict[str, Mapping[str, Sequence[Option]]] = {}
        self.spent: Counter[str] = Counter()
        self.clock = lambda kernel, nanoseconds: self.spent.update({kernel: nanoseconds})

    def offer(self, kernel: str, choices: Mapping[str, Sequence[Option]]) -> None:
        self.offers[kernel] = {**self.offers.get(kernel, {}), **choices}


def tune(
    graph: Graph,
    backend: OpenCLBackend,
    others: Sequence[Backend],
    inputs_for: Callable[[Model], Mapping[str, Array]],
    threads: int,
    runs: int,
) -> dict[str, Finding]:
    """`others` take what `backend` does not. Each candidate's time is the least of so many `runs`."""

    def measure(candidates: Mapping[str, Settings]) -> tuple[dict[str, float], _Round]:
        backend.tuning = trying = _Round(candidates)
        seconds: dict[str, float] = {}
        with Model(graph, [backend, *others], threads) as model:
            inputs = inputs_for(model)
            model.run(inputs)  # A driver may finish compiling at the first launch.
            for _ in range(runs):
                trying.spent.clear()
                model.run(inputs)
                seconds |= {key: min(seconds.get(key, math.inf), it / 1e9) for key, it in trying.spent.items()}
        return seconds, trying

    seconds, first = measure({})
    if not seconds:
        raise Error("no part of the model runs on opencl; `opsmith inspect --backends opencl,cpu,ref` says why")
    backend.cache.folder = None  # Most candidates are never built again.
    findings = {key: Finding({}, time, time) for key, time in seconds.items()}
    # One choice at a time, each with the best of those before it.
    moves = {
        key: [(name, option) for name, options in first.offers[key].items() for option in options[1:]]
        for key in findings
    }
    for turn in range(max(map(len, moves.values()))):
        candidates = {key: it.settings | dict(moves[key][turn : turn + 1]) for key, it in findings.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FallbackWarning)  # A candidate that is refused gets no time, and loses.
            seconds, _ = measure(candidates)
        for key, finding in findings.items():
            if turn < len(moves[key]) and seconds.get(key, math.inf) < _MARGIN * finding.seconds:
                finding.settings, finding.seconds = candidates[key], seconds[key]
    return findings
