"""From file to first result in a fresh process, imports included, and the memory that the process then keeps."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cases import Case
from benchmarks.engines import BASELINE, OURS, Arrays, check

# In this order: the first start fills the cache for the second.
STARTS = {f"{OURS}, cold cache": OURS, f"{OURS}, warm cache": OURS, BASELINE: BASELINE}


def compare(case: Case, threads: int, rounds: int) -> list[dict]:
    samples = {start: [] for start in STARTS}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "inputs.npz", **case.inputs)
            for start, engine in STARTS.items():
                figures, outputs = fresh_start(engine, case.path, threads, Path(folder))
                check(f"{case.name} on {engine}", outputs, case.expected, case.tolerance)
                samples[start].append(figures)

    rows = {start: {"model": case.name, "threads": threads, "start": start} for start in STARTS}
    for figure, ratio in (("seconds", "time_ratio"), ("resident_bytes", "memory_ratio")):
        if samples[BASELINE][0][figure] is not None:
            medians = {start: median(sample[figure] for sample in samples[start]) for start in STARTS}
            for start, value in medians.items():
                rows[start] |= {figure: value, ratio: value / medians[BASELINE]}
    return list(rows.values())


def fresh_start(engine: str, path: Path, threads: int, folder: Path) -> tuple[dict, Arrays]:
    """The figures and the outputs of a new process, which finds `inputs.npz` and opsmith's cache in `folder`."""
    report = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.first_result", engine, path, str(threads), folder],
        cwd=Path(__file__).resolve().parents[1],
        env=os.environ | {"OPSMITH_CACHE": str(folder / "cache")},
    )
    with np.load(folder / "outputs.npz") as outputs:
        return json.loads(report), dict(outputs)
