"""The headline networks, as PyTorch exports them, give PyTorch's own answers in native code."""

import functools

import numpy as np
import pytest

import opsmith
from benchmarks import networks

torch = pytest.importorskip("torch", reason="exporting the networks needs PyTorch")
for module in ("filelock", "huggingface_hub", "onnxscript", "safetensors", "sklearn"):
    pytest.importorskip(module, reason=f"exporting the networks needs {module}")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyTorch's exporters
every_network = pytest.mark.parametrize("name", networks.NAMES)
both_exporters = pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])

PALACE = 698  # The nearest that ImageNet has to a pagoda.


@functools.cache
def pytorch_logits(name):
    network = networks.build(name)
    with torch.no_grad():
        return network(torch.from_numpy(networks.photos(5))).numpy()


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.sampled(0.3)
@every_network
@both_exporters
def test_matches_pytorch(name, dynamo):
    expected = pytorch_logits(name)
    model = opsmith.compile(networks.export(name, dynamo=dynamo), backends=["cpu"])
    photos = networks.photos(5)
    for index in (0, 1):
        assert_close(model(photos[index, None]), expected[index, None])


@pytest.mark.sampled(0.3)
@every_network
@both_exporters
def test_free_batch_matches_pytorch_at_every_size(name, dynamo):
    expected = pytorch_logits(name)
    model = opsmith.compile(networks.export(name, dynamo=dynamo, free_batch=True), backends=["cpu"])
    assert str(model.inputs[networks.INPUT]) == "float32[batch, 3, 224, 224]"
    photos = networks.photos(5)
    for size in (2, 5, 1):
        assert_close(model.run({networks.INPUT: photos[-size:]})[networks.OUTPUT], expected[-size:])


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_trained_weights_recognise_a_photo(name):
    assert pytorch_logits(name)[0].argmax() == PALACE


def test_random_weights_still_respond_to_the_photo():
    """Were the signal to fade on its way through, an engine could match PyTorch by adding up biases."""
    logits = pytorch_logits("mobilenetv2")
    assert np.abs(logits[0] - logits[1]).mean() > 0.01 * np.abs(logits).max()
