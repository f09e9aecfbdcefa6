"""8-bit results are `cpu`'s, bit for bit, on a device with no doubles and no exact division."""

from typing import get_args

import numpy as np
import pytest

import opsmith
from opsmith import Quantization, ops
from opsmith.ops.quantized import FullyConnected
from opsmith.ops.quantized.conversion import Rounding
from tests.backends.opencl.support import GPU, backend

pytestmark = pytest.mark.usefixtures("opencl")


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("rounding", get_args(Rounding))
def test_under_each_rounding_rule(rounding, dtype, rng):
    low, shape = np.iinfo(dtype).min, (64, 4, 4, 16)
    builder = opsmith.GraphBuilder()
    a = builder.input("a", dtype, shape, Quantization(0.037, low + 120))
    b = builder.input("b", dtype, shape, Quantization(0.0625, low + 131))
    weight = builder.constant(rng.integers(-127, 128, (16, 16), np.int8), quantization=Quantization(0.003))
    results = {
        "sum": (a + b, 0.125),
        "product": (a * b, 0.3),
        "quotient": (a / b, 0.05),
        "layer": (FullyConnected()(a.reshape(-1, 16), weight), 0.06),
        "mean": (ops.mean(a, (1, 2)), 0.0185),
        "softmax": (ops.softmax(a, axis=-1), 1 / 256),
        "sigmoid": (ops.sigmoid(a), 1 / 256),
        "rescaled": (b, 0.125),
    }
    for name, (y, scale) in results.items():
        zero = low if scale == 1 / 256 else low + 128
        builder.output(name, opsmith.quantized(y, dtype, Quantization(scale, zero), rounding))
    graph, device = builder.build(), backend(checked=False, facts=GPU)
    model = opsmith.compile(graph, backends=[device])
    assert not any("cl_khr_fp64" in source for source in device.lower(graph).modules.values())

    inputs = {name: rng.integers(low, low + 256, shape).astype(dtype) for name in "ab"}
    actual, expected = model.run(inputs), opsmith.compile(graph, backends=["cpu"]).run(inputs)
    assert all(len(np.unique(y)) > 50 for y in expected.values())
    assert {name: count for name, y in actual.items() if (count := np.count_nonzero(y != expected[name]))} == {}
