"""A user's composed operator beside a hand-written kernel and NumPy; and what an eager call costs."""

from functools import partial
from statistics import median

import numpy as np

import opsmith
from benchmarks.engines import check
from benchmarks.latency import take_turns
from examples.rms_norm import ComposedNorm, HandWrittenNorm
from opsmith import ops

SHAPES = ((128, 768), (4096, 64), (512, 4096))


def rms_norm(shape: tuple[int, int], threads: int, rounds: int) -> dict:
    """Each allocates its result. NumPy has one thread, whatever `threads` is."""
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal(shape, np.float32), rng.standard_normal(shape[1], np.float32)
    calls = {"numpy": partial(ComposedNorm().reference, x, weight)}
    for name, op in ("composed", ComposedNorm()), ("hand-written", HandWrittenNorm()):
        builder = opsmith.GraphBuilder()
        builder.output("y", op(builder.input("x", "float32", shape), weight))
        calls[name] = partial(opsmith.compile(builder.build(), backends=["cpu"], threads=threads), x)
        check(f"{name} RMSNorm", {"y": calls[name]()}, {"y": calls["numpy"]()})
    times = take_turns(calls, rounds)

    def ratio(top: str, bottom: str) -> float:
        return median(a / b for a, b in zip(times[top], times[bottom], strict=True))

    return {
        "shape": shape,
        "threads": threads,
        "microseconds": {name: 1e6 * median(turns) for name, turns in times.items()},
        "composed_over_hand_written": ratio("composed", "hand-written"),
        "numpy_over_composed": ratio("numpy", "composed"),
    }


def eager(rounds: int) -> dict[str, float]:
    """Microseconds for a repeated call with next to nothing to compute."""
    x, weight, out = np.ones((2, 4), np.float32), np.ones(4, np.float32), np.empty((2, 4), np.float32)
    cases = {
        "ops.rms_norm(x, w)": (lambda: ops.rms_norm(x, weight), 1),
        "ops.softmax(x, axis=-1)": (lambda: ops.softmax(x, axis=-1), 0.25),
        "ops.add(x, w, out=y)": (lambda: ops.add(x, weight, out=out), 2),
    }
    for name, (call, expected) in cases.items():
        check(name, {"y": call()}, {"y": np.full(x.shape, expected)})
    times = take_turns({name: call for name, (call, _) in cases.items()}, rounds)
    return {name: 1e6 * median(turns) for name, turns in times.items()}
