"""MiniLM, as ONNX Runtime's dynamic quantizer leaves it."""

import numpy as np
import onnxruntime

import opsmith
from benchmarks import store
from benchmarks.published import MINILM, MODELS
from tests.support import kernel_kinds


def test_it_agrees_with_onnx_runtime_on_the_integer_kernels():
    """A last bit can flip a step, which moves every later range. So the measure is the error of quantizing itself."""
    path, options = store.from_hub(MINILM, "onnx/model_quantized.onnx"), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate without VNNI
    peer = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    whole = onnxruntime.InferenceSession(MODELS["minilm"].path(), providers=["CPUExecutionProvider"])
    graph = opsmith.load(path)
    model = opsmith.compile(graph, backends=["cpu"])
    for sizes in (1, 16), (3, 45), (1, 1):
        inputs = MODELS["minilm"].inputs(*sizes)
        (actual,), (expected,), (exact,) = model.run(inputs).values(), peer.run(None, inputs), whole.run(None, inputs)
        ours, theirs, apart = (
            np.linalg.norm(a - b) for a, b in ((actual, exact), (expected, exact), (actual, expected))
        )
        assert ours < 1.1 * theirs
        assert apart < theirs
    assert kernel_kinds(graph).count("integer_matmul") == 36
