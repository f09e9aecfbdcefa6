"""What a size that a model has never seen costs: in time, and in memory that it keeps."""

import itertools
import random
import time
from statistics import median, quantiles

from benchmarks import published
from benchmarks.engines import BASELINE, ENGINES, OURS, Arrays, Run, check
from benchmarks.first_result import resident_bytes
from benchmarks.processes import in_a_fresh_process

# 1,000 shapes for each: batch and length, or batch, height and width.
SIZES = {
    "minilm": (range(1, 9), range(9, 134)),
    "ocr_detection": (range(1, 6), range(32, 321, 32), range(32, 641, 32)),
    "ocr_orientation": (range(1, 2), range(40, 65), range(100, 300, 5)),
}
TIMED, REPEATS = 60, 3


def compare(name: str, threads: int) -> list[dict]:
    shapes = list(itertools.product(*SIZES[name]))
    random.Random(0).shuffle(shapes)
    return [in_a_fresh_process(_measure, engine, name, shapes, threads) for engine in (OURS, BASELINE)]


def _measure(engine: str, name: str, shapes: list[tuple[int, ...]], threads: int) -> dict:
    model = published.MODELS[name]
    run = ENGINES[engine](model.path(), threads)
    # Made beforehand, so that no pause lets the threads fall asleep. The first only warms up.
    singles = [model.inputs(*shape) for shape in [shape for shape in shapes if shape[0] == 1][: 1 + TIMED]]
    ratios = [_seconds(run, x) / median(_seconds(run, x) for _ in range(REPEATS)) for x in singles][1:]

    resident = []
    for part in [max(shapes)], shapes[: len(shapes) // 2], shapes[len(shapes) // 2 :]:
        for shape in part:
            run(model.inputs(*shape))
        resident.append(resident_bytes())
    check(f"{name} on {engine}", run(singles[-1]), ENGINES[BASELINE](model.path(), 1)(singles[-1]))
    return {
        "model": name,
        "threads": threads,
        "engine": engine,
        "new_over_repeated": {"median": median(ratios), "percentile_90": quantiles(ratios, n=10)[-1]},
        "shapes": len(shapes),
        "resident_bytes": resident,
    }


def _seconds(run: Run, inputs: Arrays) -> float:
    start = time.perf_counter()
    run(inputs)
    return time.perf_counter() - start
