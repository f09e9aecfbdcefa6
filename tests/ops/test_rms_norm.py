import numpy as np
import pytest

from opsmith import Error, ops
from tests.support import assert_close, check, normal


def test_known_values():
    y = ops.rms_norm(np.float32([[1, 7], [0, 0]]), np.float32([6, 12]), epsilon=11)
    assert_close(y, np.float32([[1, 14], [0, 0]]))


@pytest.mark.parametrize("shape", [(5,), (3, 17), (2, 0, 4), (2, 3, 64)])
def test_native_code_agrees_with_the_reference(rng, shape):
    check(ops.rms_norm, normal(rng, *shape), normal(rng, shape[-1]))


@pytest.mark.parametrize(("shape", "weight"), [((2, 3), (2,)), ((2, 3), (1,)), ((2, 3), (1, 3)), ((), (1,))])
def test_a_weight_of_the_wrong_shape_is_refused(shape, weight):
    with pytest.raises(Error, match="one weight for each position"):
        ops.rms_norm(np.ones(shape, np.float32), np.ones(weight, np.float32))
