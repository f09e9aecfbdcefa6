"""Published models, and models that engines often get wrong, give the outputs recorded from another runtime."""

from pathlib import Path

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, assert_matches

SHARED = Path(__file__).resolve().parents[3] / "shared"
MODELS = ["mnist_cntk", "mnist_external/mnist", "ultraface_rfb_320", "yunet_n_320", "yunet_s_dynamic", "fastestdet"]
TRAPS = [
    "conv_asymmetric_padding",
    "fusion_with_other_readers",
    "negative_slice_and_gather",
    "pool_ceil_mode",
    "reshape_zero_and_empty",
    "softmax_opset11_axis",
]

pytestmark = [
    pytest.mark.skipif(not SHARED.is_dir(), reason="the models are in ../shared, which is not here"),
    pytest.mark.parametrize("backend", BOTH),
]


def assert_reproduces(model, recording, backend):
    with np.load(recording) as arrays:
        inputs, expected = (
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in ("in:", "out:")
        )
    actual = opsmith.compile(model, backends=[backend]).run(inputs)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_matches(actual[name], expected[name], 1e-4, name)


@pytest.mark.parametrize("name", MODELS)
def test_published_model(name, backend):
    folder = SHARED / "models/onnx"
    assert_reproduces(folder / f"{name}.onnx", folder / f"{name}.expected.npz", backend)


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name, backend):
    folder = SHARED / "conformance/traps" / name
    assert_reproduces(folder / "model.onnx", folder / "data.npz", backend)
