"""Random scales and zero points, where Android's cases have a few round ones, against the real values."""

import numpy as np
import pytest

from opsmith.nnapi import Driver, Operand
from opsmith.nnapi import OperandType as Type
from tests.nnapi.sketches import single

SHAPE = 2, 4, 4, 8
# By name: how many tensors it takes, its parameters, and what it means.
MEANINGS = {
    "ADD": (2, [1], lambda a, b: np.maximum(a + b, 0)),
    "SUB": (2, [2], lambda a, b: (a - b).clip(-1, 1)),
    "MUL": (2, [3], lambda a, b: (a * b).clip(0, 6)),
    "MAXIMUM": (2, [], np.maximum),
    "MINIMUM": (2, [], np.minimum),
    "PRELU": (2, [], lambda x, alpha: np.where(x < 0, x * alpha, x)),
    "CONCATENATION": (2, [1], lambda *parts: np.concatenate(parts, 1)),
    "HARD_SWISH": (1, [], lambda x: x * (x + 3).clip(0, 6) / 6),
    "LOGISTIC": (1, [], lambda x: 1 / (1 + np.exp(-x))),
    "TANH": (1, [], np.tanh),
    "RELU1": (1, [], lambda x: x.clip(-1, 1)),
    "SOFTMAX": (1, [0.7, 1], lambda x: np.exp(0.7 * x) / np.exp(0.7 * x).sum(1, keepdims=True)),
    "L2_NORMALIZATION": (1, [2], lambda x: x / np.linalg.norm(x, axis=2, keepdims=True)),
    "MEAN": (1, [[1, 2], 0], lambda x: x.mean((1, 2))),
    "REDUCE_MAX": (1, [[-1], True], lambda x: x.max(-1, keepdims=True)),
    "AVERAGE_POOL_2D": (1, [2, 1, 1, 4, 4, 0], lambda x: x.mean((1, 2), keepdims=True)),
    "MAX_POOL_2D": (1, [2, 1, 1, 4, 4, 0], lambda x: x.max((1, 2), keepdims=True)),
}


@pytest.mark.seeds(2)
@pytest.mark.parametrize("name", MEANINGS)
def test_results_are_within_one_step(seed, name):
    rng, (count, parameters, meaning) = np.random.default_rng([seed, *name.encode()]), MEANINGS[name]
    type = (Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED)[seed % 2]
    low, high = np.iinfo(type.dtype).min, np.iinfo(type.dtype).max
    *inputs, result = (
        Operand(type, shape, float(np.float32(rng.uniform(0.005, 0.07))), int(rng.integers(low, high + 1)))
        for shape in [*[SHAPE] * count, ()]
    )
    arrays = [rng.integers(low, high + 1, SHAPE, type.dtype) for _ in inputs]
    real = meaning(*((x.astype(float) - it.zero_point) * it.scale for x, it in zip(arrays, inputs, strict=True)))
    model = single(name, *inputs, *parameters, outputs=[result])
    (y,) = Driver(backends=["cpu"], threads=1).prepare(model).run(arrays)
    assert y.shape == real.shape
    np.testing.assert_allclose(y, np.round(real / result.scale + result.zero_point).clip(low, high), rtol=0, atol=1)
