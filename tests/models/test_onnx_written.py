"""The shared models of every format, written as ONNX, give their recorded outputs in ONNX Runtime."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import opsmith
from benchmarks import cases
from opsmith.ops.quantized import Dequantize
from tests.formats.onnx.writing.support import run, written
from tests.support import assert_close

FOLDER = Path(__file__).resolve().parents[3] / "shared/models"
MODELS = sorted(
    str(path.relative_to(FOLDER))
    for suffix in ("onnx", "tflite", "armnn", "prototxt", "pb")
    for path in FOLDER.rglob(f"*.{suffix}")
)
# Pairs round otherwise than the recorded runtimes do. Those differ from each other by 4 steps, and in 4.3% of a mask.
MOST_STEPS, MOST_PIXELS = 5, 0.05

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared, which is not here")


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("name", MODELS)
def test_recorded_outputs(name):
    path = FOLDER / name
    feed, expected = cases.recording(path.with_suffix(".expected.npz"))
    cuts = {"inputs": {key: x.shape for key, x in feed.items()}, "outputs": list(expected)}
    graph = opsmith.load(path, **cuts if path.suffix in (".prototxt", ".pb") else {})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of state, and of renamed outputs
        results = run(written(graph), feed)
    for (key, y), actual in zip(graph.outputs.items(), results.values(), strict=False):
        source = y.node.op if y.node else None
        if y.type.quantization:
            assert (actual.dtype, actual.shape) == (expected[key].dtype, expected[key].shape)
            assert abs(actual.astype(int) - expected[key]).max() <= MOST_STEPS
        elif isinstance(source, Dequantize):
            assert abs(actual - expected[key]).max() <= MOST_STEPS * source.quantization.scale
        elif y.dtype.kind in "iu":
            assert np.mean(actual != expected[key]) <= MOST_PIXELS
        else:
            assert_close(actual, expected[key], 1e-3 if y.dtype == np.float16 else 1e-4)
