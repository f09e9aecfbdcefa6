"""What one call costs when the model has next to nothing to compute."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks import latency
from benchmarks.cases import Case

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
trivial (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }
"""


def compare(peers: tuple[str, ...], threads: int, rounds: int) -> dict:
    x = np.array([[-2, -1, 1, 2]], np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trivial.onnx"
        onnx.save(onnx.parser.parse_model(MODEL), path)
        return latency.compare(Case("one Relu", path, {"x": x}, {"y": np.maximum(x, 0)}), peers, threads, rounds)
