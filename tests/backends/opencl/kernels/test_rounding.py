"""8-bit layers equal `cpu`'s bit for bit under each rounding rule, on a device without doubles or exact division."""

import numpy as np
import pytest

import opsmith
from opsmith import Quantization, ops
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ops.quantized.operations import FullyConnected
from tests.backends.opencl.kernels.cases import DEVICES, integers

pytestmark = pytest.mark.usefixtures("opencl")


def layers(rounding, dtype):
    """Each is an output, so that none can hide another's fault. Half of the first one's inputs lie near a tie."""
    builder, middle = opsmith.GraphBuilder("layers"), 128 * (dtype == "uint8")

    def layer(name, y, scale):
        builder.output(name, y := opsmith.quantized(y, dtype, Quantization(scale, middle - 5), rounding=rounding))
        return y

    def weight(axis, *shape):
        scales = np.linspace(1e-3, 2e-3, shape[axis])
        return builder.constant(integers("i1", *shape), f"weight{shape}", Quantization(scales, axis=axis))

    x = layer("input", builder.input("x", "float32", (1, 6, 7, 5)), 0.03)
    x = layer("convolution", ops.conv(x, weight(0, 9, 3, 3, 5), pads=[(1, 1), (1, 1)]), 0.03)
    x = layer("depthwise", ops.conv(x, weight(0, 9, 1, 3, 1), groups=9, pads=[(0, 0), (1, 1)]), 0.005)
    layer("product", FullyConnected()(x.reshape(42, 9), weight(0, 11, 9)), 0.002)
    return builder.build()


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize(
    ("rounding", "dtype"), [("litert", "int8"), ("micro", "int8"), ("onnx", "uint8"), ("armnn", "uint8")]
)
def test_quantized_layers(rng, rounding, dtype):
    graph = layers(rounding, dtype)
    ours, cpu = (opsmith.compile(graph, backends=[it]) for it in (OpenCLBackend(facts=DEVICES["mobile"]), "cpu"))
    for _ in range(20):
        inputs = {"x": (rng.integers(-270, 270, (1, 6, 7, 5)) * 0.015).astype(np.float32)}
        actual = ours.run(inputs)
        for name, expected in cpu.run(inputs).items():
            assert len(np.unique(expected)) > 50, f"{name} mostly saturates"
            np.testing.assert_array_equal(actual[name], expected, name, strict=True)
