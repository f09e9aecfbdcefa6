"""Whole models run on `opencl` alone, and match `ref`."""

import numpy as np
import pytest

import opsmith
from benchmarks import networks, store
from benchmarks.published import MODELS
from opsmith.backends.opencl import OpenCLBackend
from tests.backends.opencl.support import GPU
from tests.support import assert_close

for module in ("filelock", "huggingface_hub", "onnxscript", "safetensors", "sklearn"):
    pytest.importorskip(module, reason=f"obtaining the models needs {module}")

pytestmark = [
    pytest.mark.usefixtures("opencl"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),  # PyTorch's exporters
]
SHARED = store.SHARED / "models"
INT8, FLOAT16 = SHARED / "tflite/mobilenet_v2_100_224_int8.tflite", SHARED / "onnx/squeezenet_fp16.onnx"
SLOW = pytest.mark.sampled(0)  # to compile, so only with --whole
OWN, AS_A_GPU = pytest.param(None, id="own"), pytest.param(GPU, id="as a GPU", marks=SLOW)


def both(graph, facts):
    return opsmith.compile(graph, backends=[OpenCLBackend(facts=facts)]), opsmith.compile(graph, backends=["ref"])


@SLOW
@pytest.mark.parametrize("facts", [OWN, AS_A_GPU])
@pytest.mark.parametrize("name", ["resnet18", "mobilenetv2"])
def test_a_float_network(name, facts):
    model, reference = both(opsmith.load(networks.export(name)), facts)
    photo = networks.photos(1)
    assert_close(model(photo), reference(photo), 1e-4)


@SLOW
@pytest.mark.skipif(not INT8.exists(), reason="the model is in ../shared, which is not here")
@pytest.mark.parametrize("facts", [OWN, AS_A_GPU])
def test_mobilenet_v2_in_int8_is_exact(facts):
    model, reference = both(graph := opsmith.load(INT8), facts)
    (type,) = model.inputs.values()
    pixels = networks.photos(1, mean=0, deviation=1 / 255).transpose(0, 2, 3, 1).round()
    photo = (pixels + np.iinfo(type.dtype).min).astype(type.dtype)
    scores = model(photo)
    assert len(np.unique(scores)) > 5
    np.testing.assert_array_equal(scores, reference(photo))
    np.testing.assert_array_equal(scores, opsmith.compile(graph, backends=["cpu"])(photo))


@SLOW
@pytest.mark.skipif(not FLOAT16.exists(), reason="the model is in ../shared, which is not here")
def test_squeezenet_in_float16_as_a_gpu(rng):
    """Noise spreads the scores over many classes. On a photograph most are 0, and errors in them would not show."""
    model, reference = both(opsmith.load(FLOAT16), GPU)
    noise = rng.normal(size=(1, 3, 224, 224)).astype(np.float16)
    # `ref` rounds every tensor to 11 bits, and the softmax magnifies that.
    np.testing.assert_allclose(model(noise), reference(noise), rtol=0.02, atol=1e-6)


@pytest.mark.parametrize("facts", [OWN, AS_A_GPU])
def test_minilm_at_several_sizes(facts):
    model, reference = both(opsmith.load(MODELS["minilm"].path()), facts)
    for sizes in (1, 16), (3, 45), (1, 1):
        inputs = MODELS["minilm"].inputs(*sizes)
        for actual, expected in zip(model.run(inputs).values(), reference.run(inputs).values(), strict=True):
            assert_close(actual, expected, 1e-4)
