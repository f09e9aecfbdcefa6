"""The shared models of every format, written as ONNX, give their recorded outputs in ONNX Runtime."""

import warnings

import numpy as np
import pytest

import opsmith
from benchmarks import cases, store
from opsmith.ir.graph import Graph, detached
from opsmith.ops.quantized import Dequantize, Quantized
from tests.formats.models import assert_matches
from tests.formats.onnx.writing.support import on_ref, run, written

FOLDER = store.SHARED / "models"
COARSE = "mlperf_resnet8_quantizer_v2008.armnn"
MODELS = sorted(
    str(path.relative_to(FOLDER))
    for suffix in ("onnx", "tflite", "armnn", "prototxt", "pb")
    for path in FOLDER.rglob(f"*.{suffix}")
    if path.name != COARSE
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
            assert_matches(actual, expected[key], 1e-3 if y.dtype == np.float16 else 1e-4, key)


def test_each_layer_of_a_coarsely_quantized_model():
    """Its default ranges give ties that ONNX rounds to even, and the steps add up. So each layer is fed alone."""
    graph = opsmith.load(FOLDER / "armnn" / COARSE)
    feed, _ = cases.recording((FOLDER / "armnn" / COARSE).with_suffix(".expected.npz"))
    values = {f"t{number}": node.outputs[0] for number, node in enumerate(graph.nodes)}
    arrays = dict(zip(values.values(), on_ref(Graph(graph.inputs, values), feed).values(), strict=True))
    layers = [node for node in graph.nodes if isinstance(node.op, Quantized)]
    assert len(layers) > 20
    for node in layers:
        inputs = {f"x{place}": x for place, x in enumerate(node.inputs) if not x.is_constant}
        copies = detached([node], inputs.values())
        alone = Graph({name: copies[x] for name, x in inputs.items()}, {"y": copies[node.outputs[0]]})
        actual = run(written(alone), {name: arrays[x] for name, x in inputs.items()})["y"]
        assert abs(actual.astype(int) - arrays[node.outputs[0]]).max() <= 1
