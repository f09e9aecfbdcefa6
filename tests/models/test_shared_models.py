"""Published models, and models that engines often get wrong, give the outputs recorded from another runtime."""

import itertools

import pytest

import opsmith
from benchmarks import cases, store
from tests.formats.models import BOTH, assert_matches

SHARED = store.SHARED
MODELS = [*cases.RECORDED, "mnist_external/mnist"]
TRAPS = [
    "conv_asymmetric_padding",
    "fusion_with_other_readers",
    "int8_products_no_saturation",
    "negative_slice_and_gather",
    "pool_ceil_mode",
    "quantize_per_channel_ties",
    "reshape_zero_and_empty",
    "softmax_opset11_axis",
]

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the models are in ../shared, which is not here")


def assert_reproduces(model, recording, backend):
    inputs, expected = cases.recording(recording)
    actual = opsmith.compile(model, backends=[backend]).run(inputs)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_matches(actual[name], expected[name], 1e-4, name)


# The recording of the half-precision model was computed in float32, as on `cpu`, while `ref` rounds after every node.
@pytest.mark.parametrize(("name", "backend"), sorted({*itertools.product(MODELS, BOTH)} - {("squeezenet_fp16", "ref")}))
def test_published_model(name, backend):
    folder = SHARED / "models/onnx"
    assert_reproduces(folder / f"{name}.onnx", folder / f"{name}.expected.npz", backend)


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("name", TRAPS)
def test_trap(name, backend):
    folder = SHARED / "conformance/traps" / name
    assert_reproduces(folder / "model.onnx", folder / "data.npz", backend)
