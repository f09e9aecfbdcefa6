import numpy as np
import pytest

import opsmith
from opsmith import Quantization, TensorType


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((0.0,), "above zero in float32, not 0"),
        (([1.0, -2.0], 0, 0), "not -2"),
        ((np.nan,), "not nan"),
        ((np.inf,), "not inf"),
        ((1e-60,), "not 1e-60"),
        ((1e60,), "not 1e.60"),
        (("1",), "scales must be numbers"),
        (([],), "scales must be numbers"),
        ((1.0, 0.5), "zero points must be integers"),
        (([1, 2], [0, 0, 0], 0), "2 scales cannot go with 3 zero points"),
        (([1, 2],), "need an axis"),
    ],
)
def test_bad_parameters_are_refused(arguments, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        Quantization(*arguments)


@pytest.mark.parametrize(
    ("dtype", "shape", "quantization", "complaint"),
    [
        ("float32", (2,), Quantization(1), "not float32"),
        ("int8", (2,), Quantization(1, 128), "zero point 128 is outside the range of int8"),
        ("uint8", (2, 3), Quantization([1, 2], 0, 1), r"2 scales along axis 1 do not fit the shape \[2, 3\]"),
        ("uint8", (2,), Quantization([1, 2], 0, 3), "along axis 3"),
        ("uint8", ("n",), Quantization([1, 2], 0, 0), "do not fit"),
        ("uint8", (2,), (0.5, 0), "opsmith.Quantization or None"),
    ],
)
def test_a_quantization_must_fit_its_tensor(dtype, shape, quantization, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        TensorType(dtype, shape, quantization)


def test_equal_quantizations_are_one_key():
    assert len({Quantization(0.1, 3), Quantization([np.float32(0.1)], np.array([3], np.int8), axis=2)}) == 1
    assert TensorType("int8", (2,), Quantization(0.1)) != TensorType("int8", (2,))
    assert str(TensorType("int8", (2,), Quantization(0.1, -3))) == "int8[2] (scale 0.1, zero point -3)"
