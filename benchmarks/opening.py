"""How long an .osm file of about 100 MB takes to open, from the page cache."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import opsmith
from opsmith.ir.fingerprint import fingerprint

DENSE = "dense"  # 24 layers of 1024 x 1024; the time goes with the nodes, so the others are real models
MODELS = (DENSE, "resnet50", "minilm_128")


def measure(name: str, rounds: int) -> dict:
    graph = _graph(name)
    with tempfile.TemporaryDirectory() as folder:
        opsmith.save(graph, path := Path(folder, "model.osm"))
        assert fingerprint(opsmith.load(path)) == fingerprint(graph)
        command, root = [sys.executable, "-m", __name__, path], Path(__file__).resolve().parents[1]
        samples = [json.loads(subprocess.check_output(command, cwd=root)) for _ in range(rounds)]
        row = {"model": name, "nodes": len(graph.nodes), "bytes": path.stat().st_size}
    return row | {"milliseconds": {figure: 1e3 * median(it[figure] for it in samples) for figure in samples[0]}}


def _graph(name: str) -> opsmith.Graph:
    if name != DENSE:
        from benchmarks import cases

        return opsmith.load(cases.load(name).path)
    builder, rng = opsmith.GraphBuilder(), np.random.default_rng(0)
    x = builder.input("x", "float32", ["batch", 1024])
    for _ in range(24):
        x = opsmith.ops.relu(x @ rng.random((1024, 1024), np.float32) + rng.random(1024, np.float32))
    builder.output("y", x)
    return builder.build()


def _in_this_process(path: str) -> dict:
    """The first time includes importing the reader."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        graph = opsmith.load(path)
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    assert all(value.data is not None for value in graph.constants())
    return {"first": seconds[0], "again": median(seconds[1:]), "verifying": time.perf_counter() - start}


if __name__ == "__main__":
    print(json.dumps(_in_this_process(sys.argv[1])))
