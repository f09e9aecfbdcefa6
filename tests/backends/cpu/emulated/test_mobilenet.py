"""MobileNetV2, exported and run under QEMU, gives what the host gives."""

from importlib.util import find_spec

import numpy as np
import pytest

import opsmith
from benchmarks import networks
from tests.backends.cpu.emulated.batches import Batch
from tests.export.programs import shared
from tests.support import assert_close, normal


def emulated(graph, target, folder, x, like):
    batch = Batch(target, folder)
    batch.add(graph, ([x], [like]))
    return batch.run()[0][0]


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a76", "cortex-a710"])
def test_int8_is_exact(target, tmp_path):
    """The stored answer is LiteRT's."""
    path = shared("tflite/mobilenet_v2_100_224_int8.tflite")
    stored = np.load(path.with_suffix(".expected.npz"))
    x, expected = stored["in:input"], stored["out:Identity"]
    graph = opsmith.load(path, inputs={"input": x.shape})
    assert len(np.unique(expected)) > 2
    np.testing.assert_array_equal(emulated(graph, target, tmp_path, x, expected), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyTorch's exporter
def test_float(rng, tmp_path):
    for module in "torch", "filelock", "onnxscript", "sklearn":
        if not find_spec(module):  # importing them takes seconds, and the file may be there already
            pytest.skip(f"exporting the network needs {module}")
    graph, x = opsmith.load(networks.export("mobilenetv2")), normal(rng, 1, 3, networks.SIZE, networks.SIZE)
    expected = opsmith.compile(graph, backends=["cpu"])(x)
    assert_close(emulated(graph, "cortex-a76", tmp_path, x, expected), expected, 1e-4)
