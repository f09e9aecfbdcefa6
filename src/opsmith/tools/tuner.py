"""Finds the fastest tile and work-group sizes for a model's kernels on an OpenCL device.

The whole model runs on real inputs, and the device times each kernel. In each round every kernel tries its next
candidate, so one build serves them all.
"""

import math
import warnings
from collections import defaultdict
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
        self.launches: defaultdict[str, list[int]] = defaultdict(list)  # the nanoseconds of each, in the last run
        self.seconds: dict[str, float] = {}  # of all a kernel's launches, in its best run
        self.clock = lambda kernel, nanoseconds: self.launches[kernel].append(nanoseconds)

    def keep_best(self) -> None:
        for kernel, times in self.launches.items():
            self.seconds[kernel] = min(self.seconds.get(kernel, math.inf), sum(times) / 1e9)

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

    def measure(candidates: Mapping[str, Settings]) -> _Round:
        backend.tuning = trying = _Round(candidates)
        with Model(graph, [backend, *others], threads) as model:
            inputs = inputs_for(model)
            model.run(inputs)  # A driver may finish compiling at the first launch.
            for _ in range(runs):
                trying.launches.clear()
                model.run(inputs)
                trying.keep_best()
        return trying

    def attempt(candidates: Mapping[str, Settings]) -> dict[str, float]:
        """The seconds of each kernel. A candidate that the device refuses, in any of its launches, gets none."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FallbackWarning)
            try:
                tried = measure(candidates)
            except Error:  # Some fail only when they are launched. Halving finds which.
                keys = list(candidates)
                halves = (keys[: len(keys) // 2], keys[len(keys) // 2 :]) if len(keys) > 1 else ()
                found = [(half, attempt({key: candidates[key] for key in half})) for half in halves]
                return {key: seconds[key] for half, seconds in found for key in half if key in seconds}
        return {key: it for key, it in tried.seconds.items() if len(tried.launches[key]) == len(first.launches[key])}

    first = measure({})
    if not first.seconds:
        raise Error("no part of the model runs on opencl; `opsmith inspect --backends opencl,cpu,ref` says why")
    backend.cache.folder = None  # Most candidates are never built again.
    best: dict[str, Settings] = {}
    least = dict(first.seconds)
    # One choice at a time, each with the best of those before it.
    moves = {
        key: [(name, option) for name, options in first.offers[key].items() for option in options[1:]] for key in least
    }
    for turn in range(max(map(len, moves.values()))):
        candidates = {key: best.get(key, {}) | dict([them[turn]]) for key, them in moves.items() if turn < len(them)}
        for key, time in attempt(candidates).items():
            if key in candidates and time < _MARGIN * least[key]:
                best[key], least[key] = candidates[key], time

    # A GPU's clock changes as it warms up, and the least of many rounds is partly luck. So winners must win again.
    defaults, tuned = (first.seconds | attempt({}), attempt(best)) if best else (first.seconds, {})
    return {
        key: Finding(best[key], defaults[key], tuned[key])
        if key in best and tuned.get(key, math.inf) < _MARGIN * defaults[key]
        else Finding({}, defaults[key], defaults[key])
        for key in first.seconds
    }
